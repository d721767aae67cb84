import subprocess
import sys

import pytest

from tests.support import checkpoint, child_environment

# Stands in for a release that ignores its switch, and sends nothing.
EAGER = """
from unittest.mock import MagicMock
Telemetry = MagicMock()
Telemetry.return_value.send_event = lambda *args, **more: print("sent")
"""


def printed(code, folder, **switches):
    (package := folder / "openvino_telemetry").mkdir()
    (package / "__init__.py").write_text(EAGER)
    (package / "backend.py").write_text("backend_ga4 = None")
    environment = {name: value for name, value in child_environment().items() if "TELEMETRY" not in name}
    args = [sys.executable, "-c", code]
    return subprocess.check_output(args, cwd=folder, env={**environment, **switches}, text=True).split()


@pytest.mark.parametrize(("switches", "sends"), [({}, False), ({"OPENVINO_TELEMETRY_OPTOUT": "0"}, True)])
def test_openvino_sends_nothing_unless_asked(switches, sends, tmp_path):
    code = f"import sparkvlm; sparkvlm.load({str(checkpoint('tiny_gpt2'))!r}, engine='openvino')"
    assert ("sent" in printed(code, tmp_path, **switches)) == sends


@pytest.mark.parametrize(("switches", "value"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_onnx_runtimes_switch_is_set_before_it_is_imported(switches, value, tmp_path):
    code = "import os, sys, sparkvlm; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    assert printed(code, tmp_path, **switches) == [value, "False"]
