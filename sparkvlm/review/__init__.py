"""Private. Answers beside their images, as HTML."""
