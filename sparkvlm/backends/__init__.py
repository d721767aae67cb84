"""Private. The backends that answer, their descriptors, and `Model`, which offers them to users."""
