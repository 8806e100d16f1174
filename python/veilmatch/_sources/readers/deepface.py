"""The .pkl file in which DeepFace keeps the embeddings of a folder of photos."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from ..._models import images
from ..._text import byte_size, quoted
from ...errors import LimitError
from ..batch import BadRecord, Batch
from ..source import file_size, open_file
from . import pickles
from .records import MAX_DIM, Fault, Record, batches, file_error

SUFFIXES = (".pkl", ".pickle")
#: A pickle can refer back to any part of itself, so it is held whole.
MAX_FILE_BYTES = 10**9
MAX_PATH_CHARS = 4096

_FILE_NAME = re.compile(
    r"ds_model_(.+?)_detector_.*|ds_([^_]+)_\w+_v2|representations_(\w+)", re.IGNORECASE
)
_NOT_DEEPFACE = (
    "is not DeepFace's list of records with an 'identity' and an 'embedding'; "
    "save the embeddings as JSON or with numpy.savez"
)


def recognises(head: bytes) -> bool:
    return re.match(rb"\x80[\x02-\x05][\x95\]}(c]|\(lp\d\n", head) is not None


def read(path: str, dim: int | None) -> Iterator[Batch | BadRecord]:
    with open_file(path) as file:
        size = file_size(file)
        try:
            if size > MAX_FILE_BYTES:
                limit = byte_size(MAX_FILE_BYTES)
                raise Fault(f"a pickle may hold at most {limit}; save it as Parquet", LimitError)
            if not size:
                raise Fault("is empty")
            items = pickles.load(file)
            if not isinstance(items, list):
                raise Fault(_NOT_DEEPFACE)
        except Fault as fault:
            raise file_error(path, fault.problem, fault.kind) from None
    yield from batches(path, "record", _records(path, list(map(_photo, items)), size), dim)


def _photo(item: object) -> tuple[str, object] | None:
    identity = embedding = None
    if isinstance(item, dict) and "embedding" in item:
        identity, embedding = item.get("identity"), item["embedding"]
    # Older versions save lists.
    elif isinstance(item, list | tuple) and len(item) > 1:
        identity, embedding = item[:2]
    usable = isinstance(identity, str) and 0 < len(identity) <= MAX_PATH_CHARS
    return (str(identity), embedding) if usable else None


def _records(path: str, photos: Sequence[tuple[str, object] | None], size: int) -> Iterator[Record]:
    faces = Counter(photo[0] for photo in photos if photo)
    if photos and not faces:
        raise file_error(path, _NOT_DEEPFACE)
    people = _people(path, list(faces))
    model = _model(path)
    # A number takes a byte at least, unless the file refers to one list again and again.
    numbers_left = size + 16 * MAX_DIM
    for number, photo in enumerate(photos, 1):
        id = None
        try:
            if photo is None:
                raise Fault("has no 'identity' and 'embedding'")
            identity, embedding = photo
            id = people[identity]
            if id is None:
                raise Fault(f"{quoted(identity)} lies too deep; use person/photo.jpg or person.jpg")
            if embedding is None:
                raise Fault(f"DeepFace found no face in {quoted(identity)}")
            # Strangers in the background would pass as the person.
            if faces[identity] > 1 and PurePosixPath(identity).suffix:
                raise Fault(
                    f"DeepFace found {faces[identity]} faces in {quoted(identity)}; "
                    "crop the photo to one"
                )
            vector = pickles.numbers(embedding, MAX_DIM + 1)
        except Fault as fault:
            yield Record(number, id, fault)
            continue
        numbers_left -= vector.size
        if numbers_left < 0:
            problem = "repeats its vectors: a pickle may give at most one number for each byte"
            raise file_error(path, problem, LimitError)
        yield Record(number, id, vector, model)


def _people(path: str, identities: list[str]) -> dict[str, str | None]:
    """Whom each photo shows, as a folder of `person/photo.jpg` or `person.jpg` says."""
    photos = [PurePosixPath(identity.replace("\\", "/")) for identity in identities]
    levels = zip(*(photo.parts[:-1] for photo in photos), strict=False)
    root = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    # DeepFace saves the file in the root, which tells a database of one person from a flat one.
    home = Path(path).absolute().parent.name
    flat = all(len(photo.parts) == len(root) + 1 for photo in photos)
    if flat and root[-2:-1] == [home] and root[-1] != home:
        root.pop()

    def person(photo: PurePosixPath) -> str | None:
        inside = photo.parts[len(root) :]
        if len(inside) == 1:
            return photo.stem if photo.suffix.lower() in images.SUFFIXES else photo.name
        return inside[0] if len(inside) == 2 else None

    return {identity: person(photo) for identity, photo in zip(identities, photos, strict=True)}


def _model(path: str) -> str | None:
    match = _FILE_NAME.fullmatch(Path(path).stem)
    if match is None:
        return None
    name = next(filter(None, match.groups())).lower()
    return f"deepface:{name.replace('-', '').replace('vgg_face', 'vggface')}"
