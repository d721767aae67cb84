"""Private. The decode loop that all families share. It names no family and no runtime."""
