"""Declares an option once. Its keyword, Param, flag, validation and place in the resume fingerprint come from that."""

from __future__ import annotations

import dataclasses
import inspect
import numbers
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
G = TypeVar("G", bound="OptionGroup")
_AS_KEYWORD: Any = object()
TURNED_OFF = "turned_off_in_checkpoint"  # in a fingerprint's settings: the checkpoint's own that a neutral value undoes


@dataclass(frozen=True)
class SpeltDefault:
    """An option that was given its default value. A fingerprint treats it as if it had not been given."""

    value: Any


@dataclass(frozen=True)
class Option:
    name: str
    annotation: str
    default: Any
    doc: str
    param: str | None
    param_default: Any
    flags: Sequence[str]
    choices: Sequence[str]
    least: int | None
    rule: tuple[str, Callable[[Any], bool]] | None
    fingerprint: str | None
    unset: Any
    neutral: Any

    @property
    def kind(self) -> str:
        """The annotation, without `| None`."""
        return self.annotation.removesuffix(" | None")

    def asks_nothing(self, value: Any) -> bool:
        return value == self.default or (value is not None and value == self.neutral)

    def for_fingerprint(self, value: Any) -> Any:
        """The value as a fingerprint holds it."""
        is_default = self.asks_nothing(value) or value == self.unset or (self.default == () and value == [])
        return SpeltDefault(value) if is_default else value

    def check(self, value: Any) -> None:
        if self.choices and not (value is None and self.default is None):
            check_choice(self.name, value, self.choices)
        if value is None and (self.default is None or self.rule is None):
            return
        if self.least is not None and not (isinstance(value, numbers.Integral) and int(value) >= self.least):
            raise ValueError(f"{self.name} must be a whole number, {self.least} or more; got {value!r}.")
        if self.rule and not self.rule[1](value):
            raise ValueError(f"{self.name} must be {self.rule[0]}; got {value!r}.")


def option(
    default: Any,
    doc: str,
    *,
    param: str | bool = True,
    param_default: Any = _AS_KEYWORD,
    flag: str | bool = False,
    choices: Sequence[str] = (),
    least: int | None = None,
    rule: tuple[str, Callable[[Any], bool]] | None = None,
    fingerprint: str | None = "settings",
    unset: Any = None,
    neutral: Any = None,
) -> Any:
    """A field of an `OptionGroup`.

    `param` and `flag` are names, or True for the keyword's own name in camelCase or kebab-case, or False for none.
    `rule` is what a value must be, in words and as a test. `fingerprint` is the part of the run's fingerprint that
    the option counts in: "prompt", "settings", or None if it changes only how a job runs. `unset` is the value that
    a default of None stands for. `neutral` is a value that turns the option off, which every model accepts.
    """
    about = {
        "default": default,
        "doc": doc,
        "param": param,
        "param_default": default if param_default is _AS_KEYWORD else param_default,
        "flag": flag,
        "choices": choices,
        "least": least,
        "rule": rule,
        "fingerprint": fingerprint,
        "unset": unset,
        "neutral": neutral,
    }
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=about)
    return dataclasses.field(default=default, metadata=about)


@dataclass(frozen=True)
class OptionGroup:
    def __post_init__(self) -> None:
        for item in self.declared().values():
            item.check(getattr(self, item.name))

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {item.name: _declared(item) for item in dataclasses.fields(cls)}

    @classmethod
    def taken_from(cls: type[G], keywords: dict[str, Any]) -> G:
        """Build the group from its options in the dict, which are removed from it."""
        return cls(**{name: keywords.pop(name) for name in cls.declared() if name in keywords})

    def set_beyond(self, groups: Iterable[type[OptionGroup]]) -> list[Option]:
        """The options that are not at their default, and are in none of those groups."""
        known = {name for group in groups for name in group.declared()}
        return [
            item
            for name, item in self.declared().items()
            if name not in known and not item.asks_nothing(value := getattr(self, name)) and value != []
        ]

    def for_fingerprint(self, part: str) -> dict[str, Any]:
        """The options in that part of the fingerprint, where they are not at their default."""
        return {
            name: item.for_fingerprint(value)
            for name, item in self.declared().items()
            if item.fingerprint == part and not item.asks_nothing(value := getattr(self, name))
        }


def _declared(field: dataclasses.Field[Any]) -> Option:
    about, (first, *rest) = dict(field.metadata), field.name.split("_")
    param, flag = about.pop("param"), about.pop("flag")
    return Option(
        field.name,
        str(field.type),
        param=first + "".join(map(str.title, rest)) if param is True else param or None,
        flags=("--" + field.name.replace("_", "-") if flag is True else flag or "").split(),
        **about,
    )


def check_choice(name: str, value: object, allowed: Collection[str]) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}; got {value!r}.")


def spell_out(function: F, keywords: Iterable[tuple[str, str, Any, str]]) -> F:
    """Make `help()` list what the function's `**` argument takes. Each keyword is (name, type, default, meaning)."""
    signature, keywords = inspect.signature(function), list(keywords)
    *fixed, rest = signature.parameters.values()
    named = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, annotation, default, _ in keywords
        if name not in signature.parameters
    ]
    function.__signature__ = signature.replace(parameters=[*fixed, *named, rest])  # type: ignore[attr-defined]
    lines = "\n".join(f"{name}: {doc}" for name, _, _, doc in keywords if name not in signature.parameters)
    function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\nKeywords:\n{textwrap.indent(lines, '    ')}"
    return function


def takes_options(*groups: type[OptionGroup]) -> Callable[[F], F]:
    declared = [item for group in groups for item in group.declared().values()]
    return lambda function: spell_out(function, ((o.name, o.annotation, o.default, o.doc) for o in declared))
