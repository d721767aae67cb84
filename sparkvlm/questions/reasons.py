"""Why a field is null, or an answer incomplete."""

from sparkvlm.core.errors import RowError

ABSENT, UNREADABLE, AMBIGUOUS, INVALID, CUT_OFF = "absent", "unreadable", "ambiguous", "invalid", "cut_off"


class NoValue(ValueError):
    """A field has no usable value. The message is stored as the field's reason, as "kind: sentence"."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(f"{kind}: {message}")
        self.kind = kind


def cut_off(reason: str = "length") -> RowError:
    if reason == "loop":
        return RowError("cut_off", "The answer was stopped in a loop. Bound it with maxItems or maxLength.")
    return RowError("cut_off", "The length limit came before the answer's end. Raise maxOutputLength (max_new_tokens).")
