"""Private. What to ask, and what came back. Knows no family, runtime or server."""
