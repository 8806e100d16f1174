"""Simulated channels, through which `error_rates.py` hears each recording."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from veilmatch import SampleError
from veilmatch._models import find
from veilmatch._models.bandwidth import RATE
from veilmatch._models.model import Options
from veilmatch._models.speech import speech_in

Array = NDArray[Any]
#: Saves an utterance as it would arrive.
Channel = Callable[[Path, Array], None]


def butterworth(samples: Array, order: int, low: float, high: float) -> Array:
    """A band-pass filter's gain, without its phase."""
    hertz = np.fft.rfftfreq(len(samples), 1 / RATE).clip(1, RATE / 2 - 1)
    at, low, high = (np.tan(np.pi * value / RATE) for value in (hertz, low, high))
    gain = (1 + ((at**2 - low * high) / (at * (high - low))) ** (2 * order)) ** -0.5
    return np.fft.irfft(np.fft.rfft(samples) * gain, len(samples))


def noisy(samples: Array, decibels: float, slope: float) -> Array:
    """With noise so far below the speech: white for a slope of 0, and pink for 1."""
    white = np.random.default_rng(samples.view(np.uint32)[::1000]).normal(size=len(samples))
    hertz = np.fft.rfftfreq(len(samples), 1 / RATE).clip(50)
    noise = np.fft.irfft(np.fft.rfft(white) * hertz ** (-slope / 2), len(samples))
    return np.asarray(samples + noise * samples.std() / noise.std() * 10 ** (-decibels / 20))


def clip(
    change: Callable[[Array], Array] = np.asarray, rate: int = RATE, codec: str = "PCM_16"
) -> Channel:
    """The first four seconds, about what a caller says."""

    def save(path: Path, samples: Array) -> None:
        changed = soxr.resample(change(samples[: 4 * RATE]), RATE, rate)
        soundfile.write(path, changed.clip(-1, 1), rate, codec)

    return save


_LINE = partial(butterworth, order=4, low=300, high=3400)
_COMMON: dict[str, Channel] = {
    "clean": clip(),
    "whole": partial(soundfile.write, samplerate=RATE),
    "short": clip(lambda samples: speech_in(samples, "")[: round(1.2 * RATE)]),
    "pink noise": clip(partial(noisy, decibels=15, slope=1)),
}
CHANNELS = {
    "ge2e": _COMMON
    | {
        "white noise": clip(partial(noisy, decibels=20, slope=0)),
        "loud": clip(lambda samples: samples * 0.2 / samples.std()),
        "no bass": clip(partial(butterworth, order=4, low=300, high=7900)),
        # A line whose filter is too gentle to be told from a dull microphone.
        "gentle line": clip(partial(_LINE, order=2)),
    },
    "ge2e-telephone": _COMMON
    | {
        "8 kHz mu-law": clip(rate=8000, codec="ULAW"),
        "line, 8 kHz mu-law": clip(_LINE, 8000, "ULAW"),
    },
}
HARSH = {"short", "pink noise", "white noise", "loud", "no bass", "gentle line"}
#: A centre among the channels that are worst for strangers evens out all channels' false matches.
CENTRED_ON = {
    "ge2e": ("pink noise", "white noise", "loud", "no bass", "gentle line"),
    "ge2e-telephone": ("pink noise", "line, 8 kHz mu-law"),
}


def embeddings(model: str, paths: Sequence[Path], channel: Channel) -> Array:
    """A row for each recording, which is NaN if the model refuses it."""
    found = find(model)
    assert found.load
    extractor, rows = found.load(Options()), np.full((len(paths), found.dim), np.nan)
    with tempfile.TemporaryDirectory() as folder:
        arrived = Path(folder, "arrived.wav")
        for row, path in zip(rows, paths, strict=True):
            with suppress(SampleError):
                channel(arrived, soundfile.read(path, dtype="float32")[0])
                row[:] = extractor.extract(str(arrived), enrolling=False)[0]
    return rows
