"""Markers within a row's `sparkvlm_version`. jobs/queries.py takes them into account when it compares versions."""

# Ends an input row's version when its file's size and time could not be read. Only the part before it is compared.
UNSEEN = " (file not seen)"
# Comes before a hash of the row's image. The hash is not compared; it identifies a row whose key has changed.
IMAGE_HASH = " #sparkvlm:"
# Begins the version of an output row whose cells were edited in the input, until it is answered again.
EDITED = "(edited)"


def edited_version(version: str | None) -> str:
    """Replace the first word, which can depend on the cells. The other words identify the image, and stay."""
    return " ".join([EDITED, *(version or "").split(" ")[1:]])
