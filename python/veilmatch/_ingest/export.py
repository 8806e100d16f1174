"""Embeddings in the clear, and saving them to files that the readers take back unchanged."""

import csv
import io
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .._common.arguments import PathName, flag, path_name
from .._common.files import writing, written_whole
from .._sources.source import OWN_FIELDS
from .._text import printable
from ..errors import StorageError, UsageError

# A spreadsheet runs a cell that starts with one of these, save the last, which is the escape.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Templates in the clear. Each list has one entry for each row of `embeddings`."""

    ids: list[str] = field(repr=False)
    embeddings: NDArray[Any] = field(repr=False)
    files: list[str] = field(repr=False)
    #: The name of the model that made them, if that is known.
    model: str | None
    #: As messages name them, such as "a.csv, line 7". The templates of one sample share theirs.
    places: list[str] = field(repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    def save(self, path: PathName, *, overwrite: bool = False) -> None:
        """Writes a .npz, .csv or .jsonl file that only its owner can read."""
        check_destination(name := path_name(path), flag(overwrite, "overwrite"))
        if not self:
            raise UsageError(f"{printable(name)}: was not written, as there are no embeddings")
        with (
            writing(name),
            written_whole(Path(name), overwrite=overwrite) as scratch,
            scratch.open("wb") as file,
        ):
            _WRITERS[scratch.suffix.lower()](self, file)


def check_destination(path: str, overwrite: bool) -> None:
    """Raises what `save` would, so that no work is spent first."""
    name, target = printable(path), Path(path)
    if target.suffix.lower() not in _WRITERS:
        raise UsageError(f"{name}: the name must end in one of {', '.join(_WRITERS)}")
    if os.path.lexists(path) and not overwrite:
        raise UsageError(f"{name}: exists already; give another name, or overwrite=True")
    if not os.access(target.parent, os.W_OK):
        raise StorageError(f"{name}: its folder is missing or cannot be written to")


def _npz(embeddings: Embeddings, file: IO[bytes]) -> None:
    np.savez(
        file,
        embeddings=embeddings.embeddings,
        ids=np.array(embeddings.ids, str),
        files=np.array(embeddings.files, str),
        model=np.array(embeddings.model or ""),
    )


def _csv(embeddings: Embeddings, file: IO[bytes]) -> None:
    # Without the mark, Excel reads UTF-8 as a local code page.
    with io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="") as text:
        # Quoted, or a spreadsheet that splits at semicolons could find a formula inside a cell.
        table = csv.writer(text, quoting=csv.QUOTE_ALL)
        csv.writer(text).writerow(OWN_FIELDS)
        for id, path, model, row in _records(embeddings):
            table.writerow([*map(_inert, (id, printable(path), model or "")), json.dumps(row)])


def _inert(cell: str) -> str:
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def _json_lines(embeddings: Embeddings, file: IO[bytes]) -> None:
    for record in _records(embeddings):
        file.write(json.dumps(dict(zip(OWN_FIELDS, record, strict=True))).encode() + b"\n")


def _records(embeddings: Embeddings) -> Iterator[tuple[str, str, str | None, list[float]]]:
    for id, path, row in zip(embeddings.ids, embeddings.files, embeddings.embeddings, strict=True):
        yield id, path, embeddings.model, row.tolist()


_WRITERS: dict[str, Callable[[Embeddings, IO[bytes]], None]] = {
    ".npz": _npz,
    ".csv": _csv,
    ".jsonl": _json_lines,
}
