"""Finding the one face in a photo, at any size and any way up, and cutting it out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._common.extras import require
from .._text import printable
from ..errors import SampleError
from .images import read_image, resized

Pixels: TypeAlias = NDArray[np.uint8]
#: Points (x, y): the top left and bottom right corners of a box, then any landmarks.
Face: TypeAlias = NDArray[np.float64]

# Detectors miss a face that touches the edges, so one view is small and has a border.
_PORTRAIT_SIDE = 224
_PORTRAIT_BORDER = 30
# As stored first, so that it wins a tie.
_QUARTERS = (0, 2, 1, 3)

# The eyes of ArcFace's template for 112 x 112 pixels. Its nose is the tip, and dlib marks the
# base, which dlib's own mean face puts 0.77 of the eyes' distance below them.
TEMPLATE = np.array([(38.2946, 51.6963), (73.5318, 51.5014), (56.0, 78.8)])


@dataclass(frozen=True)
class Detector:
    """Detectors also see faces in a photo that lies the wrong way, but give them lower scores."""

    #: Each face, after its score.
    detect: Callable[[Pixels], list[tuple[float, Face]]]
    #: The longer side at which a search starts.
    side: int
    #: Above the scores that it gives to a face on its side, and to one upside down.
    not_sideways: float
    not_inverted: float


@dataclass(frozen=True)
class _Sighting:
    """The faces in a photo, once that is turned anticlockwise by some quarters."""

    quarters: int
    score: float
    photo: Pixels
    faces: list[Face]


@dataclass(frozen=True)
class _View:
    photo: Pixels
    #: The longer side of what the detector is shown, without the border.
    side: int
    border: int = 0

    def look(self, detector: Detector, quarters: int) -> _Sighting | None:
        size = np.array(self.photo.shape[1::-1])
        width, height = (max(1, round(side * self.side / size.max())) for side in size)
        shown = self.photo if self.side == size.max() else resized(self.photo, width, height)
        if self.border:
            shown = np.pad(shown, ((self.border,) * 2, (self.border,) * 2, (0, 0)), "edge")
        if not (found := detector.detect(_turned(shown, quarters))):
            return None
        scale = np.roll(size / (width, height), quarters)
        faces = [(face - self.border + 0.5) * scale - 0.5 for _, face in found]
        score = max(score for score, _ in found)
        return _Sighting(quarters, score, _turned(self.photo, quarters), faces)


def find_face(path: str, detector: Detector, *, largest: bool) -> tuple[Pixels, Face]:
    """The photo, upright and perhaps reduced, and the face in it."""
    if (seen := _search(path, detector)) is None:
        raise SampleError(
            f"{printable(path)}: no face was found; use a close, sharp and well-lit photo from "
            "the front"
        )
    if len(seen.faces) > 1 and not largest:
        raise SampleError(
            f"{printable(path)}: shows {len(seen.faces)} faces; crop it to one, or take the "
            "largest with --largest-face (largest_face=True in Python)"
        )
    return seen.photo, max(seen.faces, key=lambda face: float(np.prod(face[1] - face[0])))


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


def _search(path: str, detector: Detector) -> _Sighting | None:
    """The way up with the best score. A clear, upright face takes only one look."""
    seen: dict[int, _Sighting] = {}
    best: _Sighting | None = None
    for views in _views(path, detector.side):
        for quarters in _QUARTERS:
            if quarters in seen or (best and _rules_out(best, quarters, detector)):
                continue
            if found := next(filter(None, (view.look(detector, quarters) for view in views)), None):
                seen[quarters] = found
                best = max(seen.values(), key=lambda sighting: sighting.score)
        # Most photos are upright, so it takes more than a doubtful face to turn one.
        if best and (best.quarters == 0 or best.score >= detector.not_sideways):
            return best
    return None


def _turned(pixels: Pixels, quarters: int) -> Pixels:
    return np.rot90(pixels, quarters).copy() if quarters else pixels


def _rules_out(seen: _Sighting, quarters: int, detector: Detector) -> bool:
    across = (quarters - seen.quarters) % 2
    return seen.score >= (detector.not_sideways if across else detector.not_inverted)


def _views(path: str, side: int) -> Iterator[list[_View]]:
    """The cheap and likely ones first, and together: the cost of a view grows with its area."""
    # The face is cut from more pixels than it takes to find it.
    photo = read_image(path, longest=2 * side)
    # Enlarging it more than twice finds nothing that could be recognised.
    finest = 2 * max(photo.shape[:2])
    portrait = _View(photo, _PORTRAIT_SIDE, _PORTRAIT_BORDER)
    yield [_View(photo, min(finest, side)), portrait] if finest > _PORTRAIT_SIDE else [portrait]
    if finest == 4 * side:
        photo = read_image(path, longest=4 * side)
    for coarser in (side, 2 * side):
        if finest > coarser:
            yield [_View(photo, min(finest, 2 * coarser))]
