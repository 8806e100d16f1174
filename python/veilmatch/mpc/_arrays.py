"""Integers from the user, as words of a ring."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._common.arguments import whole_number
from ..errors import UsageError

Integers: TypeAlias = NDArray[np.integer[Any]]
Words: TypeAlias = NDArray[np.unsignedinteger[Any]]


def ring(bits: object) -> int:
    """`bits`, if it is the size of a ring."""
    size = whole_number(bits, "bits", UsageError)
    if size not in (32, 64):
        raise UsageError(f"bits must be 32 or 64, not {size}")
    return size


def integers(values: ArrayLike, name: str) -> Integers:
    """`values` as an array of integers that is not empty."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be an array of integers, with rows of one length") from None
    if array.size == 0:
        raise UsageError(f"{name} is empty")
    if array.dtype.kind not in "biu":
        advice = "; scale and round it first" if array.dtype.kind == "f" else ""
        raise UsageError(f"{name} must hold integers of at most 64 bits, not {array.dtype}{advice}")
    return array.astype(np.uint8) if array.dtype.kind == "b" else array


def words(values: ArrayLike, name: str, bits: int) -> Words:
    """`values` modulo 2**bits. Each must fit so many bits, with or without a sign."""
    array = integers(values, name)
    if 8 * array.itemsize > bits and not (
        -(2 ** (bits - 1)) <= int(array.min()) and int(array.max()) < 2**bits
    ):
        raise UsageError(f"{name} has an entry that does not fit {bits} bits; use bits=64")
    return np.require(array.astype(f"u{bits // 8}", order="C", copy=False), requirements=["C", "A"])


def matrix(values: ArrayLike, name: str, bits: int) -> Words:
    """The `words` of a matrix. A vector or a number becomes one row."""
    array = words(values, name, bits)
    if array.ndim > 2:
        raise UsageError(f"{name} must be a vector or a matrix, not of shape {array.shape}")
    return np.atleast_2d(array)
