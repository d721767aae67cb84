"""Private. Finds a schema's fields among a document's words."""
