"""Resemblyzer's GE2E speaker encoder: three LSTM layers over 1.6 s windows of a mel spectrum."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .._common.extras import require
from .bandwidth import RATE
from .model import Model, Options
from .onnx_network import open_session
from .own_voice import mean_direction
from .speech import read_speech, require_libraries
from .weights import Package, WeightsFile

WEIGHTS = WeightsFile(
    "ge2e",
    "pretrained.pt",
    Package("resemblyzer", install=("--no-deps", "resemblyzer")),
    sha256="39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e",
)

_DIM = 256
_LAYERS = 3
_BANDS = 40
#: In samples: frames of 25 ms, one every 10 ms.
_FRAME, _HOP = 400, 160
_HANN = np.hanning(_FRAME + 1)[:-1].astype(np.float32)
#: In frames: windows of 1.6 s, 1.3 of them a second.
_WINDOW, _STRIDE = 160, 77
#: Windows at once, which bounds the memory that a long recording takes.
_BATCH = 64
_IF_NARROW = "use the model ge2e-telephone for all of the gallery's recordings"


class _Encoder:
    def __init__(self, options: Options, *, telephone: bool = False) -> None:
        require_libraries()
        # It brings all the readers, which the catalogue of models should not wait for.
        from .checkpoint import read_tensors

        tensors = read_tensors(WEIGHTS.locate(options.weights).read_bytes(), "model_state")
        self._session = open_session(_network(tensors), "voice")
        self._telephone = telephone

    def extract(self, path: str, *, enrolling: bool) -> NDArray[np.float32]:
        _, speech = read_speech(path, telephone=self._telephone, if_narrow=_IF_NARROW)
        windows = _windows(speech)
        outputs = [
            self._session.run(None, {"power": batch.transpose(2, 0, 1)})[0]
            for batch in np.split(windows, range(_BATCH, len(windows), _BATCH))
        ]
        return mean_direction(np.concatenate(outputs), path)


def _windows(speech: NDArray[np.float32]) -> NDArray[np.float32]:
    """Power spectra, with shape (windows, frequencies, frames)."""
    # Speech is repeated to fill one window, since windows that end in long silences sound alike.
    speech = np.resize(speech, max(len(speech), _WINDOW * _HOP))
    # The last window is filled with silence if it is at least three quarters speech.
    spare = len(speech) - _WINDOW * _HOP * 3 // 4
    frames = _WINDOW + max(0, spare // (_STRIDE * _HOP)) * _STRIDE
    padded = np.pad(speech, (_FRAME // 2, _WINDOW * _HOP))
    spectra = np.fft.rfft(sliding_window_view(padded, _FRAME)[::_HOP][:frames] * _HANN)
    power = np.square(spectra.real) + np.square(spectra.imag)
    return sliding_window_view(power, _WINDOW, axis=0)[::_STRIDE]


def _mel_filters() -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale, with shape (frequencies, bands)."""
    # The scale reaches 15 at 1 kHz in a line, and then gains 27 with each factor of 6.4.
    mels = np.linspace(0, 15 + 27 * np.log(RATE / 2000) / np.log(6.4), _BANDS + 2)
    edges = 1000 * np.where(mels < 15, mels / 15, 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(_FRAME, 1 / RATE)
    corners = sliding_window_view(edges, 3)
    return np.stack([np.interp(hertz, c, [0, 2 / (c[2] - c[0]), 0]) for c in corners], axis=1)


def _network(tensors: dict[str, NDArray[np.float32]]) -> bytes:
    """An ONNX graph from spectra, (frames, windows, frequencies), to a vector for each window.

    onnxruntime packs the recurrent weights once, where NumPy would at each of 480 steps.
    """
    onnx = require("onnx", "voice")
    node = onnx.helper.make_node

    def gates(kind: str, layer: int) -> NDArray[np.float32]:
        # PyTorch has the input, forget, cell and output gates; ONNX puts the output gate second.
        entry, forget, cell, output = np.split(tensors[f"lstm.{kind}_l{layer}"], 4)
        return np.concatenate([entry, output, forget, cell])[np.newaxis]

    constants: dict[str, NDArray[Any]] = {
        "filters": _mel_filters().astype(np.float32),
        "direction": np.array([-3], np.int64),
        "weight": tensors["linear.weight"],
        "bias": tensors["linear.bias"],
    }
    nodes = [node("MatMul", ["power", "filters"], ["x0"])]
    for n in range(_LAYERS):
        constants[f"w{n}"] = gates("weight_ih", n)
        constants[f"r{n}"] = gates("weight_hh", n)
        constants[f"b{n}"] = np.hstack([gates("bias_ih", n), gates("bias_hh", n)])
        inputs = [f"x{n}", f"w{n}", f"r{n}", f"b{n}"]
        # Of the top layer only the last state counts.
        outputs = [f"y{n}"] if n < _LAYERS - 1 else ["", f"y{n}"]
        nodes.append(node("LSTM", inputs, outputs, hidden_size=_DIM))
        nodes.append(node("Squeeze", [f"y{n}", "direction"], [f"x{n + 1}"]))
    nodes.append(node("Gemm", [f"x{_LAYERS}", "weight", "bias"], ["linear"], transB=1))
    nodes.append(node("Relu", ["linear"], ["embeddings"]))

    def floats(name: str, *shape: int | str) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    graph = onnx.helper.make_graph(
        nodes,
        "ge2e",
        [floats("power", _WINDOW, "windows", _FRAME // 2 + 1)],
        [floats("embeddings", "windows", _DIM)],
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opset = onnx.helper.make_opsetid("", 14)
    model = onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8)
    return bytes(model.SerializeToString())


# The thresholds hold false matches to 1 in 1,000 without centring; see data/rates.json.
MODEL = Model(
    name="ge2e", dim=_DIM, metric="cosine", threshold=0.825, medium="audio", load=_Encoder
)
TELEPHONE_MODEL = replace(
    MODEL, name="ge2e-telephone", threshold=0.93, load=partial(_Encoder, telephone=True)
)
