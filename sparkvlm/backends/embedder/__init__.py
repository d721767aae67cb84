"""Private. Answers with SigLIP or CLIP, by the nearness of vectors."""
