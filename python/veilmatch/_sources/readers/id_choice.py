"""The one rule by which every format chooses the column, field or array that holds the ids.

Rows with one id become one person, so a wrong choice would let one person pass as another.
"""

from collections.abc import Container, Iterable, Sequence

from ..._text import quoted
from ..files import Fault
from ..source import NO_COLUMN, IdDoubt
from . import names


def choose_id(
    fields: Sequence[str], id_column: str | None, untitled: Container[str] = ()
) -> int | None:
    """Which of the fields holds the ids, or None if none could. Raises unless that is plain.

    `id_column` is the user's choice. The `untitled` fields have names that their writer did not
    choose, as "column 1" and pandas's index have.
    """
    if id_column is not None:
        return None if id_column == NO_COLUMN else _chosen(fields, id_column)
    ranks = {
        at: names.LABEL_RANK if name in untitled else names.id_rank(name)
        for at, name in enumerate(fields)
        if could_be_id(name)
    }
    if not ranks:
        return None
    best = min((rank for rank in ranks.values() if rank is not None), default=None)
    first, *tied = (at for at, rank in ranks.items() if rank == best)
    others = [fields[at] for at in ranks if at != first]
    if best is None or tied or not _is_plain(fields[first], others, fields[first] in untitled):
        raise doubt([fields[first], *sorted(others, key=lambda name: names.id_rank(name) is None)])
    return first


def _is_plain(name: str, others: list[str], untitled: bool) -> bool:
    # A face's number may only count the faces in a photo.
    if untitled or names.plain(name) == "face_id":
        return all(map(names.names_a_sample, others)) and (untitled or not others)
    if names.is_vague_id(name):
        return False
    # In DeepFace's databases, `id` numbers the faces, and `img_name` is a person or a photo.
    if names.id_rank(name) == 0 and "img_name" in map(names.plain, others):
        return False
    # A label may be a class, and many people have a photo named 1.jpg.
    if names.names_a_sample(name) or names.plain(name).rstrip("s") in ("label", "key"):
        return all(names.id_rank(other) is not None for other in others)
    return True


def could_be_id(name: str) -> bool:
    return not (names.is_detail(name) or names.is_vector(name))


def position(fields: Sequence[str], id_column: str) -> int | None:
    """Of the field that the user named, exactly or else nearly. 2 may stand for "column 2"."""
    nearly = {names.plain(id_column), names.plain(f"column {id_column}")}
    found = [at for at, name in enumerate(fields) if name == id_column]
    found = found or [at for at, name in enumerate(fields) if names.plain(name) in nearly]
    if len(found) > 1:
        raise Fault(f"has the name {quoted(id_column)} twice; rename one", IdDoubt)
    return found[0] if found else None


def _chosen(fields: Sequence[str], id_column: str) -> int:
    at = position(fields, id_column)
    if at is None:
        others = names.listed(filter(could_be_id, fields))
        advice = f"give {others}" if others else "nothing in it could be the id"
        raise Fault(f"has no {quoted(id_column)} to take ids from; {advice}", IdDoubt)
    return at


def doubt(fields: Iterable[str]) -> Fault:
    return Fault(
        f"{names.listed(fields)} could be the id; choose with --id-column NAME (id_column= in "
        f"Python), or give --id-column {NO_COLUMN} if the file does not say who is who",
        IdDoubt,
    )
