"""Describes the public surface as JSON. `python tests/public_api.py` records a release for test_public_api.py."""

import dataclasses
import importlib
import inspect
import json

import click

MODULES = ("sparkvlm", "sparkvlm.base", "sparkvlm.annotator", "sparkvlm.functions")
LAZY = ("start", "display", "write", "measure", "DocumentAssembler", "Finisher", "ImageAssembler")


def arguments(function):
    """Name, kind and default of each. A default that is no literal is recorded only as being there."""

    def default(value):
        literal = value is None or isinstance(value, (str, int, float, tuple))
        return None if value is inspect.Parameter.empty else repr(value) if literal else "..."

    listed = inspect.signature(function).parameters.values()
    return [[item.name, item.kind.name, default(item.default)] for item in listed]


def members(name, kind):
    from pyspark.ml.param import Param

    for member in dir(kind):
        owner = next(base for base in kind.__mro__ if member in vars(base))
        if not owner.__module__.startswith("sparkvlm") or (member.startswith("_") and member != "__init__"):
            continue
        value = getattr(kind, member)
        if isinstance(value, Param):
            stage = kind()
            yield (
                f"{name}.{member}",
                f"Param, default {stage.getOrDefault(member) if stage.hasDefault(member) else None!r}",
            )
        elif callable(value):
            yield f"{name}.{member}", arguments(value)
        else:
            yield f"{name}.{member}", "attribute"
    if dataclasses.is_dataclass(kind):
        yield from ((f"{name}.{item.name}", "attribute") for item in dataclasses.fields(kind))


def flags():
    from sparkvlm.cli import main

    for name, command in main.commands.items():
        for item in command.params:
            about = item.to_info_dict()
            default = about["default"] if isinstance(about["default"], (str, int, float)) else None
            said = f"{item.type.name}, default {default or None!r}, multiple {item.multiple}, required {item.required}"
            for spelling in item.opts:
                yield f"sparkvlm {name} {spelling}", said
                if isinstance(item.type, click.Choice):
                    yield from ((f"sparkvlm {name} {spelling} {choice}", "choice") for choice in item.type.choices)


def surface():
    found = dict(flags())
    for module in map(importlib.import_module, MODULES):
        for name in [*module.__all__, *(LAZY if module.__name__ == "sparkvlm" else ())]:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = arguments(value) if inspect.isfunction(value) else "class" if callable(value) else "attribute"
            if inspect.isclass(value) and not (module.__name__ == "sparkvlm" and name in LAZY):
                found.update(members(path, value))
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(surface().items()))
    print("{\n" + ",\n".join(lines) + "\n}")
