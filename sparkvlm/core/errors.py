"""The errors that every layer shares."""

# Faults of the surroundings and not of the row. A resumed job tries such rows again.
TRANSIENT_ERRORS = (
    *("access_denied", "file_not_found", "not_allowed", "read_failed", "server_error", "timeout", "unreachable"),
    *("over_budget", "request_rejected", "missing_decoder"),
)
# Those, and the faults of a model or a machine. The same input need not meet them again, so they say nothing of it.
CHANCE_ERRORS = (
    *TRANSIENT_ERRORS,
    *("malformed_reply", "http_error", "render_timeout", "missing_font", "row_too_large", "overflow", "worker_died"),
)
# Faults of one question, which the row's other questions need not share.
QUESTION_ERRORS = (
    *("empty_prompt", "bad_prompt", "missing_value", "placeholder_mismatch", "prompt_too_long", "bad_choices"),
    *("cut_off", "invalid_value", "no_token_left", "grammar_failed", "refused", "content_filtered", "malformed_reply"),
)
# docs/errors.md says what causes each.
ERROR_KINDS = (
    *TRANSIENT_ERRORS,
    *("missing_image", "empty_image", "html_page", "not_an_image", "truncated_image", "damaged_image"),
    *("unsupported_image", "xfa_form", "missing_font", "unreadable_text"),
    *("encrypted_pdf", "several_pages", "no_pages", "render_timeout", "image_shape", "image_token_cap"),
    *("too_many_bytes", "too_many_pixels", "too_many_pages", "too_many_images"),
    *("truncated_video", "damaged_video", "unsupported_video", "no_picture", "video_too_long"),
    *("bad_source", "http_not_found", "http_error"),
    *QUESTION_ERRORS,
    *("missing_page", "repeated_page", "no_text"),
    *("row_too_large", "overflow", "worker_died", "filtered_out"),
)


class CheckpointError(ValueError):
    """A model cannot be found, read or converted."""


class LaterFormat(CheckpointError):
    """A later release wrote it."""


class EndpointError(ValueError):
    """A server refuses the whole job: its key, its model's name or its address."""


class WorkerDied(RuntimeError):
    """A process that was doing our work was killed, crashed or ran out of memory."""


class RowError(ValueError):
    """One row is at fault. `kind` is a stable name to group by; docs/errors.md lists them."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return self.message
