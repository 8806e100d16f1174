"""The columns of a Parquet file, a few pages at a time, whatever the size of its row groups."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..._common.extras import require
from ..._text import quoted
from ...errors import LimitError
from ..files import Fault, file_size
from ..source import CHUNK_BYTES, MAX_CHUNK_ROWS, MAX_DIM, TOO_WIDE, chunk_rows

#: How many times its size a file may expand to, at 8 bytes a value, once past `_FREE_BYTES`.
MAX_EXPANSION = 500
_FREE_BYTES = 64 * 10**6

# Each open column holds a page and a dictionary, a few megabytes in all. So a table with a column
# for each entry is read one column at a time into a slab of rows, and a row group that is larger
# than the slab is decoded again for each slab.
_SLAB_BYTES = 128 * 10**6
_BUFFER_BYTES = 1 << 16
# Only decoding shows how long texts are.
_TEXT_ROWS = 256


class ParquetFile:
    def __init__(self, file: IO[bytes]) -> None:
        self.arrow = require("pyarrow", "tables")
        self._room = _FREE_BYTES + MAX_EXPANSION * file_size(file)
        #: The bytes that each column of each row group is known to expand to.
        self._sizes = Counter[tuple[int, str]]()
        self._reader = require("pyarrow.parquet", "tables").ParquetFile(
            file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        self.schema = self._reader.schema_arrow
        self._metadata = self._reader.metadata
        #: The first stored column of each field; a struct has several.
        self._leaves: dict[str, int] = {}
        for leaf, parts in enumerate(self._reader.reader.column_paths):
            self._leaves.setdefault(parts[0], leaf)
        self.group_rows = [
            self._metadata.row_group(group).num_rows
            for group in range(self._metadata.num_row_groups)
        ]

    def arrays(self, group: int, name: str, most_rows: int = MAX_CHUNK_ROWS) -> Iterator[Any]:
        """One column of a row group, in arrays of bounded size."""
        leaf, count, kind = self._leaves[name], self.group_rows[group], self.schema.field(name).type
        stored = self._metadata.row_group(group).column(leaf)
        # A null takes as much room as a list of fixed length.
        fixed_width = getattr(getattr(kind, "storage_type", kind), "list_size", 1)
        values = max(stored.num_values, fixed_width * count)
        if values > MAX_DIM * count:
            raise Fault(f"column {quoted(name)}: {TOO_WIDE}", LimitError)
        self._expand(group, name, 8 * values)

        rows = min(most_rows, CHUNK_BYTES // (8 * max(1, values // count)))
        if stored.physical_type == "BYTE_ARRAY":
            rows = min(rows, _TEXT_ROWS)
        size, reader = 0, self._reader.reader
        for batch in reader.iter_batches(max(1, rows), [group], [leaf], use_threads=False):
            array = batch.column(0)
            if isinstance(array, self.arrow.ExtensionArray):
                array = array.storage
            if isinstance(array, self.arrow.DictionaryArray):
                array = array.dictionary_decode()
            self._expand(group, name, size := size + array.nbytes)
            yield array

    def _expand(self, group: int, name: str, size: int) -> None:
        """A column counts once, however often it is decoded."""
        growth = max(0, size - self._sizes[group, name])
        self._sizes[group, name] += growth
        self._room -= growth
        if self._room < 0:
            raise Fault(
                f"a Parquet file may expand to at most {MAX_EXPANSION} times its size; "
                "write it again with compression='none' and use_dictionary=False",
                LimitError,
            )

    def tables(self, group: int, names: Sequence[str]) -> Iterator[NDArray[Any]]:
        """Columns of numbers side by side, a few megabytes at a time. A null is NaN."""
        narrow = all(self.schema.field(name).type == self.arrow.float32() for name in names)
        dtype = np.dtype(np.float32 if narrow else np.float64)
        count, step = self.group_rows[group], chunk_rows(len(names), dtype)
        slab_rows = max(1, min(count, _SLAB_BYTES // (len(names) * dtype.itemsize)))
        slab = np.empty((len(names), slab_rows), dtype)
        for start in range(0, count, slab_rows):
            part = slab[:, : count - start]
            for column, name in zip(part, names, strict=True):
                self._fill(column, group, name, start)
            for at in range(0, part.shape[1], step):
                yield part[:, at : at + step].T.copy()

    def _fill(self, out: NDArray[Any], group: int, name: str, start: int) -> None:
        stop, at = start + len(out), 0
        for array in self.arrays(group, name):
            low, high = max(at, start), min(at + len(array), stop)
            if low < high:
                # Widening a signalling NaN warns.
                with np.errstate(invalid="ignore"):
                    out[low - start : high - start] = self.numbers(array[low - at : high - at])
            at += len(array)
            if at >= stop:
                return
        raise ValueError("a column is shorter than its row group")

    def numbers(self, array: Any) -> NDArray[Any]:
        """A null is NaN."""
        if not self.arrow.types.is_floating(array.type):
            array = array.cast(self.arrow.float64(), safe=False)
        values: NDArray[Any] = array.to_numpy(zero_copy_only=False)
        return values
