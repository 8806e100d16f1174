"""FingerCode: how strongly a print's ridges run in 8 directions, in 80 sectors round its core."""

import numpy as np
from numpy.typing import NDArray

from .._text import printable
from ..errors import SampleError
from .fingercode_ridges import CELL, DIRECTIONS, Ridges, find_cores, find_ridges
from .model import Model, Options

_BANDS, _SECTORS = 5, 16


class _FingerCode:
    def __init__(self, options: Options) -> None:
        pass

    def extract(self, path: str, *, enrolling: bool) -> NDArray[np.float32]:
        from .images import read_image

        image = read_image(path, grey=True)
        if min(image.shape) < 96 or image.std() < 2:
            raise SampleError(f"{printable(path)}: shows no fingerprint")
        ridges = find_ridges(image)
        core = find_cores(ridges)[0]
        turns = (0, -1, 1, -2, 2) if enrolling else (0,)
        return np.array([_template(ridges, core, turn) for turn in turns], np.float32)


def _template(ridges: Ridges, core: tuple[float, float], turn: int) -> NDArray[np.float64]:
    y, x = np.indices(ridges.clarity.shape)
    offset = ((x - core[1]) + 1j * (y - core[0])).ravel() * CELL
    band = np.abs(offset) // 20 - 1
    sector = (np.angle(offset) - turn * np.pi / DIRECTIONS) // (2 * np.pi / _SECTORS) % _SECTORS
    cells = np.where(band >= 0, band * _SECTORS + sector, -1) == np.arange(80)[:, None]
    responses = np.roll(ridges.responses, -turn, axis=0)[::2].reshape(8, -1)
    features = (cells * ridges.clarity.ravel()) @ responses.T
    features -= features.mean(axis=1, keepdims=True)
    features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-6
    template: NDArray[np.float64] = features.ravel() / np.linalg.norm(features)
    return template


MODEL = Model("fingercode", _BANDS * _SECTORS * 8, "cosine", None, "image", _FingerCode)
