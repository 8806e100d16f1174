"""Running an ONNX network on one core."""

from typing import Any

from .._extras import require


def open_session(network: bytes, extra: str) -> Any:
    """An `onnxruntime.InferenceSession`."""
    runtime = require("onnxruntime", extra)
    # The program that calls us may have imported it first.
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Failures are raised as well as logged.
    options.log_severity_level = 4
    return runtime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
