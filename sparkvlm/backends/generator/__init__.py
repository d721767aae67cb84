"""Private. The backend that runs a language model on this machine."""
