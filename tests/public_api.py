"""Describes the public API, and records the part of it that a release's user docs show.

To record a release for test_public_api.py, check it out in a folder of its own and run:

    PYTHONPATH=CHECKOUT python tests/public_api.py COMMIT
"""

import dataclasses
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import click

RELEASES = Path(__file__).parent / "data" / "releases"
MODULES = ("sparkvlm", "sparkvlm.base", "sparkvlm.annotator", "sparkvlm.functions")
# Exported by `sparkvlm` on first use, and so not in its __all__.
LAZY = (
    *("start", "display", "write", "measure", "evaluate", "list_images"),
    *("DocumentAssembler", "Finisher", "ImageAssembler"),
)
# The docs say that these are as in Spark NLP, and do not list their members or arguments.
AS_IN_SPARK_NLP = (
    *("DocumentAssembler", "Finisher", "LightPipeline", "Annotation", "AnnotationImage"),
    *("start", "pretrained", "loadSavedModel"),
)
ACCESSOR = re.compile(r"[gs]et([A-Z])(\w*)")


def arguments(function, is_method=False):
    """Name, kind and default of each. A default that is no literal is recorded only as being there."""

    def default(value):
        literal = value is None or isinstance(value, (str, int, float, tuple))
        return None if value is inspect.Parameter.empty else repr(value) if literal else "..."

    listed = list(inspect.signature(function).parameters.values())[is_method:]
    # A caller cannot tell what `*args` and `**kwargs` are called.
    return [["" if "VAR" in item.kind.name else item.name, item.kind.name, default(item.default)] for item in listed]


def members(kind):
    from pyspark.ml.param import Param

    for member in dir(kind):
        owner = next(base for base in kind.__mro__ if member in vars(base))
        if not owner.__module__.startswith("sparkvlm") or (member.startswith("_") and member != "__init__"):
            continue
        value = getattr(kind, member)
        if isinstance(value, Param):
            stage = kind()
            yield member, f"Param, default {stage.getOrDefault(member) if stage.hasDefault(member) else None!r}"
        elif callable(value) and ACCESSOR.fullmatch(member):
            yield member, "accessor"
        elif callable(value):
            yield member, arguments(value, inspect.isfunction(vars(owner)[member]))
        else:
            yield member, "attribute"
    if dataclasses.is_dataclass(kind):
        yield from ((item.name, "attribute") for item in dataclasses.fields(kind) if not item.name.startswith("_"))


def flags(command, path):
    yield path, "command"
    for item in (item for item in command.params if isinstance(item, click.Option)):
        about = item.to_info_dict()
        default = about["default"] if isinstance(about["default"], (str, int, float)) else None
        said = f"{item.type.name}, default {default or None!r}, multiple {item.multiple}, required {item.required}"
        for spelling in item.opts:
            yield f"{path} {spelling}", said
            if isinstance(item.type, click.Choice):
                yield from ((f"{path} {spelling} {choice}", "choice") for choice in item.type.choices)
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{path} {name}")


def surface(docs=None):
    """All of the API, or only what `docs` show. They declare every export public, and leave the flags to --help."""
    from sparkvlm.cli import main

    found = dict(flags(main, "sparkvlm"))
    for module in map(importlib.import_module, MODULES):
        lazy = [name for name in LAZY if module.__name__ == "sparkvlm" and hasattr(module, name)]
        for name in [*module.__all__, *lazy]:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            about = arguments(value) if inspect.isfunction(value) else "class" if callable(value) else "attribute"
            found[path] = docs.shown_arguments(about) if docs and name not in AS_IN_SPARK_NLP else about
            for member, about in members(value) if inspect.isclass(value) and name not in lazy else ():
                if not docs or name in AS_IN_SPARK_NLP or member in AS_IN_SPARK_NLP:
                    found[f"{path}.{member}"] = about
                elif docs.show_member(value, member):
                    found[f"{path}.{member}"] = docs.shown_arguments(about)
    return found


class Docs:
    """The names in the code spans and examples of a checkout's README and user docs."""

    def __init__(self, root):
        pages = [root / "README.md", *(page for page in root.glob("docs/*.md") if page.stem != "adding-a-family")]
        text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
        self.code = "\n".join(re.findall(r"(?s)```.*?```|`[^`\n]+`", text))
        self.names = set(re.findall(r"\w+", self.code))

    def show(self, name):
        """A Param also counts if the docs name its keyword or its setter."""
        keyword = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)
        return not self.names.isdisjoint([name, keyword, f"set{name[:1].upper()}{name[1:]}"])

    def show_member(self, kind, member):
        if member == "__init__":  # "Every Param is a keyword of the constructor"
            return hasattr(kind, "getParam") or bool(re.search(rf"\b{kind.__name__}\(", self.code))
        param = found[1].lower() + found[2] if (found := ACCESSOR.fullmatch(member)) else member
        return self.show(param)

    def shown_arguments(self, about):
        """Drop the optional arguments that are never named, unless one that is named has its place after them."""
        if not isinstance(about, list):
            return about
        shown = [item for item in about if self.show(item[0]) or item[2] is None]
        last = max((about.index(item) for item in shown if item[1] == "POSITIONAL_OR_KEYWORD"), default=-1)
        return [item for at, item in enumerate(about) if at <= last or item in shown]


def keyword_defaults(docs):
    """Of `Model.generate`, which takes them as `**options`."""
    defaults = sys.modules[importlib.import_module("sparkvlm").Model.__module__].Options()
    names = [item.name for item in dataclasses.fields(defaults) if item.init and docs.show(item.name)]
    return {name: getattr(defaults, name) for name in names}


def record(path, entries):
    lines = (f"{json.dumps(name)}: {json.dumps(value, default=dict)}" for name, value in sorted(entries.items()))
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    released = Docs(Path(importlib.import_module("sparkvlm").__file__).parent.parent)
    record(RELEASES / f"{sys.argv[1]}.json", surface(released))
    record(RELEASES / f"{sys.argv[1]}_keywords.json", keyword_defaults(released))
