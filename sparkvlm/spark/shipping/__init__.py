"""Private. Gets a model to the executors."""
