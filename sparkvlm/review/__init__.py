"""Private. Scores answers against labels, and shows them beside their images as HTML."""
