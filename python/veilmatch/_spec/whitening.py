"""The matrix that turns a Mahalanobis distance into a Euclidean one."""

import os

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._common.arguments import PathName, path_name
from .._sources.arrays import open_array
from .._sources.formats import open_source
from .._sources.source import core_rows, good
from ..errors import LimitError, SourceError, SpecError

# Loose enough for a matrix that was inverted in single precision.
_ASYMMETRY_TOLERANCE = 1e-4


def whitening(
    dim: int,
    covariance: ArrayLike | PathName | None,
    inverse_covariance: ArrayLike | PathName | None,
) -> NDArray[np.float64]:
    """W such that the Mahalanobis distance between x and y is |W (x - y)|."""
    if (covariance is None) == (inverse_covariance is None):
        raise SpecError("mahalanobis needs exactly one of covariance and inverse_covariance")
    # The core checks these too, but only after a matrix of that size has been loaded.
    if dim < 1:
        raise SpecError("dim must be at least 1")
    if dim > _core.MAX_MAHALANOBIS_DIM:
        raise LimitError(f"dim is at most {_core.MAX_MAHALANOBIS_DIM} under mahalanobis")
    if covariance is not None:
        # C = L L' gives d' C^-1 d = |L^-1 d|^2.
        return np.ascontiguousarray(np.linalg.inv(_factor(covariance, "covariance", dim)), float)
    # C^-1 = L L' gives d' C^-1 d = |L' d|^2.
    return np.ascontiguousarray(_factor(inverse_covariance, "inverse_covariance", dim).T)


def _factor(value: object, name: str, dim: int) -> NDArray[np.float64]:
    """The lower Cholesky factor of a matrix from the user."""
    matrix = _load(value, name, dim)
    if not np.isfinite(matrix).all():
        raise SpecError(f"{name} holds NaN or infinity")
    not_definite = SpecError(
        f"{name} is not positive definite; estimate it from more samples than dimensions, "
        "or add a small value to its diagonal"
    )
    if (matrix.diagonal() <= 0).any():
        raise not_definite

    # Halving first keeps huge entries from overflowing. Each entry is judged on the scale of its
    # own two features, whose units may differ from the others' by orders of magnitude.
    half, scales = matrix / 2, np.sqrt(matrix.diagonal())
    if (np.abs(half - half.T) > np.outer(_ASYMMETRY_TOLERANCE / 2 * scales, scales)).any():
        raise SpecError(f"{name} is not symmetric")
    try:
        factor = np.linalg.cholesky(half + half.T).astype(np.float64)
    except np.linalg.LinAlgError:
        raise not_definite from None
    # Rounding lets some singular matrices through, with a pivot that is only noise.
    if not (factor.diagonal() > scales * np.sqrt(8 * dim * np.finfo(float).eps)).all():
        raise not_definite
    return factor


def _load(value: object, name: str, dim: int) -> NDArray[np.float64]:
    if isinstance(value, str | os.PathLike):
        source = open_source(path_name(value, SourceError), dim)
    else:
        source = open_array(value, name, dim, SpecError)
    count, width = source.exact_count(), source.width or 0
    if (count, width) != (dim, dim):
        raise SpecError(f"{name} must be {dim} by {dim} to match dim, not {count} by {width}")
    return np.concatenate([core_rows(good(record).rows) for record in source.read()], dtype=float)
