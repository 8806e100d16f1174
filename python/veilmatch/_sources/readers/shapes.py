"""Finding the vectors, and whose they are, in parsed JSON."""

from collections.abc import Iterable, Iterator, Set
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import iris
from ..._text import quoted
from ...errors import LimitError, TemplateError
from ..files import Fault, or_fault
from ..id_files import whole_id
from ..model_names import DEEPFACE_UNNAMED
from . import names
from .id_choice import choose_id, doubt
from .json_stream import MAX_DEPTH, TOO_DEEP, LongList, LongObject, Members
from .numbers import NO_VECTOR, SHORTENED, bare_number, is_shortened, parse_entries, parse_vector

# An object with more members is keyed by id, or has a member for each entry.
_MOST_FIELDS = 64
_SIBLINGS_COMPARED = 32
_WRAPPERS = frozenset(
    {"data", "faces", "items", "points", "records", "result", "results", "rows", "people", "users"}
)
_BOXES = frozenset({"facial_area", "box"})
_IRIS_MODELS = {256 * 64: "open-iris", 200 * 64: "iris-mpc"}
_ABSENT = object()
#: As `id_column`: the keys of an object that is keyed by id.
_KEYS = "keys"


class Found(NamedTuple):
    id: str | None
    vector: NDArray[Any] | Fault
    model: str | None = None


class Scope(NamedTuple):
    """What a value's surroundings say of it."""

    id_column: str | None
    #: The field that first gave an id at each depth. No other may stand in for it later.
    chosen: dict[int, str]
    id: str | None = None
    #: The field that `id` is from, unless it may as well be the name of a collection.
    id_field: str | None = None


def shared_names(values: Iterable[object]) -> Set[str]:
    """The names that the first objects of a list all have. Those are fields, and no ids."""
    objects = [
        {name for name, _ in value}
        for value in islice(values, _SIBLINGS_COMPARED)
        if isinstance(value, Members)
    ]
    return set.intersection(*objects) if len(objects) > 1 else set()


def find(
    value: object, scope: Scope, depth: int = 0, fields: Set[str] = frozenset()
) -> Iterator[Found]:
    """`fields` is what the value's siblings share."""
    try:
        if depth > MAX_DEPTH:
            raise Fault(TOO_DEEP, LimitError)
        if isinstance(value, Members | LongObject):
            yield from _in_object(value, scope, depth + 1, fields)
        elif isinstance(value, LongList) or (isinstance(value, list) and _nests(value)):
            yield from _in_list(value, scope, depth + 1)
        elif value != [] or depth:
            yield Found(scope.id, _vector(value))
    except Fault as fault:
        yield Found(scope.id, fault)


def _nests(value: list[object]) -> bool:
    return any(isinstance(item, list) for item in value[:_SIBLINGS_COMPARED])


def _in_list(items: list[Any] | LongList, scope: Scope, depth: int) -> Iterator[Found]:
    if isinstance(items, list):
        if len(items) == 2 and type(items[0]) in (str, int) and scope.id is None:
            yield from find(items[1], _under_key(scope, str(items[0])), depth)
            return
        faces = sum(isinstance(i, Members) and not _BOXES.isdisjoint(dict(i)) for i in items)
        if scope.id is not None and faces > 1:
            raise Fault(
                f"has {faces} faces, which may be of different people; keep one, "
                "or give each photo a list of its own"
            )
    rest = iter(items)
    first = list(islice(rest, _SIBLINGS_COMPARED))
    fields = shared_names(first)
    for item in chain(first, rest):
        yield from find(item, scope, depth, fields)


def _in_object(
    members: Members | LongObject, scope: Scope, depth: int, fields: Set[str]
) -> Iterator[Found]:
    first = members if isinstance(members, Members) else list(islice(members, _MOST_FIELDS + 1))
    if len(first) > _MOST_FIELDS and sum(isinstance(v, list) for _, v in first) > _MOST_FIELDS // 2:
        yield from _keyed_by_id(members, first, scope, depth, fields)
        return
    record = {names.plain(name): value for name, value in first}
    holders = [(name, value) for name, value in first if names.is_vector(name)]
    if {"columns", "data"} <= record.keys():
        raise Fault("is a table in pandas's split form; save it with to_json(orient='records')")
    labels = [
        value
        for name, value in first
        if names.id_rank(name) is not None
        or names.plain(name) == names.plain(scope.id_column or "?")
    ]

    if "iris_codes" in record or "mask_codes" in record:
        beside = [pair for pair in first if not pair[0].endswith("_codes")]
        yield from _in_record(beside, _iris(record), scope, depth)
    elif holders and not _has_rival(first, holders):
        # The metadata of open-iris's pipeline describe the photo.
        ignored = "metadata" if "iris_template" in record else None
        beside = [pair for pair in first if pair[0] != ignored and not names.is_vector(pair[0])]
        yield from _in_record(beside, _holder(holders), scope, depth)
    elif wrapped := [v for name, v in record.items() if name in _WRAPPERS and _is_collection(v)]:
        if len(wrapped) > 1:
            wrapped = [value for value in wrapped if value != []]
        # The name at the top of a document is the collection's.
        beside = (
            [
                (name, value)
                for name, value in first
                if not any(value is held for held in wrapped)
                if depth > 1 or names.is_model(name) or _is_column(value, wrapped[0])
            ]
            if wrapped
            else []
        )
        for value in wrapped:
            yield from _in_record(beside, value, scope, depth)
    elif any(map(_is_scalar, labels)):
        beside = [
            pair for pair in first if not pair[0][-1:].isdigit() or pair[0] == scope.id_column
        ]
        yield from _in_record(beside, Found(None, or_fault(_unnamed_vector, first)), scope, depth)
    elif holders:
        raise Fault(
            f"{quoted(holders[0][0])} could be an id or the name of a field; "
            'save records such as {"id": ..., "embedding": [...]}'
        )
    elif any(_is_column(value, []) for value in labels) and any(
        map(_is_collection, record.values())
    ):
        raise Fault("has a list of ids, but none of 'embeddings'; give its vectors that name")
    else:
        yield from _keyed_by_id(members, first, scope, depth, fields)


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
    beside: list[tuple[str, Any]], held: object, scope: Scope, depth: int
) -> Iterator[Found]:
    """The vectors in `held`, or the one that it is, with what the fields `beside` it say."""
    fields = list(_flattened(beside, held))
    model = _model(fields)
    column, undecided = None, None
    try:
        if (chosen := _id_field(fields, scope, depth)) and _is_scalar(chosen[1]):
            scope = scope._replace(
                id=_id_text(chosen[1]), id_field=chosen[0] if depth > 1 else None
            )
        elif chosen:
            column = chosen[1]
    except Fault as fault:
        if scope.id_column is None and any(isinstance(v, Members | LongObject) for _, v in fields):
            raise
        # The records inside may yet have ids of their own.
        scope, undecided = scope._replace(id=scope.id if scope.id_column else None), fault

    inside: Iterable[Found]
    if isinstance(held, Found):
        inside = [held._replace(id=scope.id)]
    elif column is None:
        inside = find(held, scope, depth)
    else:
        inside = _in_columns(column, held, scope, depth)
    for found in inside:
        if undecided and found.id is None and not isinstance(found.vector, Fault):
            yield Found(None, undecided)
        elif model and found.model in (None, DEEPFACE_UNNAMED):
            yield found._replace(model=model)
        else:
            yield found


def _flattened(beside: list[tuple[str, Any]], held: object) -> Iterator[tuple[str, Any]]:
    """The single values, the columns, and the values in objects, under names like person.name."""
    several = not isinstance(held, Found) and _is_collection(held)
    for name, value in beside:
        if _is_scalar(value) or (several and _is_column(value, held)):
            yield name, value
        elif isinstance(value, Members):
            yield from ((f"{name}.{inner}", v) for inner, v in value if _is_scalar(v))


def _is_column(value: Any, held: Any) -> bool:
    """Whether it has a text or a whole number for each vector, in a list or keyed by row."""
    if _is_scalar(value):
        return False
    entry: Any = next(iter(value), _ABSENT)
    if isinstance(value, Members | LongObject):
        row = next(iter(held), None) if isinstance(held, Members | LongObject) else None
        return bool(row and entry is not _ABSENT and entry[0] == row[0] and _is_scalar(entry[1]))
    return _is_scalar(entry)


def _model(fields: list[tuple[str, Any]]) -> str | None:
    value: Any = next((value for name, value in fields if names.is_model(name)), None)
    if not _is_scalar(value):
        entries = (pair[1] for pair in value) if isinstance(value, Members | LongObject) else value
        value, *others = set(map(names.model_named, entries))
        if others:
            raise Fault("its vectors are from several models; keep them apart")
    represented = {"facial_area.x", "face_confidence"} <= {name for name, _ in fields}
    return names.model_named(value) or (DEEPFACE_UNNAMED if represented else None)


def _id_field(fields: list[tuple[str, Any]], scope: Scope, depth: int) -> tuple[str, Any] | None:
    if scope.id_column is None:
        fields = _candidates(fields, named=scope.id is not None)
    at = choose_id([name for name, _ in fields], scope.id_column)
    if at is None:
        return None
    name, value = fields[at]
    if scope.id_column is None:
        if scope.id_field and str(value) != scope.id:
            raise doubt([scope.id_field, name])
        if names.plain(usual := scope.chosen.setdefault(depth, name)) != names.plain(name):
            raise doubt([usual, name])
    return name, value


def _candidates(fields: list[tuple[str, Any]], named: bool) -> list[tuple[str, Any]]:
    """`named` says that the record's surroundings have given it an id."""
    ranks = [names.id_rank(name) for name, _ in fields]
    ranked = list(zip(fields, ranks, strict=True))
    # A collection may have a name beside its list of ids.
    listed = [rank for (_, value), rank in ranked if rank is not None and not _is_scalar(value)]
    return [
        (name, value)
        for (name, value), rank in ranked
        if (
            _is_label(name, value)
            if rank is None
            else not _is_scalar(value) or not listed or rank < min(listed)
        )
        # A person's record may list her photos, each with a file name and a pose.
        if not named or (rank is not None and not names.names_a_sample(name))
    ]


def _is_label(name: str, value: Any) -> bool:
    """Whether a field with a name that says nothing could hold ids."""
    if not _is_scalar(value):
        entry = next(iter(value))
        value = entry[1] if isinstance(value, Members | LongObject) else entry
    parent, nested, _ = name.partition(".")
    if (nested and names.is_detail(parent)) or (names.is_index(name) and type(value) is int):
        return False
    return type(value) in (str, int) or (type(value) is float and value > 1 and value.is_integer())


def _in_columns(ids: Any, vectors: Any, scope: Scope, depth: int) -> Iterator[Found]:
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
            yield from find(vector[1] if keyed else vector, scope._replace(id=text), depth)


def _keyed_by_id(
    members: Members | LongObject,
    first: list[tuple[str, Any]],
    scope: Scope,
    depth: int,
    fields: Set[str],
) -> Iterator[Found]:
    if (
        scope.id is not None
        or members == []
        or (isinstance(members, Members) and fields & dict(members).keys())
    ):
        if members == [] and depth == 1 and not fields:
            return
        raise Fault(f"{NO_VECTOR}; name its vector 'embedding', and its id 'id'")
    # A lone list may be the collection, under a name that is not known here.
    several = sum(isinstance(v, list | LongList) and type(v) is not Members for _, v in first) > 1
    for row, (name, value) in enumerate(members):
        # pandas keys records by their row number; any other key is a better id than a label.
        if isinstance(value, Members) and name != str(row) and scope.id_column is None:
            value = Members(
                pair for pair in value if (names.id_rank(pair[0]) or 0) < names.LABEL_RANK
            )
        inner = _under_key(scope, name)._replace(id_field=_KEYS if several else None)
        yield from find(value, inner, depth)


def _under_key(scope: Scope, key: str) -> Scope:
    return scope._replace(id=key) if scope.id_column in (None, _KEYS) else scope


def _id_text(value: object) -> str:
    if value is None:
        return ""
    if type(value) is float and (whole := whole_id(str(value))) != str(value):
        return whole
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


def _iris(record: dict[str, Any]) -> Found:
    version = record.get("iris_code_version") or iris.DEFAULT_VERSION
    try:
        row = iris.template(record, version=version)
    except TemplateError as error:
        return Found(None, Fault(str(error)))
    model = _IRIS_MODELS.get(row.size, "open-iris")
    return Found(None, row, model if version == iris.DEFAULT_VERSION else f"{model}:{version}")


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
