"""Finding the speech in a recording, and refusing speech that would match strangers."""

import numpy as np
from numpy.typing import NDArray

from .._common.extras import require
from .._text import printable
from ..errors import SampleError
from .audio import MIN_SECONDS, read_audio
from .bandwidth import RATE, TELEPHONE, is_narrow, power_in, telephone_band

#: Quieter recordings are raised to -30 dB, as GE2E's training data were. It hears loudness as part
#: of the voice, so those louder than nearly all of that data are lowered to -19 dB.
_LEVELS = 10 ** (-30 / 20), 10 ** (-19 / 20)
#: The detector judges 30 ms at a time.
_FRAME = 480
_STRICTEST = 3
#: In speech the loud frames have many times the power of the quiet ones: over 300 in a quiet room,
#: and 1 to 3 in hiss or hum.
_STEADY, _NOISY = 4, 100
#: In samples: the periods of a pitch from 400 to 67 Hz.
_PERIODS = slice(40, 240)
#: About half of the frames of speech have a pitch.
_LEAST_PITCHED = 0.03


def require_libraries() -> None:
    """Lets a model report a missing library once, and not for each recording."""
    for module in ("soundfile", "soxr", "webrtcvad"):
        require(module, "voice")


def read_speech(
    path: str, *, telephone: bool, if_narrow: str
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """A recording, and the speech in it: either all in the telephone band, or all wideband.

    `if_narrow` tells the user what to do with speech that is refused for its bandwidth.
    """
    samples = read_audio(path, RATE)
    if telephone:
        samples = telephone_band(samples)
        samples *= _LEVELS[0] / samples.std()
    speech = speech_in(samples, path)
    if not telephone and is_narrow(_spectra(speech)):
        raise SampleError(
            f"{printable(path)}: is narrow-band speech, as from a telephone or 8 kHz, which cannot "
            f"be compared with wideband speech; record it at 16 kHz or more, or {if_narrow}"
        )
    return samples, speech


def speech_in(samples: NDArray[np.float32], path: str) -> NDArray[np.float32]:
    """The samples without their long pauses, by the rule that the GE2E encoder was trained with."""
    name = printable(path)
    level = float(np.sqrt(np.mean(np.square(samples))))
    whole = samples[: len(samples) - len(samples) % _FRAME]
    frames = (whole * float(np.clip(level, *_LEVELS) / level)).reshape(-1, _FRAME)

    detector = require("webrtcvad", "voice").Vad(_STRICTEST)
    pcm = np.round(frames * 32767).clip(-32768, 32767).astype(np.int16)
    voiced = np.array([detector.is_speech(frame.tobytes(), RATE) for frame in pcm])
    # Speech is where five of eight neighbouring frames are voiced, and three frames either side.
    spoken = np.convolve(voiced, np.ones(8))[4:-3] >= 5
    speech = frames[np.convolve(spoken, np.ones(7), "same") > 0].ravel()

    # The detector takes noise and tones for speech, and their templates match each other.
    spectra = _spectra(speech)
    quiet, loud = np.percentile(power_in(spectra, TELEPHONE), [5, 90]) if len(speech) else (0, 0)
    if loud <= _STEADY * quiet or _pitched(spectra) < _LEAST_PITCHED:
        raise SampleError(f"{name}: has no speech, only silence, noise or whispering")
    if len(speech) < MIN_SECONDS * RATE:
        raise SampleError(
            f"{name}: has only {len(speech) / RATE:.2f} s of speech; "
            f"record at least {MIN_SECONDS:g} s"
        )
    if loud <= _NOISY * quiet:
        raise SampleError(
            f"{name}: has too much noise or music behind the voice; "
            "record in a quieter place, or closer to the microphone"
        )
    return speech


def _spectra(speech: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of power, with shape (frames, frequencies)."""
    frames = speech.reshape(-1, _FRAME) * np.hanning(_FRAME).astype(np.float32)
    return np.asarray(np.square(np.abs(np.fft.rfft(frames))), np.float32)


def _pitched(spectra: NDArray[np.float32]) -> float:
    """The share of frames that repeat themselves in the telephone band, at a voice's period."""
    hertz = np.fft.rfftfreq(_FRAME, 1 / RATE)
    correlation = np.fft.irfft(spectra * ((TELEPHONE[0] <= hertz) & (hertz < TELEPHONE[1])))
    return float((correlation[:, _PERIODS].max(axis=1) > correlation[:, 0] / 2).mean())
