"""Deciding whose each row of an enrolment is.

Rows with one id become one person, so a wrong guess would let one person pass as another.
Whatever is ambiguous is refused.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

from ._arguments import path_name
from ._ids import id_list, is_id, valid_id
from ._intake import Intake
from ._sources import Batch, Record, Source, Templates, Unusable
from ._sources.formats import claims_input
from ._sources.id_files import read_id_file
from ._sources.source import size
from ._text import counted, printable, quoted
from .errors import IdError, SourceError

_LIKE_A_SUFFIX = re.compile(r"\.[a-zA-Z][a-zA-Z0-9]{1,3}")


@dataclass(frozen=True)
class Named:
    """A source, and whose its records are. With nothing else said, it has ids of its own."""

    source: Source
    #: The id of every record.
    owner: str | None = None
    #: The id of each record, good or bad.
    listed: list[str] | None = None
    numbered: bool = False
    #: The folder or file, less a known suffix, that the owner is named after, if they are.
    namesake: Path | None = None

    def label(self, records: Iterable[Record]) -> Iterator[tuple[list[str], Record]]:
        """The ids of each record's rows. A bad record uses up an id, so the next keep theirs."""
        start = 0
        for record in records:
            stop = start + size(record)
            if self.owner is not None:
                yield [self.owner] * size(record), record
            elif self.numbered:
                yield list(map(str, range(start, stop))), record
            elif self.listed is not None:
                if stop > len(self.listed):
                    raise self.source.changed()
                yield self.listed[start:stop], record
            elif isinstance(record, Batch):
                # An empty id is refused with its row.
                yield record.ids or [""] * size(record), record
            else:
                yield [record.id or ""], record
            start = stop
        if self.listed is not None and start != len(self.listed):
            raise self.source.changed()


def name_rows(
    intake: Intake, value: Templates, name: str, ids: object, id_column: str | None
) -> list[Named | Unusable]:
    """Pairs each source in `value` with its ids. The last two are as for `Gallery.enroll`."""
    if id_column is not None:
        raise IdError("the column of ids cannot be chosen; name it 'id'")
    sources = intake.open(value, name)
    if ids is None:
        found = [_by_itself(s) if isinstance(s, Source) else s for s in sources]
        named = [item for item in found if isinstance(item, Named)]
        _refuse_shared_names(named)
        _refuse_shared_numbers(named)
        return found
    if is_id(ids):
        id = valid_id(ids)
        return [Named(s, owner=id) if isinstance(s, Source) else s for s in sources]
    if isinstance(ids, os.PathLike):
        path = path_name(ids, SourceError)
        return list(_by_list(read_id_file(path), printable(path), sources))
    if isinstance(ids, set | frozenset):
        raise IdError("ids: a set has no order to pair with the rows; give a list")
    return list(_by_list(id_list(ids), "ids", sources))


def _by_list(ids: list[str], name: str, found: list[Source | Unusable]) -> Iterator[Named]:
    sources = []
    for source in found:
        # Past a file that cannot be used, nobody knows which id belongs to which row.
        if isinstance(source, Unusable):
            raise source.error
        if source.depth:
            raise IdError(
                f"{name}: a list of ids cannot be paired safely with the files of a folder; "
                "name the files in order, or leave the ids out"
            )
        sources.append(source)

    starts = [0, *accumulate(source.exact_count() for source in sources)]
    if len(ids) != starts[-1]:
        unit = "file" if sources and all(source.medium for source in sources) else "row"
        raise IdError(
            f"{name}: has {counted(len(ids), 'id')} for {counted(starts[-1], unit)}; "
            f"give one id for each {unit}"
        )
    for source, (start, stop) in zip(sources, pairwise(starts), strict=True):
        yield (
            Named(source, owner=ids[start])
            if source.medium
            else Named(source, listed=ids[start:stop])
        )


def _by_itself(source: Source) -> Named | Unusable:
    path = Path(source.name)
    if source.depth > 2:
        return _ambiguous(
            source,
            f"lies too deep; use FOLDER/person/file or FOLDER/person{printable(path.suffix)}",
        )
    if source.depth == 2:
        if source.has_ids:
            return _ambiguous(source, "has ids of its own, in a person's folder; enrol it alone")
        return _after(source, path.parent)
    if source.has_ids:
        return Named(source)
    if source.count == 1 and (source.named_by_stem or source.depth == 1):
        return _after_file(source, path)
    if source.depth == 1:
        return _ambiguous(
            source,
            "its rows may be one person or many; "
            "move it into that person's folder, or enrol it alone with ids",
        )
    return Named(source, numbered=True)


def _after(source: Source, namesake: Path) -> Named:
    return Named(source, owner=namesake.name, namesake=namesake.absolute())


def _after_file(source: Source, path: Path) -> Named:
    if claims_input(source.name):
        return _after(source, path.with_name(path.stem))
    # `ann.dat` is "ann", but `j.doe` and `j.lee` must not both be "j".
    owner = path.stem if _LIKE_A_SUFFIX.fullmatch(path.suffix) else path.name
    return Named(source, owner=owner, namesake=path.absolute())


def _ambiguous(source: Source, problem: str) -> Unusable:
    return Unusable(source.name, IdError(f"{printable(source.name)}: {problem}"))


def _refuse_shared_names(named: list[Named]) -> None:
    """`alice/0.npy` and `bob/0.npy`, given as files, would both be "0"."""
    first_with: dict[str, Named] = {}
    for item in named:
        if item.namesake is not None and item.owner is not None:
            first = first_with.setdefault(item.owner, item)
            if first.namesake != item.namesake:
                raise _clash(first, item, item.owner)


def _refuse_shared_numbers(named: list[Named]) -> None:
    """A row number says nothing about who a person is, so no other file may use it as an id."""
    numbered = next((item for item in named if item.numbered), None)
    if numbered is None or len(named) == 1:
        return
    numbers = set(_ids_of(numbered))
    for item in named:
        if item is not numbered and (id := next(filter(numbers.__contains__, _ids_of(item)), None)):
            raise _clash(numbered, item, id)


def _ids_of(item: Named) -> Iterator[str]:
    if item.owner is not None:
        yield item.owner
    elif item.numbered and item.source.count is not None:
        yield from map(str, range(item.source.count))
    else:
        # A damaged file is reported when its turn comes, and then gives nobody an id.
        with suppress(SourceError):
            for ids, _ in item.label(item.source.read()):
                yield from ids


def _clash(first: Named, second: Named, id: str) -> IdError:
    cause = "row number" if first.numbered else "name"
    return IdError(
        f"{printable(first.source.name)} and {printable(second.source.name)} would share the id "
        f"{quoted(id)} by {cause} alone, which could merge different people; give the ids"
    )
