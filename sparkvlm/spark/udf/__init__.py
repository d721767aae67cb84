"""Private. What runs on the executors, and the column function."""
