"""Streaming readers for the formats of embeddings other than NumPy's own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from ..files import file_error
from ..source import Record
from . import deepface, json_files, kaldi, parquet, tables
from .confinement import confined

Read: TypeAlias = Callable[[str, int | None, str | None], Iterator[Record]]


@dataclass(frozen=True)
class Reader:
    suffixes: tuple[str, ...]
    #: Whether a file that starts with these bytes (its first 4 KB) is in this format.
    recognises: Callable[[bytes], bool]
    #: Streams the file at a path. The gallery's dimension, if known, settles whether a column of
    #: numbers is an id. The third argument is the user's `id_column`. A fault of the whole file
    #: raises SourceError or LimitError.
    read: Read


def keyed(read: Callable[[str, int | None], Iterator[Record]]) -> Read:
    """The reader of a format that has one place for its ids, and so no column to choose."""

    def checked(path: str, dim: int | None, id_column: str | None) -> Iterator[Record]:
        if id_column not in deepface.ID_COLUMNS:
            raise file_error(path, "names its records in only one way; choose no column of ids")
        return read(path, dim)

    return checked


#: In the order to try them: the later ones take more.
READERS = (
    Reader(parquet.SUFFIXES, parquet.recognises, confined(parquet.read)),
    Reader(deepface.SUFFIXES, deepface.recognises, keyed(confined(deepface.read_pickle, held=6))),
    Reader(json_files.SUFFIXES, json_files.recognises, json_files.read),
    Reader((".ark",), kaldi.recognises_ark, keyed(kaldi.read_ark)),
    Reader((".scp",), kaldi.recognises_scp, keyed(kaldi.read_scp)),
    Reader(tables.SUFFIXES, tables.recognises, tables.read),
)
