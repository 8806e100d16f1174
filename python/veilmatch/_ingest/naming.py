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

from .._common.arguments import path_name
from .._common.ids import id_list, is_id, valid_id
from .._sources.files import changed
from .._sources.formats import claims_input
from .._sources.id_files import read_id_file
from .._sources.media import medium_claimed_by
from .._sources.source import NO_COLUMN, Batch, Record, Source, Unusable, good, size
from .._text import composed, counted, printable, quoted
from ..errors import IdError, SourceError, UsageError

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
    #: Whether nobody but the file has said what its ids are.
    inferred: bool = False

    def label(self, records: Iterable[Record]) -> Iterator[tuple[list[str], Record]]:
        """The ids of each record's rows. A bad record uses up an id, so the next keep theirs."""
        photos: set[str] = set()
        for typed, record in self._as_typed(records):
            ids = list(map(composed, typed))
            if self.inferred and "image" in map(medium_claimed_by, ids[:1]):
                self._refuse_repeated_photos(ids, photos)
            yield ids, record

    def _refuse_repeated_photos(self, ids: list[str], seen: set[str]) -> None:
        """A photo may show several people, and many people have a photo named 1.jpg."""
        for id in ids:
            if id in seen:
                raise IdError(
                    f"{printable(self.source.name)}: has several rows for the photo {quoted(id)}, "
                    "which may be different people; give the ids or, if each such name is one "
                    "person, name their column with --id-column"
                )
            seen.add(id)

    def _as_typed(self, records: Iterable[Record]) -> Iterator[tuple[list[str], Record]]:
        start = 0
        for record in records:
            stop = start + size(record)
            if self.owner is not None:
                yield [self.owner] * size(record), record
            elif self.numbered:
                yield list(map(str, range(start, stop))), record
            elif self.listed is not None:
                if stop > len(self.listed):
                    raise changed(self.source.name)
                yield self.listed[start:stop], record
            elif isinstance(record, Batch):
                # An empty id is refused with its row.
                yield record.ids or [""] * size(record), record
            else:
                yield [record.id or ""], record
            start = stop
        if self.listed is not None and start != len(self.listed):
            raise changed(self.source.name)


def name_rows(
    sources: list[Source | Unusable], ids: object, id_column: str | None
) -> list[Named | Unusable]:
    """Pairs each source with its ids. The last two are as for `Gallery.enroll`."""
    if ids is None:
        found = [_by_itself(s, id_column) if isinstance(s, Source) else s for s in sources]
        named = [item for item in found if isinstance(item, Named)]
        _refuse_shared_names(named)
        _refuse_shared_numbers(named)
        return found
    if is_id(ids):
        id = valid_id(ids)
        if id_column != NO_COLUMN:
            _refuse_several_folders(sources, id)
        return [_all_of(id, s) if isinstance(s, Source) else s for s in sources]
    if id_column not in (None, NO_COLUMN):
        raise UsageError("give either a list of ids or the column that holds them, not both")
    if isinstance(ids, os.PathLike):
        path = path_name(ids, SourceError)
        return list(_by_list(read_id_file(path), printable(path), sources))
    if isinstance(ids, set | frozenset):
        raise IdError("ids: a set has no order to pair with the rows; give a list")
    return list(_by_list(id_list(ids), "ids", sources))


def _all_of(id: str, source: Source) -> Named | Unusable:
    """One owner for a file, unless the file says that it holds several people."""
    if source.count != 1 and source.doubt:
        return Unusable(source.name, source.doubt)
    seen: dict[str, None] = {}
    for own in filter(None, _ids_of(Named(source)) if source.has_ids else ()):
        seen[own] = None
        if len(seen) > 1:
            return _ambiguous(source, _merges(seen, id))
    return Named(source, owner=id)


def _refuse_several_folders(sources: list[Source | Unusable], id: str) -> None:
    """FOLDER/person/file names people as plainly as a column does."""
    people: dict[Path, dict[str, None]] = {}
    for source in sources:
        if isinstance(source, Source) and source.depth > 1:
            folder = Path(source.name).parents[source.depth - 2]
            seen = people.setdefault(folder.parent, {})
            seen[composed(folder.name)] = None
            if len(seen) > 1:
                raise IdError(f"{printable(str(folder.parent))}: {_merges(seen, id)}")


def _merges(people: Iterable[str], id: str) -> str:
    return (
        f"names several people, such as {' and '.join(map(quoted, people))}, who would all become "
        f"{quoted(id)}; leave the id out or, if they are one person, add --id-column {NO_COLUMN}"
    )


def _by_list(ids: list[str], name: str, found: list[Source | Unusable]) -> Iterator[Named]:
    sources = []
    for item in found:
        # Past a file that cannot be used, nobody knows which id belongs to which row.
        if (source := good(item)).depth:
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


def _by_itself(source: Source, id_column: str | None) -> Named | Unusable:
    path = Path(source.name)
    if source.depth > 2:
        return _ambiguous(
            source,
            f"lies too deep; use FOLDER/person/file or FOLDER/person{printable(path.suffix)}",
        )
    # In a person's folder, a lone vector is theirs whatever else is noted beside it.
    if source.doubt and (source.depth, source.count) != (2, 1):
        return Unusable(source.name, source.doubt)
    if source.depth == 2:
        if source.has_ids:
            return _ambiguous(source, "has ids of its own, in a person's folder; enrol it alone")
        return _after(source, path.parent)
    if source.has_ids:
        return Named(source, inferred=id_column is None)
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
            first = first_with.setdefault(composed(item.owner), item)
            if composed(str(first.namesake)) != composed(str(item.namesake)):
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
        yield composed(item.owner)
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
