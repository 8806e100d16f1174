"""Iris codes and their masks, as rows for a `masked-hamming` gallery."""

import base64
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import TemplateError

__all__ = ["template"]

#: The `iris_code_version` that open-iris gives unless it is set up otherwise.
DEFAULT_VERSION = "v0.1"

_ROWS = 16
# Two wavelets, each with a real and an imaginary bit.
_BITS_IN_COLUMN = _ROWS * 2 * 2
_NUMPY_MAX_AXES = 64
_FIELDS = ("iris_codes", "mask_codes")


def template(
    code: object, mask: object = None, *, version: str = DEFAULT_VERSION
) -> NDArray[np.int8]:
    """One row: +1 for a usable set bit, -1 for a usable clear bit, 0 for a masked one.

    `code` and `mask` are each an array of bits with shape (16, columns, 2, 2), open-iris's list of
    two arrays with shape (16, columns, 2), or its base64 text. A mask bit of 1 means usable.
    Without `mask`, `code` is open-iris's `IrisTemplate` or the dict that it serialises to. Codes
    of two versions cannot be compared, and a row does not show its version, so that template's
    `iris_code_version` must be `version`: "v2.1" for a gallery of the model "open-iris:v2.1".
    """
    if mask is None:
        _require_version(_optional(code, "iris_code_version") or version, version)
        code, mask = (_field(code, name) for name in _FIELDS)
    bits, usable = _bits(code, "the iris code"), _bits(mask, "the mask")
    if bits.shape != usable.shape:
        raise TemplateError(
            f"the iris code has {bits.shape[1]} columns, but its mask has {usable.shape[1]}; "
            "give the mask that was made with it"
        )
    return np.where(usable, np.where(bits, 1, -1), 0).astype(np.int8).ravel()


def _require_version(found: object, wanted: str) -> None:
    if not (isinstance(found, str) and re.fullmatch(r"v[0-9]{1,9}\.[0-9]{1,9}", found)):
        raise TemplateError(f"the iris_code_version is not one such as {DEFAULT_VERSION!r}")
    if found != wanted:
        raise TemplateError(
            f"the iris code is of version {found}, which cannot be compared with {wanted}; "
            f"give version={found!r} if its gallery holds only codes of that version"
        )


def _optional(holder: object, name: str) -> object:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _field(holder: object, name: str) -> object:
    value = _optional(holder, name)
    if value is None:
        raise TemplateError(
            f"the iris template has no {name!r}; give a code and its mask, or open-iris's template"
        )
    return value


def _bits(value: object, name: str) -> NDArray[Any]:
    if isinstance(value, str | bytes):
        return _unpacked(value, name)
    not_bits = TemplateError(f"{name} must hold only bits: 0 and 1, or False and True")
    if _holds_text(value):
        raise not_bits
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise TemplateError(f"{name} has parts of different shapes; give equal ones") from None
    shape = array.shape
    if array.ndim == 4 and shape[:2] == (2, _ROWS):
        array = array.transpose(1, 2, 0, 3)
    if array.shape[:1] != (_ROWS,) or array.shape[2:] != (2, 2) or not array.size:
        raise TemplateError(
            f"{name} has shape {shape}; give (16, columns, 2, 2), or two of (16, columns, 2)"
        )
    if array.dtype.kind not in "biuf" or not ((array == 0) | (array == 1)).all():
        raise not_bits
    return array


def _holds_text(value: object) -> bool:
    """NumPy would give every entry as much room as the longest text takes."""
    level = [value]
    for _ in range(_NUMPY_MAX_AXES):
        level = [item for part in level if isinstance(part, list | tuple) for item in part]
        if not {str, bytes}.isdisjoint(map(type, level)):
            return True
        if not level:
            break
    return False


def _unpacked(text: str | bytes, name: str) -> NDArray[np.uint8]:
    try:
        data = text.encode("ascii") if isinstance(text, str) else text
        packed = base64.b64decode(b"".join(data.split()), validate=True)
    except ValueError:
        raise TemplateError(f"{name} is not valid base64; export it again") from None
    bits = np.unpackbits(np.frombuffer(packed, np.uint8))
    if not bits.size or bits.size % _BITS_IN_COLUMN:
        raise TemplateError(
            f"{name} has {bits.size:,} bits, which do not fill columns of {_BITS_IN_COLUMN} "
            "(256 columns have 16,384, and 200 have 12,800); export it again"
        )
    return bits.reshape(_ROWS, -1, 2, 2)
