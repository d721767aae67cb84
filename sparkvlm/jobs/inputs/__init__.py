"""Private. The command's inputs: folders, lists and Parquet tables."""
