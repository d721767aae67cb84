"""The errors that every layer shares."""


class CheckpointError(ValueError):
    """A model cannot be found, read or converted."""


class RowError(ValueError):
    """One row is at fault. `kind` is a stable name to group by; docs/errors.md lists them."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return self.message
