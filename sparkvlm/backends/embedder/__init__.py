"""Private. Answers with an encoder of images or texts: with its vectors, or with the labels that it picks by them."""
