"""Why a field is null."""

ABSENT, UNREADABLE, AMBIGUOUS, INVALID, CUT_OFF = "absent", "unreadable", "ambiguous", "invalid", "cut_off"


class NoValue(ValueError):
    """Its text is the kind of reason, a colon and a sentence."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(f"{kind}: {message}")
        self.kind = kind
