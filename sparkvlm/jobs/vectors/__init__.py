"""Private. Duplicates and search over a table's vectors: what the Spark functions and the commands share."""
