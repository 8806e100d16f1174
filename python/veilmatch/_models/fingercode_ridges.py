"""Where a fingerprint's ridges are, which way they run, and where they turn most sharply."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Map: TypeAlias = NDArray[Any]

#: Every map has one value for each square of this many pixels.
CELL = 4
#: Pixels from ridge to ridge, at 500 to 570 dpi.
PERIOD = 10.0
#: Twice the template's eight, so that it can be turned by half a sector.
DIRECTIONS = 16
_MARGIN = 16


@dataclass(frozen=True)
class Ridges:
    #: The size of each Gabor filter's response, with shape (DIRECTIONS, rows, columns).
    responses: Map
    #: From 0 outside the print to 1 where its ridges are clear.
    clarity: Map
    #: The ridges' normal as a complex number of twice its angle, so that opposites agree.
    flow: Map


def find_ridges(image: NDArray[np.uint8]) -> Ridges:
    responses = _gabor_bank(image)
    doubled = np.exp(2j * np.pi * np.arange(DIRECTIONS) / DIRECTIONS)
    energy = responses**2
    flow = np.tensordot(doubled, blurred(energy, 1.5), 1)
    total = blurred(energy.sum(axis=0), 1.5) + 1e-6
    strength = np.sqrt(total)
    clarity = np.clip(strength / np.quantile(strength, 0.9) * 5 - 0.75, 0, 1)
    return Ridges(responses, clarity, flow / total)


def find_cores(ridges: Ridges) -> list[tuple[float, float]]:
    """The row and column, in cells, where the ridges look most like the top of a loop."""
    flow = ridges.flow / (np.abs(ridges.flow) + 0.1) * ridges.clarity
    y, x = np.ogrid[-20:21, -20:21]
    kernel = (x - 1j * y) / (np.hypot(x, y) + 1) * np.exp(-(x * x + y * y) / 50)
    shape = (flow.shape[0] + 40, flow.shape[1] + 40)
    fit = np.fft.ifft2(np.fft.fft2(flow, shape) * np.fft.fft2(-kernel, shape))[20:-20, 20:-20]
    row, column = np.unravel_index(np.argmax(fit.imag + np.abs(fit)), fit.shape)
    return [(float(row), float(column))]


def blurred(maps: Map, sigma: float) -> Map:
    """A Gaussian blur of the last two axes, in which nothing lies beyond the edge."""

    def weights(size: int) -> Map:
        at = np.arange(size, dtype=np.float32)
        bell: Map = np.exp(-0.5 * ((at[:, None] - at) / sigma) ** 2)
        return bell / bell.sum(axis=1, keepdims=True)

    return weights(maps.shape[-2]) @ maps @ weights(maps.shape[-1]).T


def _gabor_bank(image: NDArray[np.uint8]) -> Map:
    rows, columns = (size // CELL for size in image.shape)
    padded = np.pad(image[: rows * CELL, : columns * CELL].astype(np.float32), _MARGIN, "edge")
    spectrum = np.fft.fft2(padded - padded.mean())
    v, u = np.fft.fftfreq(padded.shape[0])[:, None], np.fft.fftfreq(padded.shape[1])
    responses = []
    for angle in np.pi * np.arange(DIRECTIONS) / DIRECTIONS:
        away = (u - np.cos(angle) / PERIOD) ** 2 + (v - np.sin(angle) / PERIOD) ** 2
        response = np.abs(np.fft.ifft2(spectrum * np.exp(-2 * (np.pi * 5) ** 2 * away)))
        inner = response[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
        responses.append(inner.reshape(rows, CELL, columns, CELL).mean(axis=(1, 3)))
    return np.array(responses, np.float32)
