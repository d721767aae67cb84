"""Private. An embedder with a head that was trained on labelled images."""
