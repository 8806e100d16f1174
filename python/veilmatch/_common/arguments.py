"""Type checks on scalar arguments, so that a mistake is a Veilmatch error and names its keyword."""

import os
from collections.abc import Iterable
from numbers import Integral, Real
from typing import TypeAlias

from .._text import holds_data, is_unicode, quoted
from ..errors import Error, UsageError

PathName: TypeAlias = str | os.PathLike[str]


def whole_number(value: object, name: str, error: type[Error]) -> int:
    """`value` as an int that fits the core's signed 64 bits."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise error(f"{name} must be a whole number, not {type(value).__name__}")
    if not -(2**63) <= int(value) < 2**63:
        raise error(f"{name} is far out of range")
    return int(value)


def positive_count(value: object, name: str, error: type[Error]) -> int:
    count = whole_number(value, name, error)
    if count < 1:
        raise error(f"{name} must be at least 1, not {count}")
    return count


def optional_whole(value: object, name: str, error: type[Error], *, least: int) -> int | None:
    if value is None:
        return None
    number = whole_number(value, name, error)
    if number < least:
        raise error(f"{name} must be at least {least}, not {number}")
    return number


def optional_real(value: object, name: str, error: type[Error]) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real):
        raise error(f"{name} must be a number, not {type(value).__name__}")
    try:
        return float(value)
    except OverflowError:
        raise error(f"{name} is far out of range") from None


def choice(value: object, name: str, choices: list[str], error: type[Error]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    given = quoted(value) if isinstance(value, str) else type(value).__name__
    raise error(f"{name} must be one of {', '.join(choices)}; not {given}")


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, not {type(value).__name__}")
    return value


def text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{name} must be text, not {type(value).__name__}")
    if not is_unicode(value):
        raise UsageError(f"{name} is not valid Unicode")
    return value


def optional_text(value: object, name: str) -> str | None:
    return None if value is None else text(value, name)


def listed(values: object, name: str) -> list[object]:
    """One text or path, or any collection, as a list."""
    if isinstance(values, str | os.PathLike):
        return [values]
    if not isinstance(values, Iterable):
        raise UsageError(f"{name} must be a list, not {type(values).__name__}")
    return list(values)


def path_name(value: object, error: type[Error] = UsageError) -> str:
    """`value` as a path that the operating system can take, spelled as the user typed it."""
    if not isinstance(value, str | os.PathLike):
        raise error(f"a path must be a str or a Path, not {type(value).__name__}")
    path = os.fsdecode(value)
    try:
        valid = bool(path) and b"\0" not in os.fsencode(path)
    except UnicodeError:
        valid = False
    if holds_data(path):
        raise error(f"{quoted(path)} is not a path; save the sample to a file, and give its path")
    if not valid:
        raise error(f"{quoted(path)} is not a valid path")
    return path


def optional_path(path: PathName | None) -> str | None:
    return None if path is None else path_name(path)
