"""The bandwidth of speech, judged from its spectrum, since resampling hides it from the header.

A speaker network hears a missing band as part of the voice, so strangers on telephone lines sound
alike, and nobody sounds as they do through a microphone.
"""

import numpy as np
from numpy.typing import NDArray

RATE = 16_000
#: In hertz.
TELEPHONE = 300, 3400
_BASS, _TREBLE = (60, 250), (5000, 8000)

#: In decibels beside the telephone band. A gentle filter leaves as much treble as a dull voice has,
#: but takes the bass too.
_LEAST_TREBLE, _LEAST_TREBLE_AND_BASS = -52, -55
#: Wideband speech scores about 0, and speech that was resampled from 8 kHz by interpolation 1.
_MOST_MIRRORED = 0.3
_TAPS = 257


def power_in(spectra: NDArray[np.float32], band: tuple[int, int]) -> NDArray[np.float32]:
    """For each frame of power spectra, which have shape (frames, frequencies)."""
    hertz = np.linspace(0, RATE / 2, spectra.shape[1])
    return np.asarray(spectra[:, (band[0] <= hertz) & (hertz < band[1])].sum(axis=1))


def is_narrow(spectra: NDArray[np.float32]) -> bool:
    """Whether the speech with these power spectra has been through a telephone or 8 kHz."""
    levels = np.array([power_in(spectra, band).mean() for band in (_BASS, _TREBLE, TELEPHONE)])
    bass, treble = 10 * np.log10(levels[:2] / levels[2])
    # A crude resampler fills the treble with a mirror image of what lies below 4 kHz.
    detail = np.diff(np.log(spectra + 1e-12), 2)
    mirrored = (detail * detail[:, ::-1]).sum() / np.square(detail).sum()
    return bool(
        treble < _LEAST_TREBLE
        or treble + bass < _LEAST_TREBLE_AND_BASS
        or mirrored > _MOST_MIRRORED
    )


def telephone_band(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """The samples through a windowed sinc filter."""
    taps = np.arange(_TAPS) - _TAPS // 2
    low, high = (2 * edge / RATE * np.sinc(2 * edge / RATE * taps) for edge in TELEPHONE)
    return np.convolve(samples, ((high - low) * np.hamming(_TAPS)).astype(np.float32), "same")
