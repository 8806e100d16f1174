"""Telling what a file holds, by its content. Its name only says what it claims to hold."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from .._text import printable
from ..errors import Error, SourceError
from . import npy, npz
from .files import HEAD_BYTES, open_file
from .media import (
    NOUNS,
    PHOTO_SUFFIXES,
    RECORDING_SUFFIXES,
    medium_claimed_by,
    medium_of,
    unread_by_content,
    unread_by_suffix,
)
from .source import NO_COLUMN, BadRecord, Batch, IdDoubt, Record, Source, size

if TYPE_CHECKING:
    from .readers import Read, Reader

# Notes and lists of ids have these names as often as embeddings do.
_VAGUE_SUFFIXES = {".txt", ".text"}
# A line of prose may parse as a few numbers. No model's embeddings are as short as that.
_LEAST_PLAUSIBLE_WIDTH = 16
_DEEPFACE_ARRAYS = {"identity", "embedding", "has_embedding"}
_ARCHIVE_SUFFIXES = {".zip", ".tar", ".tgz", ".7z", ".rar"}
_ARRAY_SUFFIXES = {".npy", ".npz"}
_BINARY_SUFFIXES = {*_ARRAY_SUFFIXES, *PHOTO_SUFFIXES, *RECORDING_SUFFIXES}


def open_source(path: str, dim: int | None, id_column: str | None = None) -> Source:
    """Opens a file that is meant to be input, or raises."""
    head, suffix = _head(path), _suffix(path)
    if head.startswith(npz.MAGICS):
        return _minding_doubt(partial(_open_archive, path, dim), id_column)
    if source := _by_content(path, head, dim, id_column, sure=suffix not in _BINARY_SUFFIXES):
        return source

    medium = medium_claimed_by(path)
    if not head:
        problem = "is empty"
    elif reason := unread_by_content(head) or unread_by_suffix(suffix):
        return _bad_sample(path, reason)
    elif medium:
        problem = f"is not {NOUNS[medium]} in a known format, despite its name; export it again"
    elif suffix in _ARRAY_SUFFIXES:
        problem = "is not a .npy or .npz file, despite its name; write it with numpy.save"
    else:
        problem = "is not embeddings, a photo or a recording in a known format"
    if medium is None:
        raise SourceError(f"{printable(path)}: {problem}")
    return _bad_sample(path, problem)


def _bad_sample(path: str, problem: str) -> Source:
    """It stands for one sample, so a list of ids still lines up with the files after it."""
    error = SourceError(f"{printable(path)}: {problem}")
    return Source(path, [BadRecord(error, 0)].__iter__, 1, named_by_stem=True)


def open_found(path: str, dim: int | None, id_column: str | None) -> Source | None:
    """Opens a file in a folder, unless it is a stray, which neither claims to be input nor is."""
    suffix, hidden = _suffix(path), PurePath(path).name.startswith(".")
    if not hidden and claims_input(path) and suffix not in _VAGUE_SUFFIXES:
        return open_source(path, dim, id_column)
    if not Path(path).is_file():
        return None
    head = _head(path)
    if hidden:
        # A phone hides the photos that its owner has deleted, so they are not enrolled either.
        if unread_by_content(head) or medium_of(head):
            raise SourceError(
                f"{printable(path)}: is a hidden photo or recording; rename it, or delete it"
            )
        if suffix == ".icloud" and claims_input(path.removesuffix(suffix)):
            raise SourceError(f"{printable(path)}: stands for a file in iCloud; download that")
        return None
    if suffix in _ARCHIVE_SUFFIXES:
        raise SourceError(f"{printable(path)}: is an archive; unpack it, or move it away")
    # Not as an .npz: office documents are zip archives too.
    if source := _by_content(path, head, dim, id_column, sure=False):
        return source
    return _bad_sample(path, reason) if (reason := unread_by_content(head)) else None


def claims_input(path: str) -> bool:
    """Whether the name ends as that of some format does."""
    suffix = _suffix(path)
    return bool(suffix in _BINARY_SUFFIXES or _claimed_by(suffix) or unread_by_suffix(suffix))


def _by_content(
    path: str, head: bytes, dim: int | None, id_column: str | None, *, sure: bool
) -> Source | None:
    """Unless the caller is `sure` that it is input, text counts only if it gives fitting rows."""
    if head.startswith(npy.MAGIC):
        return npy.open_npy(path)
    reader = next((reader for reader in _readers() if reader.recognises(head)), None)
    claimed = _claimed_by(_suffix(path))
    # A table may start as a sample does: with the id "P5", or with UTF-16's mark.
    if not (reader and claimed):
        if medium := medium_of(head):
            return Source(path, [].__iter__, 1, medium=medium, named_by_stem=True)
        if unread_by_content(head):
            return None
    # The reader that the name suggests can best say what is wrong with the file.
    reader = reader or (claimed if sure and head else None)
    if reader is None:
        return None
    try:
        source = _minding_doubt(partial(_open_records, reader.read, path, dim), id_column)
    except Error:
        if sure:
            raise
        return None
    fits = source.width is not None and (
        source.width == dim or source.width >= _LEAST_PLAUSIBLE_WIDTH
    )
    return source if sure or fits else None


def _minding_doubt(open_with: Callable[[str | None], Source], id_column: str | None) -> Source:
    """A probe needs no id, so a file that has no plain ids still opens."""
    try:
        return open_with(id_column)
    except IdDoubt as doubt:
        return replace(open_with(NO_COLUMN), doubt=doubt)


def _open_archive(path: str, dim: int | None, id_column: str | None) -> Source:
    from .readers import deepface, keyed, npz_arrays

    keys = npz.keys_in(path)
    if _DEEPFACE_ARRAYS.issubset(keys):
        return _open_records(keyed(deepface.read_npz), path, dim, id_column)
    return npz_arrays.open_npz(path, keys, id_column)


def _open_records(reader: "Read", path: str, dim: int | None, id_column: str | None) -> Source:
    """Reads far enough to know how the records are named, and whether there is only one."""

    def read() -> Iterator[Record]:
        records = reader(path, dim, id_column)
        return map(_anonymous, records) if id_column == NO_COLUMN else records

    batches: list[Batch] = []
    count: int | None = None
    seen, has_ids = 0, False
    for record in read():
        seen += size(record)
        has_ids |= (record.ids if isinstance(record, Batch) else record.id) is not None
        if isinstance(record, Batch):
            batches.append(record)
            if len(batches) == 2:
                break
        elif isinstance(record.error, IdDoubt) and not batches:
            raise record.error
    else:
        count = seen
    if count == 0:
        raise SourceError(f"{printable(path)}: holds no embeddings")
    width, model = (batches[0].rows.shape[1], batches[0].model) if batches else (None, None)
    return Source(path, read, count, width, has_ids, model=model, named_by_stem=True)


def _anonymous(record: Record) -> Record:
    return replace(record, ids=None) if isinstance(record, Batch) else replace(record, id=None)


def _readers() -> tuple["Reader", ...]:
    # Arrays, the usual input of a quick search, need not wait for these to load.
    from .readers import READERS

    return READERS


def _claimed_by(suffix: str) -> "Reader | None":
    return next((reader for reader in _readers() if suffix in reader.suffixes), None)


def _head(path: str) -> bytes:
    with open_file(path) as file:
        return file.read(HEAD_BYTES)


def _suffix(path: str) -> str:
    return PurePath(path).suffix.lower()
