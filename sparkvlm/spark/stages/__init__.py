"""Private. The Spark ML stages."""
