"""Parquet, Kaldi's archives and DeepFace's pickles."""

import json
import os
import pickle
import struct
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reading import IDS, ROWS, read, reader_of
from veilmatch.errors import Error, LimitError, SourceError

LISTS = ROWS.tolist()
WIDE = {f"d{at}": column for at, column in enumerate(ROWS.T)}
KEYS = ["007", "Zoë-1", "山田", "NA"]


def parquet(folder, columns, metadata=None, **options):
    pq.write_table(pa.table(columns, metadata=metadata), folder / "table", **options)
    return folder / "table"


TABLES = {
    "list": {"id": IDS, "embedding": LISTS},
    "large list": {"ID": IDS, "v": pa.array(LISTS, pa.large_list(pa.float64()))},
    "fixed size": {"name": IDS, "vector": pa.array(LISTS, pa.list_(pa.float64(), 12))},
    "tensor": {"id": IDS, "embedding": pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS)},
    "text": {"id": IDS, "embedding": list(map(str, LISTS))},
    "categories": {"id": pa.array(IDS).dictionary_encode(), "embedding": LISTS},
    "columns": {"id": IDS} | WIDE,
    "pandas index": WIDE | {"__index_level_0__": IDS},
    "pandas row numbers": {"label": IDS} | WIDE | {"__index_level_0__": [9, 4, 6, 1]},
    "other columns": {
        "area": [{"x": 1, "y": 2}] * 4,
        "bbox": [[1, 2, 3, 4]] * 4,
        "embedding": LISTS,
        "id": IDS,
        "score": [0.5] * 4,
    },
}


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


def test_a_wide_row_group_is_read_in_slabs(tmp_path, monkeypatch):
    monkeypatch.setattr("veilmatch._sources.readers.parquet_file._SLAB_BYTES", 7000)
    monkeypatch.setattr("veilmatch._sources.readers.parquet_file.CHUNK_BYTES", 1000)
    monkeypatch.setattr("veilmatch._sources.readers.parquet_file._OPEN_COLUMNS_BYTES", 5 << 16)
    rows = np.random.default_rng(0).normal(size=(500, 12))
    assert read(parquet(tmp_path, dict(zip(WIDE, rows.T, strict=True)))).is_clean(None, rows)


def test_one_large_row_group_streams(tmp_path, monkeypatch):
    monkeypatch.setattr("veilmatch._sources.readers.parquet_file.CHUNK_BYTES", 1 << 18)
    monkeypatch.setattr("veilmatch._sources.readers.records.CHUNK_BYTES", 1 << 18)
    values = np.random.default_rng(0).random(20_000 * 256)
    path = parquet(tmp_path, {"embedding": pa.FixedSizeListArray.from_arrays(values, 256)})
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in reader_of(path).read(str(path), 256)]
    assert len(held) > 100
    assert max(held) < path.stat().st_size / 4


def test_parquet_bombs_are_refused(tmp_path, monkeypatch):
    zeros = np.zeros(12_000_000, np.int8)
    with pytest.raises(LimitError, match="at most 500 times its size"):
        read(parquet(tmp_path, {"v": pa.FixedSizeListArray.from_arrays(zeros, 60_000)}))
    with pytest.raises(LimitError, match="at most 65,536 entries"):
        read(parquet(tmp_path, {"v": [zeros[:100_000]]}))
    monkeypatch.setattr("veilmatch._sources.readers.parquet_file.MAX_PAGE_BYTES", 10**6)
    with pytest.raises(LimitError, match=r"a page may take at most 1\.0 MB"):
        read(parquet(tmp_path, {"id": ["a" * 2 * 10**6], "v": [[1, 2]]}, compression="zstd"))


def test_no_damage_to_a_footer_aborts_the_process(tmp_path):
    path = parquet(tmp_path, {"v": LISTS}, store_schema=False)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole) - 8 - int.from_bytes(whole[-8:-4], "little"), len(whole)):
        try:
            read(path, whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :])
        except (SourceError, LimitError):
            refused += 1
    assert refused > 20


def pickled(photos, protocol=pickle.HIGHEST_PROTOCOL):
    records = [
        {"identity": identity, "hash": "0f", "embedding": embedding, "target_x": np.int32(3)}
        for identity, embedding in photos
    ]
    return pickle.dumps(records, protocol)


PHOTOS = [(f"db/{id}/1.jpg", row) for id, row in zip(IDS, LISTS, strict=True)]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("vector", [np.ndarray.tolist, np.copy, list, lambda v: v.astype(">f8")])
def test_deepface_pickles(tmp_path, protocol, vector):
    photos = [(identity, vector(np.array(row))) for identity, row in PHOTOS]
    path = tmp_path / "ds_model_facenet512_detector_opencv_aligned_normalization_base_expand_0.pkl"
    result = read(path, pickled(photos, protocol))
    assert result.is_clean()
    assert result.models == {"deepface:facenet512"}


def test_long_vectors_in_the_older_layout(tmp_path):
    rows = np.random.default_rng(0).normal(size=(9, 4001)).tolist()
    rows[3][17] = 0
    data = pickle.dumps([[f"db/{at}.jpg", row, 1, 2, 3, 4] for at, row in enumerate(rows)])
    result = read(tmp_path / "representations_vgg_face.pkl", data)
    assert result.is_clean(list("012345678"), rows)
    assert result.models == {"deepface:vggface"}


@pytest.mark.parametrize(
    ("identities", "people"),
    [
        (["/x/db/ann.jpg", "/x/db/j.r.png"], ["ann", "j.r"]),
        (["C:\\db\\ann\\1.jpg", "C:\\db/bo.jpg"], ["ann", "bo"]),
        (["./db/ann/1.jpg", "./db/ann/2.jpg"], ["ann", "ann"]),
        (["db/ann/1.jpg", "db/old/bo/1.jpg"], ["ann"]),
    ],
)
def test_the_path_of_a_photo_names_the_person(tmp_path, identities, people):
    (tmp_path / "db").mkdir()
    assert read(tmp_path / "db/x.pkl", pickled((i, LISTS[0]) for i in identities)).ids == people


def test_photos_with_no_face_or_several(tmp_path):
    extra = [("db/x/1.jpg", None), ("db/y/1.jpg", LISTS[0]), ("db/y/1.jpg", LISTS[1])]
    result = read(tmp_path / "x.pkl", pickled([*extra, ("db/z.jpg", ["a"]), *PHOTOS]))
    for number, cause in enumerate(["no face", "2 faces", "2 faces", "not a list of numbers"], 1):
        assert cause in result.bad.pop(number)
    assert result.is_clean()


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_runs_no_code(tmp_path, protocol):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(SourceError, match="mkdir', which could run code"):
        read(tmp_path / "x.pkl", pickled([("a.jpg", Payload())], protocol))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x80\x04\x8e" + struct.pack("<Q", 2**40), "damaged"),
        (b"\x80\x04]r\xff\xff\xff\x7f.", "damaged"),
        (b"\x80\x04})" + b"\x85" * 100_000 + b"Ns.", "keys are not text"),
        (b"\x80\x04]" + b"N" * 300_000, "at most 200,000 steps"),
        (pickled([(f"{n}.jpg", row) for row in [[0.5] * 60_000] for n in range(99)]), "repeats"),
        (pickle.dumps({"a": 1}), "not DeepFace's"),
    ],
    ids=["length", "memo", "deep key", "steps", "repeats", "other"],
)
def test_a_hostile_pickle_is_refused(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr("veilmatch._sources.readers.pickles.MAX_STEPS", 200_000)
    with pytest.raises((SourceError, LimitError), match=cause):
        read(tmp_path / "x.pkl", data)


def binary(array):
    kind = {4: b"F", 8: b"D"}[array.itemsize] + {1: b"V ", 2: b"M "}[array.ndim]
    sizes = b"".join(struct.pack("<bi", 4, size) for size in array.shape)
    return b"\0B" + kind + sizes + array.tobytes()


def text(array):
    rows = [" ".join(map(str, row)) for row in np.atleast_2d(array).tolist()]
    return (" [ " if array.ndim == 1 else " [\n  ").encode() + "\n  ".join(rows).encode() + b" ]\n"


def archive(arrays, form, keys=KEYS):
    """The bytes of an ark, and where each of its values starts."""
    data, offsets = b"", []
    for key, array in zip(keys, arrays, strict=True):
        data += f"{key} ".encode()
        offsets.append(len(data))
        data += form(array)
    return data, offsets


@pytest.mark.parametrize("form", [binary, text])
@pytest.mark.parametrize("arrays", [ROWS, ROWS.astype(np.float32), ROWS[:, None]])
def test_kaldi(tmp_path, form, arrays):
    data, offsets = archive(arrays, form)
    assert read(tmp_path / "xvector", data).is_clean(KEYS, arrays.reshape(4, -1))
    (tmp_path / "x.ark").write_bytes(data)
    for target in (tmp_path / "x.ark", "x.ark", "/moved/x.ark"):
        lines = "".join(f"{key} {target}:{at}\r\n" for key, at in zip(KEYS, offsets, strict=True))
        assert read(tmp_path / "list", lines).is_clean(KEYS, arrays.reshape(4, -1))


@pytest.mark.parametrize("form", [binary, text])
def test_bad_kaldi_records(tmp_path, form):
    data, _ = archive([ROWS[0, :5], ROWS[:2], *ROWS], form, ["short", "frames", *KEYS])
    result = read(tmp_path / "x.ark", data)
    assert "has 5 numbers" in result.bad.pop(1)
    assert "matrix of 2 rows" in result.bad.pop(2)
    assert result.is_clean(KEYS)


def test_a_damaged_ark(tmp_path):
    with pytest.raises(SourceError, match="record 4: the archive ends inside a vector"):
        read(tmp_path / "x.ark", archive(ROWS, binary)[0][:-1])
    with pytest.raises(LimitError, match="65,536"):
        read(tmp_path / "x.ark", b"a \0BFV " + struct.pack("<bi", 4, 2**31 - 1))
    assert "cut short" in read(tmp_path / "x.ark", archive(ROWS, text)[0][:-9]).bad[4]


def test_bad_scp_lines(tmp_path):
    (tmp_path / "x.ark").write_bytes(archive(ROWS, binary)[0])
    causes = {
        f"a mkdir {tmp_path}/ran |": "a shell pipe, which is never run",
        "b -": "a shell pipe",
        "c": "names no archive",
        "d gone.ark:4": "is not there",
        "e x.ark:4": "belongs to another key",
        f"f {tmp_path}/x.ark:9": "no vector starts here",
        "g x.ark:99999": "past the end",
        "h x.ark:4[0:3]": "a range",
        f"i {tmp_path}:4": "not a regular file",
    }
    result = read(tmp_path / "list", "\n".join([*causes, "007 x.ark:4"]))
    for line, cause in enumerate(causes.values(), 1):
        assert cause in result.bad.pop(line)
    assert result.is_clean(["007"], ROWS[:1])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".parquet", ".pkl", ".ark", ".json", ".csv"])
def test_damage_anywhere_gives_a_message(tmp_path, suffix):
    pairs = list(zip(IDS, LISTS, strict=True))
    whole = {
        ".parquet": parquet(tmp_path, TABLES["list"]).read_bytes(),
        ".pkl": pickled([*PHOTOS, ("db/x.jpg", ROWS[0])]),
        ".ark": archive(ROWS, binary)[0],
        ".json": json.dumps([{"id": id, "embedding": row} for id, row in pairs]).encode(),
        ".csv": "".join(f'{id},"{row}"\n' for id, row in pairs).encode(),
    }[suffix]
    rng, faults = np.random.default_rng(0), []
    for at in rng.integers(len(whole), size=150):
        for data in (whole[:at], whole[:at] + rng.bytes(1) + whole[at + 1 :]):
            try:
                faults += read(tmp_path / f"x{suffix}", data).bad.values()
            except Error as error:
                faults.append(str(error))
    assert len(faults) > 100
    assert all(f"x{suffix}" in fault for fault in faults)


def test_a_deepface_identity_loses_only_a_photos_suffix(tmp_path):
    identities = ["ann.lee", "ann.kim", "bo.JPG", "cy.jpeg"]
    items = [
        {"identity": identity, "embedding": row}
        for identity, row in zip(identities, ROWS.tolist(), strict=True)
    ]
    assert read(tmp_path / "a.pkl", pickle.dumps(items)).is_clean(
        ["ann.lee", "ann.kim", "bo", "cy"]
    )
