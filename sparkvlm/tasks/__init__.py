"""Private. What can be asked about a row: generate, classify, embed or parse."""
