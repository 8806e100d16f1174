"""Where a fingerprint's ridges are, which way they run, and where they turn most sharply."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Map: TypeAlias = NDArray[Any]

#: Every map has one value for each square of this many pixels.
CELL = 4
#: Twice the template's eight, so that it can be turned by half a sector.
DIRECTIONS = 16
# In pixels: from ridge to ridge at 500 to 570 dpi, and the width of the filters' envelope.
_PERIOD = 9.0
_ENVELOPE = 4.0
_MARGIN = 16
# In grey levels.
_FAINTEST = 0.5
# In cells.
_CORE_SCALES = (4.0, 8.0)
_FLOW_BLUR = 2.0


@dataclass(frozen=True)
class Ridges:
    #: The size of each Gabor filter's response, with shape (DIRECTIONS, rows, columns). It is
    #: relative to all responses nearby, so that a light touch reads like a heavy one.
    responses: Map
    #: From 0 outside the print to 1 inside.
    inside: Map
    #: The ridges' normal as a complex number of twice its angle, so that opposites agree. Its
    #: size, up to 1, is how well the ridges nearby agree.
    flow: Map
    #: The share of the image's fine detail that lies in the strongest filter.
    purity: Map


def find_ridges(image: NDArray[np.uint8]) -> Ridges:
    rows, columns = (size // CELL for size in image.shape)
    pixels = image[: rows * CELL, : columns * CELL].astype(np.float32)
    detail = pixels - _blurred(pixels, _PERIOD)
    responses = _gabor_bank(detail)
    energy = _blurred(responses**2, _FLOW_BLUR)
    total = energy.sum(axis=0) + 1e-6
    flow = np.tensordot(np.exp(2j * np.pi * np.arange(DIRECTIONS) / DIRECTIONS), energy, 1) / total
    variance = (detail**2).reshape(rows, CELL, columns, CELL).mean(axis=(1, 3))
    purity = 2 * energy.max(axis=0) / (_blurred(variance, _FLOW_BLUR) + 1)

    strength = np.sqrt(total)
    lit = strength > max(0.25 * np.quantile(strength, 0.97), _FAINTEST)
    # Drawn in from the edge of the print, whose outline looks like a ridge.
    inside = np.clip(4 * _blurred(lit.astype(np.float32), 2.5) - 2.5, 0, 1)
    contrast = np.linalg.norm(_blurred(responses, _FLOW_BLUR), axis=0) + 1e-3
    return Ridges(responses / contrast, inside, flow, purity)


def find_core(ridges: Ridges) -> tuple[int, int]:
    """The row and column that look most like the top of a loop; in an arch, its sharpest bend."""
    flow = ridges.flow / (np.abs(ridges.flow) + 0.1) * ridges.inside
    fits = np.array([_loop_fit(flow, scale) for scale in _CORE_SCALES])
    # The size allows for a turned finger, and the real part picks the upper end of a whorl.
    fitness = (np.abs(fits) + fits.real).mean(axis=0) / 2
    return divmod(int(fitness.argmax()), int(flow.shape[1]))


def _loop_fit(flow: Map, scale: float) -> Map:
    """How well the flow turns half a circle round each cell: 1 for a loop that opens downwards."""
    reach = round(3 * scale)
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    loop = (y - 1j * x) / (np.hypot(x, y) + 1) * np.exp(-(x * x + y * y) / (2 * scale**2))
    shape = (flow.shape[0] + 2 * reach, flow.shape[1] + 2 * reach)
    spectrum = np.fft.fft2(flow, shape) * np.fft.fft2(-loop.conj() / np.abs(loop).sum(), shape)
    return np.asarray(np.fft.ifft2(spectrum)[reach:-reach, reach:-reach])


def _blurred(maps: Map, sigma: float) -> Map:
    """A Gaussian blur of the last two axes, which averages only what lies within them."""

    def weights(size: int) -> Map:
        at = np.arange(size, dtype=np.float32)
        # The floor keeps out subnormal numbers, which are very slow to multiply.
        bell: Map = np.exp(np.maximum(-0.5 * ((at[:, None] - at) / sigma) ** 2, -30))
        return np.asarray(bell / bell.sum(axis=1, keepdims=True))

    return np.asarray(weights(maps.shape[-2]) @ maps @ weights(maps.shape[-1]).T)


def _gabor_bank(detail: Map) -> Map:
    """A filter passes only a small patch of the spectrum, whose inverse has one value a cell."""
    padded = np.pad(detail, _MARGIN)
    spectrum = np.fft.fft2(padded)
    height, width = padded.shape
    patch_rows = np.fft.fftfreq(height // CELL, CELL / height).round().astype(int)[:, None]
    patch_columns = np.fft.fftfreq(width // CELL, CELL / width).round().astype(int)
    edge = _MARGIN // CELL
    responses = []
    for angle in np.pi * np.arange(DIRECTIONS) / DIRECTIONS:
        v, u = np.sin(angle) / _PERIOD, np.cos(angle) / _PERIOD
        rows, columns = patch_rows + round(v * height), patch_columns + round(u * width)
        away = (rows / height - v) ** 2 + (columns / width - u) ** 2
        patch = spectrum[rows, columns] * np.exp(-2 * (np.pi * _ENVELOPE) ** 2 * away)
        responses.append(np.abs(np.fft.ifft2(patch))[edge:-edge, edge:-edge] / CELL**2)
    return np.array(responses, np.float32)
