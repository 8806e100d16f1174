"""Ids as callers give them, turned into the NFC text that the core takes."""

from collections.abc import Iterable
from numbers import Integral
from typing import TypeAlias

import numpy as np

from .. import _core
from .._text import composed, is_unicode, quoted
from ..errors import IdError

Id: TypeAlias = str | int | np.integer


def is_id(value: object) -> bool:
    return isinstance(value, str | Integral) and not isinstance(value, bool)


def id_text(value: object, name: str = "id") -> str:
    if not is_id(value):
        raise IdError(f"{name} must be text or an integer, not {type(value).__name__}")
    try:
        # `str` would spell a member of a `(str, Enum)` class by its name, not its text.
        return composed(str.__str__(value)) if isinstance(value, str) else str(value)
    except ValueError:
        raise IdError(f"{name} is an integer with too many digits") from None


def id_list(values: object) -> list[str]:
    """One id or any collection of them, as a list of text."""
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if is_id(values):
        return [id_text(values)]
    if isinstance(values, bytes | bytearray) or not isinstance(values, Iterable):
        raise IdError(f"ids must be text, integers or a list of them, not {type(values).__name__}")
    ids = list(values)
    if set(map(type, ids)) <= {str}:
        return list(map(composed, ids))
    return [id_text(id, f"ids[{position}]") for position, id in enumerate(ids)]


def id_faults(ids: list[str]) -> dict[int, str]:
    """What is wrong with each malformed id, by position."""
    if is_unicode("".join(ids)):
        return dict(_core.id_faults(ids))
    # The core cannot be handed such text.
    broken = {at: "the id is not valid Unicode" for at, id in enumerate(ids) if not is_unicode(id)}
    rest = ["?" if at in broken else id for at, id in enumerate(ids)]
    return dict(_core.id_faults(rest)) | broken


def require_valid(ids: list[str]) -> None:
    if faults := id_faults(ids):
        first = min(faults)
        raise IdError(f"id {quoted(ids[first])}: {faults[first]}")


def valid_id(value: object) -> str:
    text = id_text(value)
    require_valid([text])
    return text
