"""Finding the speech in a recording, by the rule that the GE2E encoder was trained with."""

import numpy as np
from numpy.typing import NDArray

from .._extras import require
from .._text import printable
from ..errors import SampleError
from .audio import MIN_SECONDS

RATE = 16_000

#: Quieter recordings are raised to this level, which is -30 dB.
_LEVEL = 10 ** (-30 / 20)
#: The detector judges 30 ms at a time.
_FRAME = 480
_STRICTEST = 3
#: In speech the loud frames have many times the power of the quiet ones; in hiss or hum, 1 to 2.
_LEAST_SWING = 3


def require_libraries() -> None:
    """Lets a model report a missing library once, and not for each recording."""
    for module in ("soundfile", "soxr", "webrtcvad"):
        require(module, "voice")


def speech_in(samples: NDArray[np.float32], path: str) -> NDArray[np.float32]:
    """The samples without their long pauses. Refuses a recording with too little speech."""
    level = float(np.sqrt(np.mean(np.square(samples))))
    whole = samples[: len(samples) - len(samples) % _FRAME]
    frames = (whole * max(1.0, _LEVEL / level)).reshape(-1, _FRAME)

    detector = require("webrtcvad", "voice").Vad(_STRICTEST)
    pcm = np.round(frames * 32767).clip(-32768, 32767).astype(np.int16)
    voiced = np.array([detector.is_speech(frame.tobytes(), RATE) for frame in pcm])
    # Speech is where five of eight neighbouring frames are voiced, and three frames either side.
    spoken = np.convolve(voiced, np.ones(8))[4:-3] >= 5
    speech = frames[np.convolve(spoken, np.ones(7), "same") > 0]

    if not len(speech) or _is_steady(speech):
        raise SampleError(f"{printable(path)}: has no speech, only silence or steady noise")
    if speech.size < MIN_SECONDS * RATE:
        raise SampleError(
            f"{printable(path)}: has only {speech.size / RATE:.2f} s of speech; "
            f"record at least {MIN_SECONDS:g} s"
        )
    return speech.ravel()


def _is_steady(frames: NDArray[np.float32]) -> bool:
    """The detector takes loud hiss and tones for speech, and their templates match each other."""
    band = slice(300 * _FRAME // RATE, 3400 * _FRAME // RATE)
    spectra = np.fft.rfft(frames * np.hanning(_FRAME).astype(np.float32))[:, band]
    quiet, loud = np.percentile(np.square(np.abs(spectra)).sum(axis=1), [20, 90])
    return bool(loud <= _LEAST_SWING * quiet)
