"""Reading a recording as one channel at the rate that a model wants."""

import os
import shlex
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .._common.extras import require
from .._sources.files import read_failure
from .._sources.media import AUDIO_TO_CONVERT, READABLE_AUDIO
from .._text import printable
from ..errors import LimitError, SampleError, SourceError

MAX_MINUTES = 10
MAX_RATE = 384_000
MAX_CHANNELS = 8
MIN_SECONDS = 1.0

#: A level of -80 dB: above the dither of 16 bits, and far below any usable speech.
_SILENCE = 1e-4
_BLOCK = 1 << 16
#: libsndfile's length for a stream whose header gives none.
_UNKNOWN_LENGTH = 2**63 - 1


def read_audio(path: str, rate: int) -> NDArray[np.float32]:
    """One channel of `rate` samples a second, with full scale at 1."""
    name = printable(path)
    soundfile = require("soundfile", "voice")
    try:
        with Path(path).open("rb", buffering=0) as file:
            _refuse_other_formats(file, path)
            channels = _decode(file, name, rate)
    except OSError as cause:
        raise read_failure(path, cause) from cause
    except soundfile.LibsndfileError as cause:
        raise SourceError(
            f"{name}: is a damaged recording, or in a codec that is not read; "
            f"copy it again, or {_convert(path)}"
        ) from cause
    if len(channels) < MIN_SECONDS * rate:
        raise SampleError(
            f"{name}: lasts {len(channels) * 100 // rate / 100:g} s, which is too short; "
            f"record at least {MIN_SECONDS:g} s of speech"
        )
    samples = _mix(channels)
    # Programs often write the values of 16-bit samples into a file of floats.
    if (peak := np.abs(samples).max()) > 16:
        samples /= 2**15 if peak < 2**16 else 2**31
    if samples.std() < _SILENCE:
        raise SampleError(f"{name}: is silent; check the microphone and record again")
    return samples


def _refuse_other_formats(file: BinaryIO, path: str) -> None:
    name = printable(path)
    head = file.read(16)
    file.seek(0)
    if READABLE_AUDIO.match(head):
        return
    for kind, signature in AUDIO_TO_CONVERT.items():
        if signature.match(head):
            raise SourceError(f"{name}: is {kind}, which is not read; {_convert(path)}")
    problem = "is not a WAV, FLAC, Ogg, MP3 or AIFF recording" if head else "is empty"
    raise SourceError(f"{name}: {problem}")


def _convert(path: str) -> str:
    source = Path(path).absolute()
    target = source.with_suffix(".wav" if source.suffix.lower() == ".flac" else ".flac")
    return f"convert it with: {printable(shlex.join(['ffmpeg', '-i', str(source), str(target)]))}"


def _decode(file: BinaryIO, name: str, rate: int) -> NDArray[np.float32]:
    """The samples, with shape (time, channels). Only a block is ever held at the file's rate."""
    soundfile: Any = require("soundfile", "voice")

    class Stream(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            # soundfile seeks after every read, which clicks in MP3 and fails in streamed FLAC.
            return False

    # Given a name, soundfile would go by its suffix.
    with Stream(os.dup(file.fileno())) as sound:
        if sound.samplerate > MAX_RATE or sound.channels > MAX_CHANNELS:
            raise LimitError(
                f"{name}: has {sound.channels}-channel sound at {sound.samplerate:,} Hz; "
                f"the limits are {MAX_CHANNELS} channels and {MAX_RATE:,} Hz"
            )
        most = MAX_MINUTES * 60 * sound.samplerate
        too_long = LimitError(
            f"{name}: is longer than the limit of {MAX_MINUTES} minutes; "
            "cut out a part with one speaker"
        )
        if most < sound.frames < _UNKNOWN_LENGTH:
            raise too_long
        resampler = require("soxr", "voice").ResampleStream(sound.samplerate, rate, sound.channels)
        blocks, length, ended = [], 0, False
        while not ended:
            block = sound.read(_BLOCK, dtype="float32", always_2d=True)
            ended = len(block) == 0
            length += len(block)
            if length > most:
                raise too_long
            if not (np.abs(block) <= 2**31).all():
                raise SampleError(
                    f"{name}: has samples that are NaN, infinite or far beyond full scale; "
                    "export it again"
                )
            if sound.samplerate != rate:
                block = resampler.resample_chunk(block, last=ended)
            blocks.append(block)
    return np.concatenate(blocks)


def _mix(channels: NDArray[np.float32]) -> NDArray[np.float32]:
    """The mean of the live channels, with any that is out of phase turned over."""
    if channels.shape[1] == 1:
        return channels[:, 0]
    covariance = np.cov(channels, rowvar=False, dtype=np.float32)
    level = np.sqrt(np.diag(covariance))
    live = np.flatnonzero(level >= level.max() / 10)
    opposed = covariance[live[0], live] < -0.5 * level[live[0]] * level[live]
    weights = np.zeros(channels.shape[1], np.float32)
    weights[live] = np.where(opposed, -1, 1) / len(live)
    return channels @ weights
