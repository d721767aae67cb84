"""Points at a schema's fields among a document's words."""
