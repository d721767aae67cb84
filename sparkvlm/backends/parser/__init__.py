"""Turns pages into Markdown: from their own text where that is sound, and otherwise with a DocTags model."""
