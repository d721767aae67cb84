"""Imports point down the layers only, and each outside library has one door."""

import ast
import subprocess
import sys

from tests.support import ROOT

BOTTOM = {"_errors", "_contracts", "_version", "_ahead"}
BELOW = {
    "images": set(),
    "runtimes": set(),
    "graphs": set(),
    "generation": set(),
    "models": {"graphs", "images"},
    "bundles": {"models", "graphs"},
    "views": {"images", "_ledger"},
}
DOORS = {
    "pyspark": {"spark"},
    "onnxruntime": {"runtimes"},
    "openvino": {"runtimes"},
    "torch": set(),
    "transformers": set(),
}


def imports():
    for path in (ROOT / "sparkvlm").rglob("*.py"):
        layer = path.relative_to(ROOT / "sparkvlm").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                base = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((layer, (base + alias.name).split(".")) for alias in node.names)


def test_imports_point_down():
    ours = {(layer, name[1]) for layer, name in imports() if name[0] == "sparkvlm" and name[1] != layer}
    assert {(layer, used) for layer, used in ours if layer in BELOW and used not in BELOW[layer] | BOTTOM} == set()
    assert {layer for layer, used in ours if used == "spark"} == {"__init__", "base", "annotator", "functions", "cli"}
    assert {layer for layer, used in ours if used == "cli"} == {"__main__"}


def test_each_library_has_one_door():
    assert {name: {layer for layer, used in imports() if used[0] == name} for name in DOORS} == DOORS


def test_the_package_needs_no_spark_and_the_function_no_pyspark_ml():
    code = (
        "import sys, sparkvlm, sparkvlm.cli; assert 'pyspark' not in sys.modules;"
        "import sparkvlm.functions; assert 'pyspark.ml' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
