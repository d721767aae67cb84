"""The marks that a row's `sparkvlm_version` may carry. jobs/queries.py compares versions by them."""

# Ends an input row's version when its file could not be seen. Only the part before it is compared.
UNSEEN = " (file not seen)"
# What follows it is not compared. That is a hash of the row's image, by which the row is recognised in another
# file; or the version that format 2 gave the same row, which counts as current too.
NOTE = " #sparkvlm:"
# The version of an output row whose cells were edited in the input, until it is answered again.
EDITED = "(edited)"
