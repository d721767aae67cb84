"""Private. From a file's bytes to the upright RGB picture that a person would see."""
