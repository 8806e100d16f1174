"""Finding the vectors, and whose they are, in parsed JSON."""

from collections.abc import Iterable, Iterator, Set
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import iris
from ..._text import quoted
from ...errors import LimitError, TemplateError
from . import names
from .json_stream import MAX_DEPTH, TOO_DEEP, LongList, LongObject, Members
from .numbers import NO_VECTOR, SHORTENED, bare_number, is_shortened, parse_entries, parse_vector
from .records import Fault

# An object with more members is keyed by id, or has a member for each entry.
_MOST_FIELDS = 64
_SIBLINGS_COMPARED = 32
_WRAPPERS = frozenset(
    {"data", "faces", "items", "points", "records", "result", "results", "rows", "people", "users"}
)
_BOXES = frozenset({"facial_area", "box"})
_IRIS_MODELS = {256 * 64: "open-iris", 200 * 64: "iris-mpc"}
_ABSENT = object()


class Found(NamedTuple):
    id: str | None
    vector: NDArray[Any] | Fault
    model: str | None = None


def shared_names(values: Iterable[object]) -> Set[str]:
    """The names that the first objects of a list all have. Those are fields, and no ids."""
    objects = [
        {name for name, _ in value}
        for value in islice(values, _SIBLINGS_COMPARED)
        if isinstance(value, Members)
    ]
    return set.intersection(*objects) if len(objects) > 1 else set()


def find(
    value: object, id: str | None = None, depth: int = 0, fields: Set[str] = frozenset()
) -> Iterator[Found]:
    """`id` is what the value's surroundings call it, and `fields` what its siblings share."""
    try:
        if depth > MAX_DEPTH:
            raise Fault(TOO_DEEP, LimitError)
        if isinstance(value, Members | LongObject):
            yield from _in_object(value, id, depth + 1, fields)
        elif isinstance(value, LongList) or (isinstance(value, list) and _nests(value)):
            yield from _in_list(value, id, depth + 1)
        elif value != [] or depth:
            yield Found(id, _vector(value))
    except Fault as fault:
        yield Found(id, fault)


def _nests(value: list[object]) -> bool:
    return any(isinstance(item, list) for item in value[:_SIBLINGS_COMPARED])


def _in_list(items: list[Any] | LongList, id: str | None, depth: int) -> Iterator[Found]:
    if isinstance(items, list):
        if len(items) == 2 and type(items[0]) in (str, int) and id is None:
            yield from find(items[1], str(items[0]), depth)
            return
        faces = sum(isinstance(i, Members) and not _BOXES.isdisjoint(dict(i)) for i in items)
        if id is not None and faces > 1:
            raise Fault(
                f"has {faces} faces, which may be of different people; keep one, "
                "or give each photo a list of its own"
            )
    rest = iter(items)
    first = list(islice(rest, _SIBLINGS_COMPARED))
    fields = shared_names(first)
    for item in chain(first, rest):
        yield from find(item, id, depth, fields)


def _in_object(
    members: Members | LongObject, id: str | None, depth: int, fields: Set[str]
) -> Iterator[Found]:
    first = members if isinstance(members, Members) else list(islice(members, _MOST_FIELDS + 1))
    if len(first) > _MOST_FIELDS and sum(isinstance(v, list) for _, v in first) > _MOST_FIELDS // 2:
        yield from _keyed_by_id(members, id, depth, fields)
        return
    record = {names.plain(name): value for name, value in first}
    holders = [(name, value) for name, value in first if names.is_vector(name)]
    if {"columns", "data"} <= record.keys():
        raise Fault("is a table in pandas's split form; save it with to_json(orient='records')")

    if "iris_codes" in record or "mask_codes" in record:
        yield _iris(record, _own_id(first, id, guess=True))
    elif holders and not _has_rival(first, holders):
        yield from _in_record(first, record, _holder(holders), id, depth)
    elif wrapped := [v for name, v in record.items() if name in _WRAPPERS and _is_collection(v)]:
        for value in wrapped:
            yield from find(value, _own_id(first, id, guess=False) if depth > 1 else id, depth)
    elif any(names.id_rank(name) is not None and _is_scalar(value) for name, value in first):
        id = _own_id(first, id, guess=False)
        try:
            yield Found(id, _unnamed_vector(first))
        except Fault as fault:
            yield Found(id, fault)
    elif holders:
        raise Fault(
            f"{quoted(holders[0][0])} could be an id or the name of a field; "
            'save records such as {"id": ..., "embedding": [...]}'
        )
    else:
        yield from _keyed_by_id(members, id, depth, fields)


def _has_rival(members: list[tuple[str, Any]], holders: list[tuple[str, Any]]) -> bool:
    """Whether the object may be keyed by id, and someone's id is a word such as "vector"."""
    if any(names.id_rank(name) is not None for name, _ in members):
        return False
    vector = holders[0][1]
    return isinstance(vector, list) and any(
        type(value) is type(vector) and len(value) == len(vector)
        for name, value in members
        if not names.is_vector(name) and not names.is_detail(name) and not _is_collection(value)
        if not _is_collection(vector)
    )


def _holder(holders: list[tuple[str, Any]]) -> object:
    best = [pair for pair in holders if names.plain(pair[0]) in ("embedding", "embeddings")]
    best = best or [pair for pair in holders if not _is_scalar(pair[1])] or holders[:1]
    if len(best) > 1:
        raise Fault(
            f"{names.listed(name for name, _ in best)} could be the embedding; "
            "name just one of them 'embedding'"
        )
    return best[0][1]


def _in_record(
    members: list[tuple[str, Any]], record: dict[str, Any], held: object, id: str | None, depth: int
) -> Iterator[Found]:
    columns = [
        (rank, name, value)
        for name, value in members
        if (rank := names.id_rank(name)) is not None
        and isinstance(value, list | LongList | LongObject)
    ]
    # A collection may have a name beside its list of ids, and a person a list of files.
    own = [
        rank
        for name, value in members
        if _is_scalar(value) and (rank := names.id_rank(name)) is not None
    ]
    columns = [column for column in columns if all(column[0] <= rank for rank in own)]
    if columns and _is_collection(held):
        ids = columns[names.likeliest_id([(rank, name) for rank, name, _ in columns])][2]
        yield from _in_columns(ids, held, depth)
        return
    id = _own_id(members, id, guess=not _is_collection(held) or depth > 1)
    model = record["model"] if tuple(record) == names.OWN_FIELDS else None
    for found in find(held, id, depth):
        yield found._replace(model=model) if model and isinstance(model, str) else found


def _in_columns(ids: Any, vectors: Any, depth: int) -> Iterator[Found]:
    """A list of ids beside a list of vectors, or pandas's two objects keyed by row."""
    keyed = isinstance(ids, Members | LongObject)
    # Past a gap nobody knows whose a vector is, so the lengths come first.
    unequal = Fault("its ids and its vectors do not line up; give one id for each vector")
    if keyed != isinstance(vectors, Members | LongObject):
        raise unequal
    pairs: Iterator[tuple[Any, Any]] = zip_longest(ids, vectors, fillvalue=_ABSENT)
    for id, vector in pairs:
        if id is _ABSENT or vector is _ABSENT or (keyed and id[0] != vector[0]):
            raise unequal
    for id, vector in zip(ids, vectors, strict=True):
        try:
            text = _id_text(id[1] if keyed else id)
        except Fault as fault:
            yield Found(None, fault)
        else:
            yield from find(vector[1] if keyed else vector, text, depth)


def _keyed_by_id(
    members: Members | LongObject, id: str | None, depth: int, fields: Set[str]
) -> Iterator[Found]:
    if (
        id is not None
        or members == []
        or (isinstance(members, Members) and fields & dict(members).keys())
    ):
        if members == [] and depth == 1 and not fields:
            return
        raise Fault(f"{NO_VECTOR}; name its vector 'embedding', and its id 'id'")
    for row, (name, value) in enumerate(members):
        # pandas keys records by their row number; any other key is a better id than a label.
        if isinstance(value, Members) and name != str(row):
            value = Members(
                pair for pair in value if (names.id_rank(pair[0]) or 0) < names.LABEL_RANK
            )
        yield from find(value, name, depth)


def _own_id(members: list[tuple[str, Any]], outer: str | None, guess: bool) -> str | None:
    ranked = [
        (rank, name, value)
        for name, value in members
        if (rank := names.id_rank(name)) is not None and _is_scalar(value)
    ]
    # A person's record may list her photos, each with a file name.
    ranked = [found for found in ranked if outer is None or found[0] <= names.LABEL_RANK]
    if not ranked and guess and outer is None:
        ranked = [
            (0, name, value)
            for name, value in members
            if isinstance(value, str)
            and not (names.is_detail(name) or names.is_vector(name) or name.endswith("_codes"))
        ]
    if not ranked:
        return outer
    return _id_text(ranked[names.likeliest_id([(rank, name) for rank, name, _ in ranked])][2])


def _id_text(value: object) -> str:
    if value is None:
        return ""
    if type(value) not in (str, int):
        shown = quoted(str(value).lower()) if _is_scalar(value) else "a list or an object"
        raise Fault(f"its id is {shown}; ids must be text or integers")
    return str(value)


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)


def _is_collection(value: object) -> bool:
    """Whether it could hold several vectors."""
    if isinstance(value, list) and not isinstance(value, Members):
        return not value or _nests(value)
    return not _is_scalar(value)


def _unnamed_vector(members: list[tuple[str, Any]]) -> NDArray[np.float64]:
    """The only list in a record, or its members d0, d1, d2..."""
    lists = [(n, v) for n, v in members if type(v) is list and v and not names.is_detail(n)]
    lists = [(name, value) for name, value in lists if type(value[0]) in (int, float)]
    if len(lists) > 1:
        raise Fault(
            f"{names.listed(name for name, _ in lists)} could be the embedding; "
            "name one of them 'embedding'"
        )
    if lists:
        return _vector(lists[0][1])
    families = names.families(enumerate(name for name, _ in members))
    if families and 2 * len(families[0]) > len(members):
        return _vector([members[at][1] for at in families[0]])
    raise Fault(NO_VECTOR)


def _iris(record: dict[str, Any], id: str | None) -> Found:
    try:
        row = iris.template(record)
    except TemplateError as error:
        return Found(id, Fault(str(error)))
    return Found(id, row, _IRIS_MODELS.get(row.size, "open-iris"))


def _vector(value: object) -> NDArray[np.float64]:
    if isinstance(value, str) and bare_number(value) is None:
        return parse_vector(value)
    if not isinstance(value, list) or not value:
        raise Fault(NO_VECTOR)
    if set(map(type, value)) <= {int, float}:
        try:
            return np.array(value, np.float64)
        except OverflowError:
            raise Fault("holds an integer that is too large for an embedding") from None
    for at, entry in enumerate(value, 1):
        if isinstance(entry, str) and is_shortened(entry):
            raise Fault(SHORTENED)
        if type(entry) not in (int, float, str) or "," in str(entry):
            shown = quoted(str(entry)) if _is_scalar(entry) else "a list or an object"
            shown = "null" if entry is None else shown
            raise Fault(f"entry {at} of the vector is {shown}, which is not a number")
    return parse_entries(",".join(map(str, value)))
