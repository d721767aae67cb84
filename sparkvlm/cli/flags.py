"""The flags that stand for options, made from the options' declarations."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from sparkvlm.core.declaration import Option, OptionGroup
from sparkvlm.core.options import Loading
from sparkvlm.questions.choices import listed

_TYPES = {"int": int, "float": float, "bool": bool}


def _text_or_file(value: str) -> str:
    if value.lower().endswith(".json") and not os.path.isfile(value):
        raise ValueError(f"There is no file {value}. Check the path.")
    return Path(value).read_text(encoding="utf-8-sig") if os.path.isfile(value) else value


def _choices(value: str) -> Any:
    text = _text_or_file(value) if value.lower().endswith(".json") else value
    if text is not value or "".join(text.split()).startswith('{"'):
        try:
            return json.loads(text)
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"--choices is not valid JSON: {error}.") from None
    return listed(text)


def _json(flag: str, value: str) -> Any:
    try:
        return json.loads(_text_or_file(value))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{flag} is neither JSON nor a file that holds JSON: {error}.") from None


# The options that are no plain value on a command line: how each is written there, and how that is read.
_WRITTEN: dict[str, tuple[str, Callable[[str], Any]]] = {
    "choices": (
        "The answer is one of these: cat,dog or cat|dog; or JSON, or a .json file, with descriptions",
        _choices,
    ),
    "output_schema": ("DDL such as 'total DOUBLE, date STRING', a JSON Schema, or a file with one", _text_or_file),
    "questions": ("JSON, or a file with it: names to prompts, each giving a column", partial(_json, "--questions")),
    "extra_body": ("JSON, or a file with it: further fields for each request", partial(_json, "--extra-body")),
}
DEFAULTS = {"pages": "each"}  # where the command's is not the keyword's
WHOLE_DOCUMENTS = {"pages": "together"}


def option_flags(*groups: type[OptionGroup]) -> Callable[[click.Command], click.Command]:
    def add(command: click.Command) -> click.Command:
        every: list[type[OptionGroup]] = [*groups, Loading]
        takes = {group: getattr(group, "takes", bool) for group in every}  # a task may inherit options that it refuses
        declared = [item for group in every for item in group.declared().values() if takes[group](item.name)]
        defaults = (
            WHOLE_DOCUMENTS if any(getattr(group, "reads_whole_documents", False) for group in every) else DEFAULTS
        )
        command.params[2:2] = (
            _flag(item, defaults) for item in declared if item.flags
        )  # after the input and the output
        return command

    return add


def _flag(item: Option, defaults: Mapping[str, Any] = DEFAULTS) -> click.Option:
    default = defaults.get(item.name, item.default)
    shown = f"  [default: {default}]" if default else ""
    return click.Option(
        [*item.flags, item.name],
        type=click.Choice(list(item.choices)) if item.choices else _TYPES.get(item.kind, str),
        **({"is_flag": True} if item.kind == "bool" else {}),  # type: ignore[arg-type]
        multiple=item.kind.endswith("Sequence[str]") and item.name not in _WRITTEN,
        help=f"{_WRITTEN[item.name][0] if item.name in _WRITTEN else item.doc}.{shown}",
        default=default if item.name in Loading.declared() else None,
    )


def given_options(flags: Mapping[str, Any], group: type[OptionGroup]) -> dict[str, Any]:
    """The group's keywords that the flags set."""
    given = {
        name: value for name in group.declared() if (value := flags.get(name)) not in (None, ()) and value is not False
    }
    return {
        name: _WRITTEN[name][1](value) if name in _WRITTEN and value else list(value) if type(value) is tuple else value
        for name, value in given.items()
    }
