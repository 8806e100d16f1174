"""The file in which DeepFace keeps the embeddings of a folder of photos.

It is a pickle in older versions, and an .npz archive or a Parquet table in newer ones.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, repeat, takewhile
from operator import length_hint
from pathlib import Path, PurePosixPath
from typing import Any

from numpy.typing import NDArray

from ..._text import byte_size, quoted
from ...errors import LimitError
from .. import npz
from ..files import Fault, file_error, file_size, open_file
from ..id_files import count_ids, stream_ids
from ..media import PHOTO_SUFFIXES
from ..source import MAX_CHUNK_ROWS, MAX_DIM, NO_COLUMN, Record, chunk_rows
from . import names, npz_arrays, pickles
from .records import Parsed, batches

SUFFIXES = (".pkl", ".pickle")
#: A pickle can refer back to any part of itself, so it is held whole.
MAX_FILE_BYTES = 10**9
MAX_PATH_CHARS = 4096
#: The paths are held whole, since each id depends on them all.
MAX_PHOTOS = 1_000_000
MAX_CHARS_OF_PATHS = 200_000_000
#: Some of the columns of its Parquet table.
COLUMNS = frozenset({"identity", "hash", "embedding", "target_x"})
#: The choices of `id_column` that leave the ids to the photos' paths.
ID_COLUMNS = (None, NO_COLUMN, "identity")

_FILE_NAME = re.compile(
    r"ds_model_(.+?)_detector_.*|ds_([^_]+)_\w+_v2|representations_(\w+)", re.IGNORECASE
)
_NOT_DEEPFACE = (
    "is not DeepFace's list of records with an 'identity' and an 'embedding'; "
    "save the embeddings as JSON or with numpy.savez"
)


def recognises(head: bytes) -> bool:
    return re.match(rb"\x80[\x02-\x05][\x95\]}(c]|\(lp\d\n", head) is not None


def read_pickle(path: str, dim: int | None) -> Iterator[Record]:
    with open_file(path) as file:
        if (size := file_size(file)) > MAX_FILE_BYTES:
            limit = byte_size(MAX_FILE_BYTES)
            raise Fault(f"a pickle may hold at most {limit}; save it as Parquet", LimitError)
        if not isinstance(items := pickles.load(file), list):
            raise Fault(_NOT_DEEPFACE)
    identities = (_photo(item)[0] for item in items)
    vectors = _unpickled(path, (_photo(item)[1] for item in items), size)
    models = map(_model_in, items)
    yield from batches(path, "record", records(path, identities, vectors, models, first=1), dim)


def _model_in(item: object) -> str | None:
    fields = item.items() if isinstance(item, dict) else ()
    models = (value for key, value in fields if isinstance(key, str) and names.is_model(key))
    return names.model_named(next(models, None))


def _photo(item: object) -> tuple[object, object]:
    if isinstance(item, dict) and "embedding" in item:
        return item.get("identity"), item["embedding"]
    # Older versions save lists.
    if isinstance(item, list | tuple) and len(item) > 1:
        return item[0], item[1]
    return None, None


def _unpickled(
    path: str, embeddings: Iterable[object], size: int
) -> Iterator[NDArray[Any] | Fault | None]:
    # A number takes a byte at least, unless the file refers to one list again and again.
    left = size + 16 * MAX_DIM
    for embedding in embeddings:
        yield (vector := None if embedding is None else pickles.vector(embedding))
        left -= max(getattr(vector, "size", 0), length_hint(embedding))
        if left < 0:
            problem = "repeats its vectors: a pickle may give at most one number for each byte"
            raise file_error(path, problem, LimitError)


def read_npz(path: str, dim: int | None) -> Iterator[Record]:
    """A photo with no face has a row of zeros, which only `has_embedding` tells from a vector."""
    identities, table, found = (
        npz.member(path, key) for key in ("identity", "embedding", "has_embedding")
    )
    count, width = table.table_shape()
    if count_ids(identities) != count or found.table_shape() != (1, count):
        raise file_error(path, "its arrays differ in length; let DeepFace write it again")
    rows = npz.read_rows(path, "embedding", table, chunk_rows(width, table.header.dtype))
    flags = (chunk.ravel().tolist() for chunk in found.read(count, 1, MAX_CHUNK_ROWS))
    pairs = zip(chain.from_iterable(rows), chain.from_iterable(flags), strict=True)
    vectors = (row if flag else None for row, flag in pairs)
    models = repeat(npz_arrays.model(path, npz.keys_in(path)), count)
    faces = records(path, stream_ids(identities), vectors, models, first=0)
    yield from batches(path, "row", faces, dim)


def records(
    path: str,
    identities: Iterable[object],
    vectors: Iterable[NDArray[Any] | Fault | None],
    models: Iterable[str | None],
    first: int,
) -> Iterator[Parsed]:
    """A vector is None where DeepFace found no face. `first` is the first record's number."""
    photos = _photos(path, identities)
    faces = Counter(filter(None, photos))
    if photos and not faces:
        raise file_error(path, _NOT_DEEPFACE)
    people = _people(path, list(faces))
    # Strangers in the background would pass as the person.
    crowded = {photo for photo, count in faces.items() if count > 1 and PurePosixPath(photo).suffix}
    in_name = _model(path)
    for number, (photo, vector, model) in enumerate(
        zip(photos, vectors, models, strict=True), first
    ):
        id = people.get(photo)
        if not photo:
            vector = Fault("has no 'identity' and 'embedding'")
        elif id is None:
            vector = Fault(f"{quoted(photo)} lies too deep; use person/photo.jpg or person.jpg")
        elif vector is None:
            vector = Fault(f"DeepFace found no face in {quoted(photo)}")
        elif photo in crowded:
            found = f"DeepFace found {faces[photo]} faces in {quoted(photo)}"
            vector = Fault(f"{found}; crop the photo to one")
        yield Parsed(number, id, vector, in_name or model)


def _photos(path: str, identities: Iterable[object]) -> list[str]:
    """Empty for an identity that is no path."""
    photos, chars = [], 0
    for identity in identities:
        photo = identity if isinstance(identity, str) and len(identity) <= MAX_PATH_CHARS else ""
        photos.append(photo)
        chars += len(photo)
        if len(photos) > MAX_PHOTOS or chars > MAX_CHARS_OF_PATHS:
            problem = (
                f"DeepFace's file may list at most {MAX_PHOTOS:,} faces, with "
                f"{MAX_CHARS_OF_PATHS:,} characters of paths; split the folder of photos"
            )
            raise file_error(path, problem, LimitError)
    return photos


def _people(path: str, identities: list[str]) -> dict[str, str | None]:
    """Whom each photo shows, as a folder of `person/photo.jpg` or `person.jpg` says."""
    root: tuple[str, ...] | None = None
    deepest = 0
    for photo in map(_path, identities):
        folders = photo.parts[:-1]
        pairs = zip(folders if root is None else root, folders, strict=False)
        root = tuple(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        deepest = max(deepest, len(folders))
    root = root or ()
    # DeepFace saves the file in the root, which tells a database of one person from a flat one.
    home = Path(path).absolute().parent.name
    lone = deepest == len(root) and root[-2:-1] == (home,) and root[-1] != home
    depth = len(root) - lone

    def person(photo: PurePosixPath) -> str | None:
        inside = photo.parts[depth:]
        if len(inside) == 1:
            return photo.stem if photo.suffix.lower() in PHOTO_SUFFIXES else photo.name
        return inside[0] if len(inside) == 2 else None

    return {identity: person(_path(identity)) for identity in identities}


def _path(identity: str) -> PurePosixPath:
    return PurePosixPath(identity.replace("\\", "/"))


def _model(path: str) -> str | None:
    match = _FILE_NAME.fullmatch(Path(path).stem)
    if match is None:
        return None
    name = next(filter(None, match.groups())).lower()
    return f"deepface:{name.replace('-', '').replace('vgg_face', 'vggface')}"
