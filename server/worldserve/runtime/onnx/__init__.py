"""Runs torch code on ONNX Runtime, which on a CPU is faster than torch and needs no compiler."""

import os

# ONNX Runtime reports its use to its maker, unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
