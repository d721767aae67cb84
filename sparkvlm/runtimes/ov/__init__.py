"""OpenVINO."""

import os

# Importing openvino sends a usage event unless this is set first.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
