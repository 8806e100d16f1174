"""FingerCode: how strongly a print's ridges run in 8 directions, in 80 sectors round its core.

After Jain, Prabhakar, Hong and Pankanti, "FingerCode: a filterbank for fingerprint representation
and matching" (1999).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._common.extras import require
from .._text import printable
from ..errors import SampleError
from .fingercode_ridges import CELL, DIRECTIONS, Map, find_core, find_ridges
from .images import read_image
from .model import Model, Options

_BANDS, _SECTORS, _FILTERS = 5, 16, 8
# In pixels: a band's width, and the radius of the middle of each.
_BAND = 20
_RADII = _BAND * (1.2 + np.arange(_BANDS))
_REACH = _RADII[-1] + _BAND
#: In steps of 11.25 degrees. The first is the probe's.
TURNS = (0, -1, 1, -2, 2, -3, 3)

_SHORTEST_SIDE, _LONGEST_SIDE = 96, 1600
# What the disc round the core must show to count as a fingerprint.
_LEAST_PURITY, _LEAST_AGREEMENT, _MOST_STRAIGHTNESS = 0.21, 0.25, 0.98
# Fingers differ least near the core, so strangers match on a smaller part of the disc.
_LEAST_COVER = 0.45


@dataclass(frozen=True)
class _Disc:
    """The cells within reach of the core, as flat lists."""

    #: From the core, in pixels, as x + iy.
    offsets: Map
    inside: Map
    responses: Map
    flow: Map
    purity: Map


class _FingerCode:
    def __init__(self, options: Options) -> None:
        require("PIL.Image", "face")

    def extract(self, path: str, *, enrolling: bool) -> NDArray[np.float32]:
        image = read_image(path, grey=True, longest=_LONGEST_SIDE + 1)
        if min(image.shape) < _SHORTEST_SIDE or max(image.shape) > _LONGEST_SIDE:
            raise SampleError(
                f"{printable(path)}: a fingerprint's sides must be from {_SHORTEST_SIDE} to "
                f"{_LONGEST_SIDE:,} pixels; give a scan of one finger at about 500 dpi"
            )
        disc = _disc(image)
        if fault := _fault(disc):
            raise SampleError(
                f"{printable(path)}: shows no usable fingerprint: {fault}; "
                "give a scan of one finger at about 500 dpi"
            )
        turns = TURNS if enrolling else TURNS[:1]
        return np.array([_template(disc, turn) for turn in turns], np.float32)


def _disc(image: NDArray[np.uint8]) -> _Disc:
    ridges = find_ridges(image)
    row, column = find_core(ridges)
    y, x = np.indices(ridges.inside.shape)
    offsets = np.asarray(CELL * ((x - column) + 1j * (y - row)))
    near = np.abs(offsets) < _REACH
    maps = (offsets, ridges.inside, ridges.responses, ridges.flow, ridges.purity)
    return _Disc(*(each[..., near] for each in maps))


def _fault(disc: _Disc) -> str | None:
    area = disc.inside.sum()
    if area < _LEAST_COVER * np.pi * (_REACH / CELL) ** 2:
        return "it is blank, or too little of it has ridges (press the finger flat and centred)"
    weights = disc.inside / area
    agreement = weights @ np.abs(disc.flow)
    if weights @ disc.purity < _LEAST_PURITY or agreement < _LEAST_AGREEMENT:
        return "it has no clear ridges about 9 pixels apart"
    if abs(weights @ disc.flow) > _MOST_STRAIGHTNESS * agreement:
        return "its lines are straight, with no core"
    return None


def _template(disc: _Disc, turn: int) -> Map:
    """The grid and the filters turn together, which is the same as turning the finger."""
    # A cell is shared among its four nearest sectors, so a core that is a little off costs little.
    in_band = np.maximum(1 - np.abs(np.abs(disc.offsets) - _RADII[:, None]) / _BAND, 0)
    around = (np.angle(disc.offsets) - turn * np.pi / DIRECTIONS) * _SECTORS / (2 * np.pi)
    apart = (around - np.arange(_SECTORS)[:, None] + _SECTORS / 2) % _SECTORS - _SECTORS / 2
    in_sector = np.maximum(1 - np.abs(apart), 0)
    weights = (in_band[:, None] * in_sector * disc.inside).reshape(_BANDS * _SECTORS, -1)
    features = weights @ np.roll(disc.responses, -turn, axis=0)[:: DIRECTIONS // _FILTERS].T

    # What all fingers share is halved, so that what sets one apart counts for more.
    features = _standardised(features) - _common_pattern() / 2
    # Zero then means "nothing known", and a plain dot product skips what either print lacks.
    areas = np.repeat(2 * np.pi * _RADII * _BAND / _SECTORS / CELL**2, _SECTORS)
    features *= np.sqrt(np.minimum(weights.sum(axis=1) / areas, 1))[:, None]
    return np.asarray(features.ravel() / np.linalg.norm(features))


def _common_pattern() -> Map:
    """The features of ridges that arch over the core and run down its sides."""
    from_top = (2 * np.pi * np.arange(_SECTORS) / _SECTORS + 1.5 * np.pi) % (2 * np.pi) - np.pi
    normals = np.pi / 2 + np.clip(0.85 * from_top, -np.pi / 2, np.pi / 2)
    off = np.pi * np.arange(_FILTERS) / _FILTERS - normals[:, None]
    return np.tile(_standardised(np.exp(2 * np.cos(2 * off))), (_BANDS, 1))


def _standardised(sectors: Map) -> Map:
    centred = sectors - sectors.mean(axis=1, keepdims=True)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9))


MODEL = Model(
    name="fingercode",
    dim=_BANDS * _SECTORS * _FILTERS,
    metric="cosine",
    threshold=0.88,
    medium="image",
    load=_FingerCode,
    other_thresholds=(("euclidean", 0.49),),
    min_norm=0.99,
    max_norm=1.0,
    templates_per_sample=len(TURNS),
)
