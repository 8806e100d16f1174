"""The table of file formats. A new reader needs only a row here."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .._text import printable
from ..errors import SourceError
from . import npy, npz
from .source import Source, open_file

_HEAD_BYTES = 16


@dataclass(frozen=True)
class Format:
    suffix: str
    magics: tuple[bytes, ...]
    open: Callable[[str], Source]
    #: Whether unrelated files start the same way, as office documents are zip archives.
    shares_magic: bool = False


FORMATS = (
    Format(".npy", (npy.MAGIC,), npy.open_npy),
    Format(".npz", npz.MAGICS, npz.open_npz, shares_magic=True),
)
SUFFIXES = " or ".join(format.suffix for format in FORMATS)


def open_source(path: str) -> Source:
    """Reads the header of one file, whose format is told by its content."""
    format = _detect(path)
    if format is None:
        raise SourceError(
            f"{printable(path)}: is not a {SUFFIXES} file; "
            "write the embeddings with numpy.save or numpy.savez"
        )
    return format.open(path)


def is_stray(path: str) -> bool:
    """Whether a file that was found in a folder neither claims to hold embeddings nor does."""
    if any(Path(path).suffix.lower() == format.suffix for format in FORMATS):
        return False
    try:
        format = _detect(path)
    except SourceError:
        return True
    return format is None or format.shares_magic


def _detect(path: str) -> Format | None:
    with open_file(path) as file:
        head = file.read(_HEAD_BYTES)
    return next((format for format in FORMATS if head.startswith(format.magics)), None)
