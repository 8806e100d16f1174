"""Writing files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .._text import printable
from ..errors import StorageError


@contextmanager
def written_whole(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yields a private scratch file that then becomes `path`: whole or not at all, in any crash."""
    with TemporaryDirectory(prefix=".veilmatch-", dir=path.parent) as folder:
        scratch = Path(folder, path.name)
        scratch.touch(0o600)
        yield scratch
        _sync(scratch)
        if not overwrite:
            # Claims the name, in case another process has taken it meanwhile.
            path.touch(0o600, exist_ok=False)
        scratch.replace(path)
    _sync(path.parent)


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Words any failure to write a user's file as a `StorageError`."""
    try:
        yield
    except OSError as cause:
        reason = cause.strerror or cause
        raise StorageError(f"{printable(path)}: cannot be written: {reason}") from cause


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
