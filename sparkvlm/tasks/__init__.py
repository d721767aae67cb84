"""Private. What can be asked about a row: generate, classify, embed, parse, read text or extract."""
