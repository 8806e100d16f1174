"""Opening a user's file, and saying what is wrong with it."""

import codecs
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

from .._text import printable
from ..errors import Error, SourceError

_T = TypeVar("_T")

#: How much of a file tells its format.
HEAD_BYTES = 4096


class Fault(Exception):
    """Why a record or a file gives no rows. Whoever catches it knows the file and the place."""

    def __init__(self, problem: str, kind: type[Error] = SourceError) -> None:
        super().__init__(problem)
        self.problem = problem
        self.kind = kind


def or_fault(parse: Callable[..., _T], *arguments: object) -> _T | Fault:
    try:
        return parse(*arguments)
    except Fault as fault:
        return fault


def file_error(path: str, problem: str, kind: type[Error] = SourceError) -> Error:
    return kind(f"{printable(path)}: {problem}")


def changed(name: str) -> Error:
    return file_error(name, "changed while it was being read; try again")


def read_failure(path: str, cause: OSError) -> Error:
    return file_error(path, f"cannot be read: {cause.strerror or cause}")


@contextmanager
def open_file(path: str) -> Iterator[IO[bytes]]:
    """Opens a regular file, and gives its name to any `Fault` or failure to read it."""
    try:
        # Opening a pipe could block for ever, and a source is read more than once.
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise SourceError(f"{printable(path)}: is not a regular file; save it to one first")
        with Path(path).open("rb") as file:
            yield file
    except OSError as cause:
        raise read_failure(path, cause) from cause
    except Fault as fault:
        raise file_error(path, fault.problem, fault.kind) from None


def file_size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def encoding_of(head: bytes) -> str:
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
