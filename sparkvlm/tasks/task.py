"""The base class of tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeVar

from sparkvlm.core.options import ErrorHandling, Options, PixelLimit, Reading
from sparkvlm.core.request import Request, Result
from sparkvlm.images.reader import Reader
from sparkvlm.tasks.columns import OutputColumn

T = TypeVar("T", bound="Task")


@dataclass(frozen=True, kw_only=True)
class Task(ErrorHandling, Reading, PixelLimit):
    """What is asked about each row, whoever answers it. An instance holds the options of one call, validated.

    A subclass inherits its further options from option groups, and says which columns its results fill.
    """

    noun: ClassVar[str]  # as in "temperature has no effect on an embedding"
    if_unsupported: ClassVar[str] = "cannot do this task. Pass another model."  # follows the model's name
    annotation_type: ClassVar[str] = "document"
    # What a row's own text is: a "prompt" about its images, an "input" in place of an image, or None if not read.
    text_role: ClassVar[Literal["prompt", "input"] | None] = None
    reads_one_page: ClassVar[bool] = False  # whether a row may have only one, whose metadata its answer then keeps
    reads_whole_documents: ClassVar[bool] = False  # whether the command gives a row to a document, and not to a page
    # False if a PDF page's text layer can change no result. It is part of the page's digest, which seeds sampling.
    needs_text_layer: ClassVar[bool] = True
    # If set, a result's payload is a list of results that each get a row, and this column numbers them.
    row_number: ClassVar[str | None] = None
    cut_off_notice: ClassVar[str] = "answer(s) were cut short by --max-new-tokens. Raise it, with --redo cut_off."

    @classmethod
    def of(cls: type[T], keywords: Mapping[str, Any]) -> T:
        """An option of `Model.generate` that this task lacks is accepted only at its default."""
        own = cls.declared()
        foreign = {name: option for name, option in Options.declared().items() if name not in own}
        for name, option in foreign.items():
            if not option.asks_nothing(value := keywords.get(name, option.default)) and value != []:
                raise ValueError(f"{name} has no effect on {cls.noun}. Remove it.")
        task = cls(**{name: value for name, value in keywords.items() if name not in foreign})
        if task.reader.paging.mode == "each":
            raise ValueError("pages must be single or together here. ImageAssembler and the command also take each.")
        return task

    @classmethod
    def takes(cls, option: str) -> bool:
        return option in cls.declared()

    @classmethod
    def is_meant_by(cls, keywords: Mapping[str, Any]) -> bool:
        """Whether those keywords can ask for this task. A SQL function has no other way to name one."""
        return True

    @property
    def reader(self) -> Reader:
        return Reader.of(vars(self))

    @property
    def has_text_answer(self) -> bool:
        """Whether a result's `text` gets a column, `answer`, where there is no annotation to hold it."""
        return True

    def check(self, row_choices: bool) -> None:
        """Raise ValueError if the options do not suit a table whose rows do, or do not, bring their own choices."""
        if row_choices:
            raise ValueError(f"Choices have no effect on {self.noun}. Remove them.")

    def prompt_fields(self, row_choices: bool) -> list[str]:
        """The input's columns that the prompts read."""
        return []

    def columns(self, prefix: str, row_choices: bool) -> list[OutputColumn]:
        """The typed columns that a result fills. A stage passes the name of its output as `prefix`."""
        return []

    def metadata(self, result: Result) -> dict[str, str]:
        """What this task adds to an annotation's metadata."""
        return {}

    def as_recorded(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Those options as a run's fingerprint holds them. Changing this stops earlier outputs from resuming."""
        return settings

    def prepared(self, request: Request) -> Request:
        """The request as a backend gets it."""
        return request

    def joined(self, results: Sequence[Result]) -> Result:
        """One result from those that a backend gave for a request."""
        return results[0]
