"""On Arm Linux, OpenVINO is an extra."""

import sys

import pytest
from packaging.requirements import Requirement

import sparkvlm
from sparkvlm.backends.ocr.descriptor import ocr_model
from sparkvlm.bundles.exports.folder import Export
from sparkvlm.cli.doctor import _openvino
from sparkvlm.core.options import Loading
from sparkvlm.runtimes import common, processor
from tests.ocr_models import wheel_folder
from tests.support import ROOT, checkpoint, one, picture

REQUEST = sparkvlm.Request("Hi", [picture()])


@pytest.fixture(autouse=True)
def absent(monkeypatch):
    """On a processor for which `auto` would otherwise choose OpenVINO."""
    for name in ["openvino", *(name for name in sys.modules if name.startswith("sparkvlm.runtimes.ov"))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(processor, "flags", lambda: frozenset({"avx2", "avx512_vnni", "avx512_bf16"}))
    monkeypatch.setattr(common, "_LARGE", 1)


def answer(**settings):
    return one(sparkvlm.load(checkpoint("tiny_smolvlm"), precision="int8", **settings), REQUEST, max_new_tokens=4)


@pytest.mark.filterwarnings("error::UserWarning")
def test_auto_means_onnx_runtime():
    found = answer()
    assert found.error is None and found.text == answer(engine="onnx").text
    assert _openvino()[1] is None


def test_ocr_runs_on_onnx_runtime():
    info = ocr_model(str(wheel_folder()), Loading()).info()
    assert (info.engine, info.precision) == ("onnx", "fp32")


def test_what_needs_it_names_the_extra(tmp_path):
    with pytest.raises(ValueError, match="`openvino` extra"):
        answer(engine="openvino")
    with pytest.raises(ValueError, match="`openvino` extra"):
        Export(tmp_path, "OpenVINO", {}).read(tmp_path / "openvino_model.xml")


@pytest.mark.parametrize(
    ("system", "machine", "installed"),
    [("linux", "aarch64", False), ("linux", "x86_64", True), ("darwin", "arm64", True), ("win32", "AMD64", True)],
)
def test_it_is_installed_where_it_always_has_a_wheel(system, machine, installed):
    line = next(line for line in (ROOT / "pyproject.toml").read_text().splitlines() if line.startswith('    "openvino'))
    marker = Requirement(line.strip(' ",')).marker
    assert marker.evaluate({"sys_platform": system, "platform_machine": machine}) == installed
