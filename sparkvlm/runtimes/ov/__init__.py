"""OpenVINO, imported without its usage events unless the user has set the switch otherwise."""

import os
import sys

if os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1") == "1" and "openvino_telemetry" not in sys.modules:
    # Releases of that package before 2026 ignore the switch. Where it cannot be imported, OpenVINO uses a stub.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino  # noqa: F401
    finally:
        del sys.modules["openvino_telemetry"]
