"""Writes the .pyi files through which an editor sees every keyword, Param and setter. Run it after changing one."""

import inspect
import subprocess
import sys
from pathlib import Path

import sparkvlm
from sparkvlm import annotator, base, functions
from sparkvlm.spark.stages.annotator import Annotator
from sparkvlm.spark.stages.local import LocalAnnotator
from sparkvlm.spark.stages.params import Setting
from sparkvlm.spark.stages.stage import Persistent, Stage

PACKAGE = Path(__file__).parent.parent / "sparkvlm"
HEADER = """# Made by scripts/make_stubs.py. Do not edit.
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from pyspark.sql import Column, DataFrame, SparkSession
from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.spark.stages.params import Setting
"""
# The first that fits: what a stub derives from, and the method that it must then define.
BASES = {
    LocalAnnotator: ("LocalAnnotator", None),
    Annotator: ("Annotator", None),
    Stage: ("Stage", "_transform(self, dataset: DataFrame) -> DataFrame"),
    annotator.Cascade: ("Persistent, Estimator[CascadeModel]", "_fit(self, dataset: DataFrame) -> CascadeModel"),
    Persistent: ("Persistent, Evaluator", "_evaluate(self, dataset: DataFrame) -> float"),
}
FITTED = ("first: Annotator", "second: Annotator", "summary: CascadeSummary")


def function(name, value, indent=""):
    """Without the `**` argument, so that an editor marks a misspelt keyword."""
    signature, parts = inspect.signature(value), []
    for item in signature.parameters.values():
        if item.kind is item.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        if item.kind is not item.VAR_KEYWORD:
            annotation = "" if item.name == "self" else f": {item.annotation}"
            parts.append(item.name + annotation + ("" if item.default is item.empty else " = ..."))
    summary = (inspect.getdoc(value) or "").partition("\n\nKeywords:")[0]
    body = f'\n{indent}    """{summary}"""' if summary and name != "__init__" else " ..."
    return f"{indent}def {name}({', '.join(parts)}) -> {signature.return_annotation}:{body}"


def accessors(settings):
    for item in settings:
        title, more = item.name[0].upper() + item.name[1:], ", *more: str" * item.annotation.startswith("str |")
        yield f"    {item.name}: Setting"
        yield f"    def get{title}(self) -> Any: ..."
        yield f'    def set{title}(self: _S, value: {item.annotation} | None{more}) -> _S:\n        """{item.doc}"""'


def stages(module):
    """Params that several stages share are written once, in a class for each of their real bases."""
    lines, written = [], set()

    def settings(kind):
        return [item for item in vars(kind).values() if isinstance(item, Setting) and not item.refused]

    for name in module.__all__:
        kind = getattr(module, name)
        if not issubclass(kind, Persistent):
            yield f"from {kind.__init__.__module__} import {name} as {name}"
            continue
        shared = [parent for parent in kind.__mro__[1:] if settings(parent)]
        for parent in (parent for parent in shared if parent not in written):
            written.add(parent)
            lines += [f"class _{parent.__name__}:", *accessors(settings(parent))]
        base, abstract = next(value for parent, value in BASES.items() if issubclass(kind, parent))
        parents = [*(f"_{parent.__name__}" for parent in shared), base]
        lines += [f"class {name}({', '.join(parents)}):", f'    """{kind.__doc__}"""']
        lines += [function("__init__", kind.__init__, "    "), *accessors(settings(kind))]
        lines += [f"    def {abstract}: ..."] if abstract else []
        lines += [f"    {line}" for line in FITTED] if kind is annotator.CascadeModel else []
        for method in (key for key, value in vars(kind).items() if isinstance(value, classmethod)):
            lines += ["    @classmethod", function(method, getattr(kind, method), "    ").replace("(", "(cls, ", 1)]
    yield "from sparkvlm.spark.stages.annotator import Annotator"
    yield "from sparkvlm.spark.stages.stage import Persistent, Stage"
    yield "from sparkvlm.spark.stages.local import LocalAnnotator"
    yield "from sparkvlm.review.fitting import CascadeSummary"
    yield "from pyspark.ml import Estimator"
    yield "from pyspark.ml.evaluation import Evaluator"
    yield from ['_S = TypeVar("_S")', *lines]


def root():
    for name in sorted(
        {*sparkvlm.__all__, *sparkvlm._LAZY_NAMES} - {"Model", "load", "connect", "version", "__version__"}
    ):
        yield f"from {getattr(sparkvlm, name).__module__} import {name} as {name}"
    yield from (f"from sparkvlm import {name} as {name}" for name in ("annotator", "base", "functions"))
    yield from ["__version__: str", function("version", sparkvlm.version), function("load", sparkvlm.load)]
    yield function("connect", sparkvlm.connect)
    yield from ["class Model:", *(f"    {name}: {kind}" for name, kind in sparkvlm.Model.__annotations__.items())]
    yield from (
        function(name, getattr(sparkvlm.Model, name), "    ")
        for name in ("__init__", "generate", "embed", "count_tokens")
    )


def stubs():
    modules = {
        "__init__": root(),
        "annotator": stages(annotator),
        "base": stages(base),
        "functions": (function(name, getattr(functions, name)) for name in functions.__all__),
    }
    for name, lines in modules.items():
        path, lines = PACKAGE / f"{name}.pyi", sorted(lines, key=lambda line: not line.startswith("from "))
        text = HEADER + "\n".join(lines) + "\n"
        for command in ["check", "--select", "I,F401", "--fix-only"], ["format"]:
            ruff = [sys.executable, "-m", "ruff", *command, "-q", "--stdin-filename", path]
            text = subprocess.run(ruff, input=text, capture_output=True, text=True, check=True).stdout
        yield path, text


if __name__ == "__main__":
    for path, text in stubs():
        path.write_text(text, encoding="utf-8")
