"""Private. Finds a checkpoint, converts it once, caches it and verifies it."""
