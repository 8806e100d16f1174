"""The cache of model files. A user's own is kept by its hash, so that a path is typed once."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .._common.files import written_whole
from .._sources.files import file_size, open_file
from .._text import printable
from ..errors import LimitError, ModelError, SourceError
from .weights import FOLDER_VARIABLE

HASH_DIGITS = 16
# An ONNX file cannot be larger.
_MAX_BYTES = 2**31


def cache_folder() -> Path | None:
    with suppress(RuntimeError):  # There may be no home folder.
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return Path(cache, "veilmatch", "models")
    return None


def store(path: Path, write: Callable[[Path], object]) -> None:
    """The cache only saves effort, so failing to write it is no error."""
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with written_whole(path) as scratch:
            write(scratch)


def read_file(path: str) -> bytes:
    try:
        with open_file(path) as file:
            if file_size(file) > _MAX_BYTES:
                raise LimitError(f"{printable(path)}: a model's file may have at most 2 GiB")
            return file.read()
    except SourceError as cause:
        raise ModelError(str(cause)) from cause


def hash_of(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:HASH_DIGITS]


@dataclass(frozen=True)
class Kept:
    hash: str
    suffix: str
    #: Where it was seen in this command, if it was.
    seen_at: str | None = None
    read: Callable[[str], bytes] = read_file
    #: Settled here, since a worker's environment may be older than the user's.
    cache: Path | None = field(default_factory=cache_folder)

    def keep(self, contents: bytes) -> None:
        """Without a copy, later commands ask for the file. That is no reason to fail this one."""
        if self.cache is None:
            return
        with suppress(OSError):
            copy = self.cache / (self.hash + self.suffix)
            if not (copy.is_file() and copy.read_bytes() == contents):
                store(copy, lambda scratch: scratch.write_bytes(contents))

    def contents(self, chosen: str | None) -> bytes:
        """From the user's `chosen` file or folder, else from wherever it can be found."""
        if chosen is not None and not os.path.isdir(chosen):  # noqa: PTH112
            contents = self.read(chosen)
            if hash_of(contents) != self.hash:
                raise ModelError(
                    f"{printable(chosen)}: has the hash {hash_of(contents)}, but the model is the "
                    f"file with the hash {self.hash}; their templates cannot be compared"
                )
            self.keep(contents)
            return contents
        for path in self._candidates(chosen):
            with suppress(ModelError, LimitError):
                if hash_of(contents := self.read(str(path))) == self.hash:
                    self.keep(contents)
                    return contents
        raise ModelError(
            f"the model is a {self.suffix} file with the hash {self.hash}, which was not found; "
            "name it once with --weights (weights= in Python)"
        )

    def _candidates(self, chosen: str | None) -> Iterator[Path]:
        if self.seen_at is not None:
            yield Path(self.seen_at)
        if self.cache is not None:
            yield self.cache / (self.hash + self.suffix)
        for folder in filter(None, (chosen, os.environ.get(FOLDER_VARIABLE))):
            yield from sorted(Path(folder).glob(f"*{self.suffix}"))
