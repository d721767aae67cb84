"""Private. Words prompts and parses answers, for any model family, runtime or server."""
