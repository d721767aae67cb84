"""Private. `Model`, and the backends that answer for it."""
