"""Private. Turns a document's parsed pages into chunks for retrieval."""
