"""Imports point down the layers only, and each outside library has one door."""

import ast
import subprocess
import sys

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "sparkvlm"
PUBLIC = {"__init__", "__main__", "base", "annotator", "functions"}
LAYERS = [
    *("cli", "spark", "jobs", "review", "backends", "tasks", "questions", "engine"),
    *("bundles", "models", "graphs", "runtimes", "layout", "images", "core"),
]
# These know less than all that lies below them.
ONLY = {
    "questions": {"core"},
    "engine": {"core"},
    "graphs": {"core"},
    "runtimes": {"core"},
    "models": {"graphs", "images", "core"},
}
DOORS = {
    "pyspark": {"spark"},
    "onnxruntime": {"runtimes"},
    "openvino": {"runtimes"},
    "torch": set(),
    "transformers": set(),
}


def imports():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                base = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((layer, (base + alias.name).split(".")) for alias in node.names)


def test_the_root_holds_only_public_names_and_layers():
    assert {path.stem for path in PACKAGE.glob("*.py")} == PUBLIC
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
    assert {path.parent.name for path in (ROOT / "tests").glob("*/test_*.py")} <= set(LAYERS)


def test_imports_point_down():
    ours = {(layer, name[1]) for layer, name in imports() if name[0] == "sparkvlm" and layer not in {name[1], *PUBLIC}}
    allowed = {layer: ONLY.get(layer, LAYERS[at + 1 :]) for at, layer in enumerate(LAYERS)}
    assert {(layer, used) for layer, used in ours if used not in allowed[layer]} == set()


@pytest.mark.only_on(3)
def test_each_library_has_one_door():
    assert {name: {layer for layer, used in imports() if used[0] == name} for name in DOORS} == DOORS


def test_the_package_needs_no_spark_and_the_function_no_pyspark_ml():
    code = (
        "import sys, sparkvlm, sparkvlm.cli; assert 'pyspark' not in sys.modules;"
        "import sparkvlm.functions; assert 'pyspark.ml' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
