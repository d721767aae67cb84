"""Private. Resumable jobs on Spark."""
