"""Numbers and vectors as programs print them."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..._text import quoted
from ...errors import LimitError
from ..files import Fault, or_fault
from ..source import MAX_DIM, TOO_WIDE

SHORTENED = (
    "the vector was shortened with '...' when it was printed, and the rest is lost; "
    "export it again from vector.tolist()"
)
NO_VECTOR = "has no embedding"

_NUMBER = re.compile(
    r"[-+\u2212]?(?:(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:e[-+\u2212]?[0-9]+)?|nan|inf(?:inity)?)",
    # Otherwise the Turkish letters pass for "i", which `float` refuses.
    re.IGNORECASE | re.ASCII,
)
_NULLS = frozenset({"", "\\n", "<na>", "#n/a", "n/a", "na", "nan", "none", "null"})
_SCALAR = re.compile(r"(?:np|numpy)\.(?:float|u?int)\d{1,3}\(([^()]*)\)")
_CALL = re.compile(r"(?:np\.|numpy\.)?(?:array|tensor) ?\(?(?=\[)", re.IGNORECASE)
_OPENING = re.compile(
    r"\s*+(?:(?:np\.|numpy\.)?(?:array|tensor) ?\(?)?[\[{(]{1,3}\s*+"
    r"(?:[-+\u2212]?(?:\.?[0-9]|nan\b|inf\b)|np\.|numpy\.|\.\.\.|[\]})])",
    re.IGNORECASE,
)
_CLOSERS = {"[": "]", "{": "}", "(": ")"}


def bare_number(cell: str) -> str | None:
    """The number in a cell, with either decimal mark, if it holds just one."""
    cell = cell.strip()
    if scalar := _SCALAR.fullmatch(cell):
        cell = scalar[1]
    return cell if _NUMBER.fullmatch(cell) else None


def is_null(cell: str) -> bool:
    return cell.strip().lower() in _NULLS


def is_shortened(text: str) -> bool:
    return "..." in text or "\u2026" in text


def opens_vector(cell: str) -> bool:
    return _OPENING.match(cell) is not None


def vector_width(cell: str) -> int:
    """About how many entries the vector in a cell has, even a faulty one; 0 if it holds none."""
    if opens_vector(cell):
        try:
            return cell_entries(cell).count(",") + 1
        except Fault:
            return max(cell.count(",") + 1, len(cell.split()))
    if bare_number(cell) is not None:
        return 0
    entries = re.split(r"\s*[,;]\s*|\s+", cell.strip(), maxsplit=MAX_DIM)
    numeric = all(_NUMBER.fullmatch(entry) or is_shortened(entry) for entry in entries)
    return len(entries) if numeric and len(entries) > 1 else 0


def cell_entries(cell: str) -> str:
    """The entries of a vector that was printed in one piece, with commas between them."""
    if is_shortened(cell):
        raise Fault(SHORTENED)
    text = cell.strip()
    if _CALL.match(text):
        text = text[text.index("[") : text.rfind("]") + 1 or None]
    # A batch of one has a second pair of brackets.
    for _ in range(3):
        if closer := _CLOSERS.get(text[:1]):
            if not text.endswith(closer):
                raise Fault(f"the vector does not end with {closer!r}; was it cut short?")
            text = text[1:-1].strip()
    if len(text) < 8 and is_null(text):
        raise Fault(NO_VECTOR)
    if "]" in text or "}" in text:
        raise Fault("holds several vectors; give each a record of its own")

    if ";" in text:
        if "," in text and "." in text:
            raise Fault("mixes decimal commas and points; write every number with a point")
        return text.replace(",", ".").replace(";", ",").replace("\n", " ")
    if "," not in text:
        return ",".join(text.split())
    text = text.replace("\n", " ").removesuffix(",")
    if "." not in text and 0 < text.count(", ") < text.count(","):
        raise Fault("its commas may be decimal marks or separators; write decimals with a point")
    return text


def parse_vector(cell: str) -> NDArray[np.float64]:
    return parse_entries(cell_entries(cell))


def parse_entries(text: str) -> NDArray[np.float64]:
    """Numbers with commas between them."""
    if is_shortened(text):
        raise Fault(SHORTENED)
    if text.count(",") >= MAX_DIM:
        raise Fault(TOO_WIDE, LimitError)
    entries = _plain(text).split(",")
    # `float` also takes underscores, and the digits of other scripts.
    if text.isascii() and "_" not in text:
        try:
            return np.array(entries, np.float64)
        except ValueError:
            pass
    if all(map(is_null, entries)):
        raise Fault(NO_VECTOR)
    for at, entry in enumerate(map(str.strip, entries), 1):
        if not _NUMBER.fullmatch(entry):
            held = f"is {quoted(entry)}, which is not a number" if entry else "is empty"
            raise Fault(f"entry {at} of the vector {held}")
    return np.array([float(entry.strip()) for entry in entries])


def parse_many(texts: Sequence[str]) -> list[NDArray[np.float64] | Fault]:
    """As `parse_entries` on each, but in one call of NumPy's parser unless one is faulty."""
    if texts and all(text.strip() for text in texts):
        try:
            rows = np.loadtxt(map(_plain, texts), delimiter=",", comments=None, ndmin=2)
        except ValueError:
            pass
        else:
            if len(rows) == len(texts):
                return list(rows)
    return [or_fault(parse_entries, text) for text in texts]


def _plain(text: str) -> str:
    if "(" in text:
        text = _SCALAR.sub(r"\1", text)
    return text.replace("\u2212", "-")
