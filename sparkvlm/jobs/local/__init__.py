"""Private. The in-process runner."""
