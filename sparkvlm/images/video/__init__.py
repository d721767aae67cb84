"""Reads a video as a document whose pages are frames."""
