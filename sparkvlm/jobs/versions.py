"""The marks that a row's `sparkvlm_version` may carry. jobs/queries.py compares versions by them."""

# Ends an input row's version when its file could not be seen. Only the part before it is compared.
UNSEEN = " (file not seen)"
# What follows it is a hash of the row's image. It is not compared, and tells the row when its key has changed.
NOTE = " #sparkvlm:"
# Begins the version of an output row whose cells were edited in the input, until it is answered again.
EDITED = "(edited)"


def edited_version(version: str | None) -> str:
    """The first word can depend on the cells, and the others tell the image."""
    return " ".join([EDITED, *(version or "").split(" ")[1:]])
