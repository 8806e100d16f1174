"""Finding the one face in a photo, at any size, with any detector."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._text import printable
from ..errors import SampleError
from .images import read_image, resized

Pixels: TypeAlias = NDArray[np.uint8]
#: Points (x, y): the top left and bottom right corners of a box, then any landmarks.
Face: TypeAlias = NDArray[np.float64]
Detector: TypeAlias = Callable[[Pixels], list[Face]]

# Detectors miss a face that touches the edges, so one view is small and has a border.
_PORTRAIT_SIDE = 224
_PORTRAIT_BORDER = 30


@dataclass(frozen=True)
class _View:
    photo: Pixels
    #: The longer side of what the detector is shown, without the border.
    side: int
    border: int = 0

    def faces(self, detect: Detector) -> list[Face]:
        """In the photo's own coordinates."""
        size = np.array(self.photo.shape[1::-1])
        width, height = (max(1, round(side * self.side / size.max())) for side in size)
        shown = self.photo if self.side == size.max() else resized(self.photo, width, height)
        if self.border:
            shown = np.pad(shown, ((self.border,) * 2, (self.border,) * 2, (0, 0)), "edge")
        scale = size / (width, height)
        return [(face - self.border + 0.5) * scale - 0.5 for face in detect(shown)]


def find_face(path: str, detect: Detector, *, side: int, largest: bool) -> tuple[Pixels, Face]:
    """The photo, perhaps reduced, and the face in it. The search starts at `side` pixels."""
    for view in _views(path, side):
        faces = view.faces(detect)
        if len(faces) > 1 and not largest:
            raise SampleError(
                f"{printable(path)}: shows {len(faces)} faces; crop it to one, or take the "
                "largest with --largest-face (largest_face=True in Python)"
            )
        if faces:
            return view.photo, max(faces, key=lambda face: float(np.prod(face[1] - face[0])))
    raise SampleError(f"{printable(path)}: no face was found; use an upright photo from the front")


def _views(path: str, side: int) -> Iterator[_View]:
    """The cheap and likely ones first: the cost of a view grows with its area."""
    # The face is cut from more pixels than it takes to find it.
    photo = read_image(path, longest=2 * side)
    # Enlarging it more than twice finds nothing that could be recognised.
    finest = 2 * max(photo.shape[:2])
    if finest > _PORTRAIT_SIDE:
        yield _View(photo, min(finest, side))
    yield _View(photo, _PORTRAIT_SIDE, _PORTRAIT_BORDER)
    if finest == 4 * side:
        photo = read_image(path, longest=4 * side)
    for coarser in (side, 2 * side):
        if finest > coarser:
            yield _View(photo, min(finest, 2 * coarser))
