"""Reading a file as the product does, for the tests of the readers."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from veilmatch._sources.readers import READERS
from veilmatch._sources.source import Batch

IDS = ["007", "Zoë Li", "山田", "NA"]
ROWS = np.random.default_rng(4).normal(size=(4, 12)).round(6)


@dataclass
class Read:
    ids: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    places: list = field(default_factory=list)
    models: set = field(default_factory=set)
    #: The message of each bad record, by its place.
    bad: dict = field(default_factory=dict)

    def is_clean(self, ids=IDS, rows=ROWS):
        assert self.bad == {}
        assert self.ids == (ids or [None] * len(rows))
        np.testing.assert_array_equal(self.rows, rows)
        return True


def reader_of(path):
    with Path(path).open("rb") as file:
        head = file.read(4096)
    by_name = (reader for reader in READERS if Path(path).suffix in reader.suffixes)
    return next((reader for reader in READERS if reader.recognises(head)), None) or next(by_name)


def read(path, content=None, dim=None, id_column=None):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return gathered(path, reader_of(path).read(str(path), dim, id_column))


def gathered(path, records):
    result = Read()
    for item in records:
        if isinstance(item, Batch):
            result.ids += item.ids or [None] * len(item.rows)
            result.rows += item.rows.tolist()
            result.places += item.places
            result.models.add(item.model)
        else:
            assert f"{path}, " in str(item.error)
            result.bad[item.place] = str(item.error)
    return result
