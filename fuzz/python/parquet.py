"""Parquet: the limits on what pyarrow takes, and the choice of columns."""

import io
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from _harness import DIM, IDS, ROWS, Outcome, fuzz, read, saved

# libFuzzer sees only memory that has been touched, and pyarrow's own is not set to zero.
_MOST_RESERVED = 1 << 30


def _file(columns: dict[str, Any], note: object = None, **options: Any) -> bytes:
    file = io.BytesIO()
    table = pa.table(columns, metadata={"pandas": json.dumps(note)} if note else None)
    plain = {"compression": "none", "store_schema": bool(note), "write_statistics": False}
    pq.write_table(table, file, **plain | options)
    return file.getvalue()


def seeds() -> Iterator[bytes]:
    rows = ROWS.tolist()
    lists = {"id": IDS, "embedding": rows}
    wide = {f"d{at}": column for at, column in enumerate(ROWS.astype(np.float32).T)}
    yield _file(lists)
    yield _file(lists, row_group_size=2, data_page_version="2.0", compression="zstd")
    yield _file(lists, compression="snappy", write_statistics=True, write_page_checksum=True)
    encodings = {"id": "DELTA_BYTE_ARRAY", "v": "DELTA_LENGTH_BYTE_ARRAY"}
    yield _file(
        {"id": IDS, "v": list(map(str, rows))}, use_dictionary=False, column_encoding=encodings
    )
    encodings = {"id": "DELTA_BINARY_PACKED", "d0": "BYTE_STREAM_SPLIT"}
    yield _file({"id": [7, 9, 8]} | wide, use_dictionary=False, column_encoding=encodings)
    yield _file({"box": [{"x": 1}] * 3, "name": IDS, "v": [[Decimal("0.5"), Decimal(2)]] * 3})
    yield _file({"b0": [True, False, True], "b1": [False, True, True]})
    keys = pa.array([bytes([n]) * 16 for n in range(3)], pa.uuid())
    yield _file({"id": keys, "v": pa.array(rows, pa.list_(pa.float32(), DIM))}, store_schema=True)
    photos = [f"db/{id}/1.jpg" for id in IDS]
    yield _file({"identity": photos, "hash": IDS, "embedding": rows, "target_x": [1, 2, 3]})
    yield _file({"id": pa.array(IDS).dictionary_encode(), "v": rows}, store_schema=True)
    index = {"kind": "range", "name": "id", "start": 5, "stop": 8, "step": 1}
    yield _file(wide, {"index_columns": [index]})


def check(data: bytes) -> Outcome:
    reserved = pa.default_memory_pool().max_memory()
    path = saved("table.parquet", data)
    outcome = read(path, DIM if len(data) % 2 else None)
    assert pa.default_memory_pool().max_memory() <= max(reserved, _MOST_RESERVED)
    return outcome


if __name__ == "__main__":
    fuzz(seeds, check)
