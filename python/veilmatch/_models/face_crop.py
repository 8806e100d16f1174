"""Cutting a face out of a photo as ArcFace does, by its eyes and the base of its nose."""

import numpy as np
from numpy.typing import NDArray

from .._extras import require
from .faces import Pixels

# The eyes of ArcFace's template for 112 x 112 pixels. Its nose is the tip, and dlib marks the
# base, which dlib's own mean face puts 0.77 of the eyes' distance below them.
TEMPLATE = np.array([(38.2946, 51.6963), (73.5318, 51.5014), (56.0, 78.8)])


def arcface_crop(photo: Pixels, landmarks: NDArray[np.float64], width: int, height: int) -> Pixels:
    """Turns, scales and moves the photo to bring the landmarks nearest to the template's."""
    pillow = require("PIL.Image", "face")
    # Pillow counts from a pixel's corner and the landmarks from its centre. As complex numbers,
    # the map from the crop back to the photo is a straight line.
    template = (TEMPLATE + 0.5 - 56) * height / 112 + (width / 2, height / 2)
    slope, offset = np.polyfit((landmarks + 0.5) @ (1, 1j), template @ (1, 1j), 1)
    turn, shift = 1 / slope, -offset / slope
    image = pillow.fromarray(photo)
    # Sampling a large face at only a few points would alias.
    if (factor := int(abs(turn))) > 1:
        image, turn, shift = image.reduce(factor), turn / factor, shift / factor
    matrix = (turn.real, -turn.imag, shift.real, turn.imag, turn.real, shift.imag)
    affine, bilinear = pillow.Transform.AFFINE, pillow.Resampling.BILINEAR
    return np.array(image.transform((width, height), affine, matrix, bilinear))
