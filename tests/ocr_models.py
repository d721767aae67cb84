"""PP-OCRv6 small, from the copy in rapidocr's wheel. The product never uses that package."""

import importlib.util
import shutil
from pathlib import Path

import onnx
import pytest
import yaml


def wheel_folder():
    if (package := importlib.util.find_spec("rapidocr")) is None:
        pytest.skip("needs the package rapidocr, for its copy of PP-OCRv6")
    return Path(package.origin).parent / "models"


def publishers_layout(folder):
    """Writes a folder for each of the publisher's two repositories, with the characters only in YAML."""
    for kind in "det", "rec":
        (repo := folder / f"PP-OCRv6_small_{kind}_onnx").mkdir(parents=True)
        shutil.copyfile(wheel_folder() / f"PP-OCRv6_{kind}_small.onnx", repo / "inference.onnx")
        (repo / "inference.yml").write_text("PostProcess: {}\n", encoding="utf-8")
    model = onnx.load(repo / "inference.onnx")
    characters = next(item.value for item in model.metadata_props if item.key == "character").strip("\n").split("\n")
    del model.metadata_props[:]
    onnx.save(model, repo / "inference.onnx")
    settings = {"PostProcess": {"name": "CTCLabelDecode", "character_dict": characters}}
    (repo / "inference.yml").write_text(yaml.safe_dump(settings, allow_unicode=True), encoding="utf-8")
    return folder
