"""A speaker network in an ONNX file. The shape of its input says what to feed it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._common.extras import require
from .._text import printable
from ..errors import ModelError, SampleError
from .bandwidth import RATE
from .model import Extractor
from .onnx_network import FLOATS, OnnxNetwork
from .speech import read_speech, require_libraries

#: An axis of such a fixed length holds mel bands.
_BANDS = range(20, 129)
#: A ResNet's memory grows with the length of its input, so it gets a minute at most.
_LONGEST_PIECE = 60 * RATE
_IF_NARROW = (
    "use the model ge2e-telephone, or a network of your own that was saved after "
    "onnx.helper.set_model_props(network, {'band': 'telephone'})"
)


def extractor(session: Any, name: str) -> Extractor:
    """Feeds recordings to an onnxruntime session. `name` is its file's, for messages."""
    require_libraries()
    return _Network(session, name)


def dim_of(session: Any, name: str) -> int:
    """The length of the embeddings. Files often leave it open, so the network is run to see."""
    noise = np.random.default_rng(0).normal(0, 0.1, 3 * RATE).astype(np.float32)
    return int(_Network(session, name).embed(noise).shape[1])


def mean_direction(embeddings: NDArray[np.float32], path: str) -> NDArray[np.float32]:
    """One unit template, with shape (1, dim), from the embeddings of a recording's pieces."""
    with np.errstate(all="ignore"):
        mean = (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).mean(axis=0)
        template: NDArray[np.float32] = mean / np.linalg.norm(mean)
    if not np.isfinite(template).all():
        raise SampleError(f"{printable(path)}: the model gives zeros or NaN for this recording")
    return template[np.newaxis]


def fbank(samples: NDArray[np.float32], bands: int) -> NDArray[np.float32]:
    """Kaldi's log mel energies as WeSpeaker takes them, with shape (frames, bands)."""
    kaldi = require("kaldi_native_fbank", "voice")
    options = kaldi.FbankOptions()
    options.frame_opts.samp_freq = RATE
    options.frame_opts.window_type = "hamming"
    options.frame_opts.dither = 0
    options.mel_opts.num_bins = bands
    bank = kaldi.OnlineFbank(options)
    bank.accept_waveform(RATE, (samples * 2**15).tolist())
    bank.input_finished()
    features = np.array([bank.get_frame(n) for n in range(bank.num_frames_ready)], np.float32)
    features -= features.mean(axis=0)
    return features


@dataclass(frozen=True)
class _Layout:
    #: The frames or samples that the network takes, if that is fixed.
    length: int | None
    #: None for a waveform.
    bands: int | None = None
    bands_first: bool = False


def _layout(sizes: list[int | None], shape: list[Any], name: str) -> _Layout:
    rank = len(sizes)
    if 1 <= rank <= 3 and (rank < 3 or sizes[0] in (None, 1)):
        first, last = [1, *sizes][-2:]
        if last in _BANDS and (first is None or first > (last or 0)):
            return _Layout(first, last)
        if first in _BANDS and (last is None or last > (first or 0)):
            return _Layout(last, first, bands_first=True)
        one_channel = first == 1 or (first is None and rank == 2)
        if one_channel and (last is None or last >= RATE // 2):
            return _Layout(last)
    raise ModelError(
        f"{name}: its input has shape {printable(str(shape))}; a speaker network must take "
        "(1, frames, bands) or (1, bands, frames) with a fixed number of bands from "
        f"{_BANDS[0]} to {_BANDS[-1]}, or a waveform as (1, samples) or (1, 1, samples)"
    )


def _embedding_output(session: Any, name: str) -> str:
    outputs: list[str] = [output.name for output in session.get_outputs()]
    named = outputs if len(outputs) == 1 else [text for text in outputs if "emb" in text.lower()]
    if len(named) != 1:
        raise ModelError(
            f"{name}: has the outputs {printable(', '.join(outputs))}; "
            "export it with the embedding as its only output"
        )
    return named[0]


class _Network(OnnxNetwork):
    def __init__(self, session: Any, name: str) -> None:
        super().__init__(session, name, FLOATS, "floats")
        self._layout = _layout(self._sizes, self._input.shape, name)
        self._output = _embedding_output(session, name)
        # In the file, so that its hash keeps the two bands' templates apart.
        self._telephone = session.get_modelmeta().custom_metadata_map.get("band") == "telephone"
        if self._layout.bands:
            require("kaldi_native_fbank", "voice")

    def extract(self, path: str, *, enrolling: bool) -> NDArray[np.float32]:
        # These networks are trained and evaluated with the pauses left in.
        samples, _ = read_speech(path, telephone=self._telephone, if_narrow=_IF_NARROW)
        return mean_direction(self.embed(samples), path)

    def embed(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        """An embedding for each piece of the recording."""
        bands, length = self._layout.bands, self._layout.length
        signal = fbank(samples, bands) if bands else samples
        if length is None:
            pieces = np.array_split(signal, -(-len(samples) // _LONGEST_PIECE))
        elif len(signal) <= length:
            pieces = [np.resize(signal, (length, *signal.shape[1:]))]
        else:
            starts = np.linspace(0, len(signal) - length, -(-len(signal) // length), dtype=int)
            pieces = [signal[start : start + length] for start in starts]
        return np.stack([self._embed_piece(piece) for piece in pieces])

    def _embed_piece(self, piece: NDArray[np.float32]) -> NDArray[np.float32]:
        output = self._run(piece.T if self._layout.bands_first else piece, self._output)
        embedding = output.squeeze()
        if embedding.ndim != 1:
            raise ModelError(
                f"{self._name}: gives shape {output.shape}; it must give one vector for a recording"
            )
        return embedding
