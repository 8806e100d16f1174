"""Eigenfaces (Turk and Pentland, 1991): a grey portrait's coordinates in a learnt basis.

A basis file is one float32 array in NumPy's format: the mean face, then the eigenfaces. Nothing
looks for a face, so the portraits must be framed and lit alike.
"""

import io
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._text import counted, printable
from ..errors import Error, LimitError, ModelError, SampleError, StorageError, UsageError
from .images import read_image, resized
from .kept import HASH_DIGITS, Kept, hash_of, read_file
from .model import Model, Options

SUFFIX = ".eigenfaces"
HEIGHT, WIDTH = 112, 92
MAX_PHOTOS = 5_000
# As a share of the mean face's. Distances shrink with contrast, until all strangers match.
_LEAST_CONTRAST = 0.7

_NAME = re.compile(rf"eigenfaces:([0-9a-f]{{{HASH_DIGITS}}}),dim=([1-9][0-9]{{0,3}})")


def fit(
    paths: Sequence[str],
    out: str,
    components: int = 40,
    on_error: Callable[[Error], None] | None = None,
) -> Model:
    """Learns a basis from portraits and writes it to `out`, which must not exist."""
    if not out.lower().endswith(SUFFIX):
        raise UsageError(f"{printable(out)}: the name of a basis must end in {SUFFIX}")
    if components < 1:
        raise UsageError(f"a basis needs at least 1 component, not {components}")
    if len(paths) > MAX_PHOTOS:
        raise LimitError(f"a basis is learnt from at most {MAX_PHOTOS:,} photos; choose a sample")
    portraits = []
    for path in paths:
        try:
            portraits.append(_portrait(path))
        except Error as error:
            if on_error is None or isinstance(error, ModelError):
                raise
            on_error(error)
    basis = _principal_components(portraits, components)
    try:
        # A gallery is useless without its basis, so an earlier one is never replaced.
        with Path(out).open("xb") as file:
            np.save(file, basis.reshape(-1, HEIGHT, WIDTH))
    except OSError as cause:
        raise StorageError(f"{printable(out)}: cannot be created: {cause.strerror}") from cause
    return model_of(out, None)


def model_of(name: str, weights: str | None) -> Model:
    """`name` is a basis file, the name that a gallery recorded, or "eigenfaces" with `weights`."""
    if recorded := _NAME.fullmatch(name):
        return _model(Kept(recorded[1], SUFFIX), int(recorded[2]))
    path = weights if name.lower() == "eigenfaces" else name
    if path is None:
        raise ModelError(
            "eigenfaces needs a basis: learn one with `veilmatch fit-eigenfaces PHOTOS --out "
            f"faces{SUFFIX}`, and give that file as the model"
        )
    contents = read_file(path)
    dim = len(_parse(contents, path)) - 1
    kept = Kept(hash_of(contents), SUFFIX, seen_at=path)
    kept.keep(contents)
    return _model(kept, dim)


class _Projector:
    def __init__(self, kept: Kept, options: Options) -> None:
        basis = _parse(kept.contents(options.weights), kept.hash + SUFFIX)
        self._mean, self._eigenfaces = basis[0], basis[1:] / math.sqrt(HEIGHT * WIDTH)

    def extract(self, path: str, *, enrolling: bool) -> NDArray[np.float32]:
        portrait = _portrait(path)
        if portrait.std() < _LEAST_CONTRAST * self._mean.std():
            raise SampleError(
                f"{printable(path)}: is too dark or washed out; light it like the portraits "
                "that the basis was learnt from"
            )
        coordinates: NDArray[np.float32] = self._eigenfaces @ (portrait - self._mean)
        return coordinates[np.newaxis]


def _model(kept: Kept, dim: int) -> Model:
    name = f"eigenfaces:{kept.hash},dim={dim}"
    # Pixels run from 0 to 1, and coordinates are scaled so that black to white is a distance of 1.
    return Model(name, dim, "euclidean", None, "image", partial(_Projector, kept), max_norm=1)


def _portrait(path: str) -> NDArray[np.float32]:
    pixels = resized(read_image(path, grey=True, longest=4 * HEIGHT), WIDTH, HEIGHT)
    return (pixels.ravel() / 255).astype(np.float32)


def _principal_components(portraits: list[NDArray[np.float32]], count: int) -> NDArray[np.float32]:
    """The mean, then unit eigenfaces, by way of the small matrix of products between portraits."""
    if len(portraits) > count:
        faces = np.array(portraits, dtype=np.float64)
        mean = faces.mean(axis=0)
        faces -= mean
        variances, mixtures = np.linalg.eigh(faces @ faces.T)
        # Copies of one photo add no direction, only rounding.
        if variances[-count] > 1e-6:
            eigenfaces = (mixtures[:, -count:] / np.sqrt(variances[-count:])).T @ faces
            return np.vstack([mean, eigenfaces[::-1]]).astype(np.float32)
    raise UsageError(
        f"a basis of {counted(count, 'component')} needs at least {count + 1:,} different photos; "
        f"give more than these {len(portraits):,}, or ask for fewer components"
    )


def _parse(contents: bytes, path: str) -> NDArray[np.float32]:
    refusal = ModelError(
        f"{printable(path)}: is not a basis of eigenfaces, or is damaged; "
        "learn one with `veilmatch fit-eigenfaces`"
    )
    try:
        basis = np.lib.format.read_array(io.BytesIO(contents))
    # NumPy's parser of headers raises errors of many kinds.
    except Exception as cause:
        raise refusal from cause
    if basis.dtype != np.float32 or basis.shape[1:] != (HEIGHT, WIDTH) or len(basis) < 2:
        raise refusal
    if not np.isfinite(basis).all():
        raise refusal
    return basis.reshape(len(basis), -1)
