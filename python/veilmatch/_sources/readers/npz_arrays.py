"""Which arrays of an .npz archive hold the vectors, the ids and the model."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from ..._text import counted, printable
from ...errors import SourceError
from .. import npz
from ..files import Fault, file_error
from ..id_files import count_ids, stream_ids
from ..source import IdDoubt, Source, table_source
from . import names
from .id_choice import choose_id, could_be_id

_ROWS = "embeddings"
_IDS = ("ids", "labels")
_SAMPLE_ROWS = 64


def open_npz(path: str, keys: list[str], id_column: str | None) -> Source:
    key = _rows_key(path, keys, id_column)
    rows = npz.member(path, key)
    shape = rows.table_shape()
    ids = _ids(path, [other for other in keys if other != key], shape[0], id_column)
    read = partial(npz.read_rows, path, key, rows)
    return replace(table_source(path, shape, rows.header.dtype, read, ids), model=model(path, keys))


def _rows_key(path: str, keys: list[str], id_column: str | None) -> str:
    if _ROWS in keys:
        return _ROWS
    rest = [key for key in keys if key not in (*_IDS, id_column) and not names.is_model(key)]
    unknown = [key for key in rest if names.id_rank(key) is None and could_be_id(key)]
    found = list(filter(names.is_vector, rest)) or unknown or rest
    if len(found) == 1:
        return found[0]
    raise file_error(
        path,
        f"has no array named {_ROWS!r} (found {names.listed(keys, ', ') or 'no arrays'}); "
        f"write it with numpy.savez(file, {_ROWS}=..., ids=...)",
    )


def _ids(
    path: str, keys: list[str], count: int, id_column: str | None
) -> Callable[[], Iterator[str]] | None:
    if id_column is None:
        keys = [
            key for key in keys if names.id_rank(key) is not None or _has_one_each(path, key, count)
        ]
    try:
        at = choose_id(keys, id_column)
    except Fault as fault:
        raise file_error(path, fault.problem, fault.kind) from None
    if at is None:
        return None
    try:
        ids = npz.member(path, keys[at])
        if count_ids(ids) != count:
            raise SourceError(
                f"{printable(ids.name)}: has {counted(count_ids(ids), 'id')} for "
                f"{counted(count, 'row')}; give one id for each row"
            )
    except SourceError as error:
        if keys[at] in _IDS:
            raise
        # It may be no list of ids after all, and probes need none.
        raise IdDoubt(f"{error}. Or choose another array, or none, with --id-column") from None
    return partial(stream_ids, ids)


def _has_one_each(path: str, key: str, count: int) -> bool:
    try:
        array = npz.member(path, key)
    except SourceError:
        # pandas's text is saved as Python objects, which cannot be read but may well be names.
        return True
    if array.header.shape not in ((count,), (count, 1)):
        return False
    if array.header.dtype.kind == "f":
        first = next(array.read(count, 1, _SAMPLE_ROWS)).ravel().tolist()
        return all(float(value).is_integer() for value in first)
    return array.header.dtype.kind != "b"


def model(path: str, keys: list[str]) -> str | None:
    key = next(filter(names.is_model, keys), None)
    if key is None:
        return None
    array = npz.member(path, key)
    texts = stream_ids(array) if array.header.dtype.kind in "SU" else iter(())
    name = next(texts, None)
    if name is None or any(other != name for other in texts):
        raise SourceError(f"{printable(array.name)}: must be one text, the name of a model")
    return names.model_named(name)
