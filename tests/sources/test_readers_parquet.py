"""Parquet files."""

import base64
import json
import struct
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.binary_files import (
    LISTS,
    TABLES,
    WIDE,
    parquet,
)
from support.reading import IDS, ROWS, read, reader_of
from veilmatch.errors import LimitError, SourceError


@pytest.mark.parametrize("options", [{}, {"row_group_size": 3, "data_page_version": "2.0"}])
@pytest.mark.parametrize("shape", TABLES)
def test_parquet(tmp_path, shape, options):
    result = read(parquet(tmp_path, TABLES[shape], **options))
    assert result.is_clean()
    assert result.places == [0, 1, 2, 3]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
def test_parquet_entries_of_other_types(tmp_path, dtype):
    rows = (ROWS * 20).astype(dtype)
    for columns in ({"v": list(rows)}, dict(zip(WIDE, rows.T, strict=True))):
        assert read(parquet(tmp_path, columns)).is_clean(None, rows)


def test_parquet_ids_that_are_not_text(tmp_path):
    assert read(parquet(tmp_path, {"id": [7, 8, 9, 2**62]} | WIDE)).ids[::3] == ["7", str(2**62)]
    keys = [uuid.UUID(int=n) for n in range(4)]
    column = pa.array([key.bytes for key in keys], pa.uuid())
    assert read(parquet(tmp_path, {"id": column} | WIDE)).ids == list(map(str, keys))


@pytest.mark.parametrize(
    ("name", "start", "ids"), [(None, 0, None), ("id", 0, list("0123")), (None, 5, list("5678"))]
)
def test_an_index_that_pandas_keeps_as_a_range(tmp_path, name, start, ids):
    index = {"kind": "range", "name": name, "start": start, "stop": start + 4, "step": 1}
    metadata = {"pandas": json.dumps({"index_columns": [index]})}
    assert read(parquet(tmp_path, WIDE, metadata)).is_clean(ids)


def test_bad_parquet_rows(tmp_path):
    ids, vectors = ["x", "y", None, *IDS], [None, [0.5], LISTS[0], *LISTS]
    result = read(parquet(tmp_path, {"id": ids, "embedding": vectors}))
    for row, cause in enumerate(["has no embedding", "has 1 number", "has no id"]):
        assert cause in result.bad.pop(row)
    assert result.is_clean()


@pytest.mark.usefixtures("unconfined")
def test_a_wide_row_group_is_read_in_slabs(tmp_path, monkeypatch):
    monkeypatch.setattr("veilmatch._sources.readers.parquet_file._SLAB_BYTES", 7000)
    monkeypatch.setattr("veilmatch._sources.readers.parquet_file.CHUNK_BYTES", 1000)
    monkeypatch.setattr("veilmatch._sources.source.CHUNK_BYTES", 1000)
    rows = np.random.default_rng(0).normal(size=(500, 12))
    assert read(parquet(tmp_path, dict(zip(WIDE, rows.T, strict=True)))).is_clean(None, rows)


@pytest.mark.usefixtures("unconfined")
def test_one_large_row_group_streams(tmp_path, monkeypatch):
    monkeypatch.setattr("veilmatch._sources.readers.parquet_file.CHUNK_BYTES", 1 << 18)
    monkeypatch.setattr("veilmatch._sources.readers.records.CHUNK_BYTES", 1 << 18)
    values = np.random.default_rng(0).random(20_000 * 256)
    path = parquet(tmp_path, {"embedding": pa.FixedSizeListArray.from_arrays(values, 256)})
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in reader_of(path).read(str(path), 256, None)]
    assert len(held) > 100
    assert max(held) < path.stat().st_size / 4


def test_parquet_bombs_are_refused(tmp_path):
    zeros = np.zeros(12_000_000, np.int8)
    with pytest.raises(LimitError, match="at most 500 times its size"):
        read(parquet(tmp_path, {"v": pa.FixedSizeListArray.from_arrays(zeros, 60_000)}))
    with pytest.raises(LimitError, match="at most 65,536 entries"):
        read(parquet(tmp_path, {"v": [zeros[:100_000]]}))
    with pytest.raises(LimitError, match="at most 500 times its size"):
        read(parquet(tmp_path, {"id": ["a" * 10**8], "v": [[1, 2]]}, compression="zstd"))


def zigzag(number):
    """A positive integer, as Thrift writes it."""
    digits = [2 * number >> shift & 0x7F for shift in range(0, (2 * number).bit_length(), 7)]
    return bytes(digit | 0x80 for digit in digits[:-1]) + bytes(digits[-1:])


def altered(path, old, new):
    """With the first `old` replaced. Nothing that a test goes on to need may move."""
    data = path.read_bytes()
    assert old in data
    return data.replace(old, new, 1)


PLAIN = {"compression": "none", "write_statistics": False, "store_schema": False}


def test_a_dictionary_cannot_claim_more_entries_than_the_file_could_hold(tmp_path):
    path = parquet(tmp_path, {"v": [[0.5, 1.5]]}, **PLAIN)
    # Four more bytes of header, and four fewer of the first entry.
    old = b"\x15\x20\x4c\x15\x04\x15\0\x12\0\0" + bytes(4)
    new = b"\x15\x18\x4c\x15" + zigzag(2**28) + b"\x15\0\x12\0\0"
    with pytest.raises(LimitError, match=r"more than 1\.0 GB of memory"):
        read(path, altered(path, old, new))


def test_a_forged_count_inside_a_page_takes_no_more_than_the_limit(tmp_path):
    encoding = {"use_dictionary": False, "column_encoding": {"id": "DELTA_LENGTH_BYTE_ARRAY"}}
    path = parquet(tmp_path, {"id": ["a" * 16], "v": [[0.5, 1.5]]}, **PLAIN, **encoding)
    # A block's size, its miniblocks, the count of texts, and the first one's length.
    old = b"\x80\x01\x04\x01\x20" + b"a" * 9
    new = zigzag(2**29) + b"\x01" + zigzag(2**28) + b"\x20\0\0"
    with pytest.raises(LimitError, match=r"more than 1\.0 GB of memory"):
        read(path, altered(path, old, new))


@pytest.mark.parametrize(
    "disguise",
    [b"\x06\x04\x20", b"\x05\x04\x20", b"\x05" + zigzag(2**16 + 2) + b"\x20"],
    ids=["another type", "repeated", "number past 16 bits"],
)
def test_a_second_field_does_not_hide_the_size_of_a_page(tmp_path, disguise):
    path = parquet(tmp_path, {"v": [[0.5, 1.5]]}, **PLAIN)
    added = zigzag(2**30) + disguise + b"\x05\x06"
    data = altered(path, b"\x20\x15\x20\x4c", added + zigzag(19 - len(added) - 1) + b"\x4c")
    at = data.index(struct.pack("<d", 0.5))
    with pytest.raises((LimitError, SourceError), match="damaged"):
        read(path, data[:at] + data[at + len(added) - 2 :])


def test_a_list_in_the_footer_is_read_as_pyarrow_reads_it(tmp_path):
    path = parquet(tmp_path, {"v": LISTS}, **PLAIN)
    # The encodings, which are integers, are said to be text.
    assert read(path, altered(path, b"\x19\x35", b"\x19\x38")).is_clean(None)
    assert pq.read_table(path)["v"].to_pylist() == LISTS


@pytest.mark.usefixtures("unconfined")
def test_pages_that_are_shared_count_each_time(tmp_path, monkeypatch):
    path = parquet(tmp_path, {"v": [ROWS.ravel()] * 2}, row_group_size=1, **PLAIN)
    second = pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset
    # The second row group is cut out, and its dictionary's offset is made the first one's.
    data = altered(path, b"\x26" + zigzag(second) + b"\x29", b"\x26\x88\0\x29")
    footer = data[-8 - int.from_bytes(data[-8:-4], "little") :]
    monkeypatch.setattr("veilmatch._sources.readers.parquet_file.MAX_EXPANSION", 0)
    monkeypatch.setattr("veilmatch._sources.readers.parquet_file._FREE_BYTES", ROWS.nbytes * 3 // 2)
    with pytest.raises(LimitError, match="may expand to at most"):
        read(path, data[:second] + footer)


def test_nulls_count_at_the_width_of_their_fixed_lists(tmp_path):
    path = parquet(tmp_path, {"v": pa.array([None] * 64, pa.list_(pa.float64(), 77))})
    schema = pq.read_metadata(path).metadata[b"ARROW:schema"]
    wider = base64.b64decode(schema).replace(struct.pack("<i", 77), struct.pack("<i", 70_000))
    with pytest.raises(LimitError, match="at most 65,536 entries"):
        read(path, altered(path, schema, base64.b64encode(wider)))


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.usefixtures("unconfined")
def test_a_repeated_text_counts_each_time(tmp_path, monkeypatch, store_schema):
    monkeypatch.setattr("veilmatch._sources.readers.parquet_file._FREE_BYTES", 0)
    ids = pa.DictionaryArray.from_arrays([0] * 2000, ["x" * 2000])
    columns = {"id": ids, "v": [[1, 2]] * 2000}
    path = parquet(tmp_path, columns, write_statistics=False, store_schema=store_schema)
    with pytest.raises(LimitError, match="at most 500 times its size"):
        read(path)


@pytest.mark.usefixtures("unconfined")
def test_every_error_of_pyarrow_is_worded(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise pa.ArrowCapacityError("no room")

    path = parquet(tmp_path, TABLES["list"])
    monkeypatch.setattr(pq, "ParquetFile", fail)
    with pytest.raises(SourceError, match="no room"):
        read(path)


def test_no_damage_to_a_footer_aborts_the_process(tmp_path):
    path = parquet(tmp_path, {"v": LISTS}, store_schema=False)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole) - 8 - int.from_bytes(whole[-8:-4], "little"), len(whole)):
        try:
            read(path, whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :])
        except (SourceError, LimitError):
            refused += 1
    assert refused > 20
