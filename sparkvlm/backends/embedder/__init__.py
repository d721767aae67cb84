"""Private. Answers with vectors: from SigLIP or CLIP, which also pick labels by them, or from a text encoder."""
