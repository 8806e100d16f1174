"""Running an ONNX network on one core."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._common.extras import require
from .._text import printable
from ..errors import ModelError

FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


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


class OnnxNetwork:
    """A session with one input, of one of the `types`. `name` is its file's, for messages."""

    def __init__(self, session: Any, name: str, types: Mapping[str, type], wanted: str) -> None:
        inputs = session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in types:
            found = printable(", ".join(f"{entry.name} as {entry.type}" for entry in inputs))
            raise ModelError(f"{name}: takes {found}; export it with one input of {wanted}")
        self._session, self._name, self._input = session, name, inputs[0]
        self._dtype = types[self._input.type]
        #: Of the input's axes. None is any.
        self._sizes = [n if isinstance(n, int) and n > 0 else None for n in self._input.shape]

    def _run(self, values: NDArray[Any], output: str | None = None) -> NDArray[np.float32]:
        batch: NDArray[Any] = np.array(values, self._dtype, order="C", ndmin=len(self._sizes))
        try:
            outputs = self._session.run(output and [output], {self._input.name: batch})
            return np.asarray(outputs[0], np.float32)
        # onnxruntime's errors share no base of their own.
        except Exception as cause:
            raise ModelError(
                f"{self._name}: fails on an input of shape {batch.shape}: {printable(str(cause))}"
            ) from cause
