"""Refusing a face that shows too little to tell it from others.

A network gives all such faces much the same vector, so strangers would match. The measures are
taken on the aligned face, and so depend neither on the model nor on the rest of the photo.
`scripts/poor_samples.py` measures what the limits refuse, and what they let through.
"""

import numpy as np
from numpy.typing import NDArray

from .._text import printable
from ..errors import SampleError
from .faces import Pixels, arcface_crop

# In the photo's pixels.
_LEAST_EYE_DISTANCE = 18
# The deviation of the grey levels. A limit on their mean would refuse dark skin.
_LEAST_CONTRAST = 8
# The share of pixels that equal their neighbours, as clipping and heavy compression leave them.
_MOST_FLAT = 0.15
# In decibels: the power of the grain over the features', and of the features over the shading's.
_MOST_NOISE = -5
_LEAST_SHARPNESS = -20
# These grey levels only choose the words of a refusal.
_DARK, _BRIGHT = 70, 190

# From the brows to the mouth, in a crop of 112 x 112 pixels.
_SIDE = 64
_INNER = np.s_[36 : 36 + _SIDE, 24 : 24 + _SIDE]
_TAPER = np.sin(np.pi * np.arange(1, _SIDE + 1) / (_SIDE + 1))
_WINDOW = np.outer(_TAPER, _TAPER)
# Each entry of the spectrum, in cycles across the square, as x + iy.
_CYCLES = np.fft.fftfreq(_SIDE, 1 / _SIDE) + 1j * np.fft.fftfreq(_SIDE, 1 / _SIDE)[:, None]
_SHADING, _FEATURES, _GRAIN = (
    (low <= abs(_CYCLES)) & (abs(_CYCLES) < high) for low, high in ((2, 6), (6, 12), (22, _SIDE))
)
# Motion blurs along one direction only, so the worst of four counts.
_DIRECTIONS = np.cos(np.angle(_CYCLES) - np.pi / 4 * np.arange(4)[:, None, None]) ** 8


def check_quality(path: str, photo: Pixels, landmarks: NDArray[np.float64]) -> None:
    """`landmarks` are the eyes' centres from left to right, then the nose's base."""
    if fault := _fault(photo, landmarks):
        raise SampleError(f"{printable(path)}: the face is {fault}")


def _fault(photo: Pixels, landmarks: NDArray[np.float64]) -> str | None:
    if np.linalg.norm(landmarks[1] - landmarks[0]) < _LEAST_EYE_DISTANCE:
        return "too small; move closer to the camera, or use a larger photo"
    grey = arcface_crop(photo, landmarks, 112, 112)[_INNER] @ (0.299, 0.587, 0.114)
    steps = np.maximum(abs(grey[1:, 1:] - grey[:-1, 1:]), abs(grey[1:, 1:] - grey[1:, :-1]))
    faint, flat = grey.std() < _LEAST_CONTRAST, (steps < 0.5).mean() > _MOST_FLAT
    if (faint or flat) and grey.mean() < _DARK:
        return "too dark; add light, and face towards it"
    if faint or (flat and grey.mean() > _BRIGHT):
        return "too washed out; avoid glare, haze and strong light"
    power = abs(np.fft.fft2((grey - np.average(grey, weights=_WINDOW)) * _WINDOW)) ** 2
    weakest = (power * _DIRECTIONS)[:, _FEATURES].sum(axis=1).min()
    if weakest < 10 ** (_LEAST_SHARPNESS / 10) * power[_SHADING].sum():
        return "too blurred; hold the camera still, and focus on the face"
    if power[_GRAIN].sum() > 10 ** (_MOST_NOISE / 10) * power[_FEATURES].sum():
        return "too grainy; take the photo in more light"
    if flat:
        return "too heavily compressed or smoothed; use the original photo"
    return None
