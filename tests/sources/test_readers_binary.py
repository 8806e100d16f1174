"""Parquet, Kaldi's archives, DeepFace's files and PyTorch's checkpoints."""

import base64
import errno
import json
import os
import pickle
import struct
import subprocess
import sys
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import PATIENCE
from support.reading import IDS, ROWS, gathered, read, reader_of
from veilmatch._models.checkpoint import read_tensors
from veilmatch._sources.formats import open_source
from veilmatch._sources.readers import confinement, kaldi
from veilmatch.errors import Error, LimitError, ModelError, SourceError

LISTS = ROWS.tolist()
WIDE = {f"d{at}": column for at, column in enumerate(ROWS.T)}
SIGNALLING_NAN = np.array([0x7F80_0001] * 12, np.uint32).view(np.float32)
KEYS = ["007", "Zoë-1", "山田", "NA"]


@pytest.fixture
def unconfined(monkeypatch):
    """The readers run in this process, where a test can patch them and sees their warnings."""
    monkeypatch.setattr(confinement, "_stream", lambda read, _, *arguments: read(*arguments))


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


def deepface_file(folder, suffix, photos):
    """As DeepFace 0.0.103 saves them, in its default format or as Parquet."""
    path = folder / f"ds_model_facenet_detector_opencv_aligned_normalization_base_expand_0{suffix}"
    identities, vectors = map(list, zip(*photos, strict=True))
    columns = {"identity": identities, "hash": ["0f"] * len(photos)}
    columns |= {f"target_{side}": [3] * len(photos) for side in "xywh"}
    if suffix == ".parquet":
        pq.write_table(pa.table(columns | {"embedding": vectors}), path)
    else:
        rows = [vector or [0.0] * 12 for vector in vectors]
        np.savez(path, embedding=rows, has_embedding=list(map(bool, vectors)), **columns)
    return path


@pytest.mark.parametrize("suffix", [".npz", ".parquet"])
def test_deepfaces_newer_formats(tmp_path, suffix):
    extra = [("db/x/1.jpg", None), ("db/y/1.jpg", LISTS[0]), ("db/y/1.jpg", LISTS[1])]
    path = deepface_file(tmp_path, suffix, [*extra, *PHOTOS])
    source = open_source(str(path), 12)
    assert (source.model, source.has_ids, source.count) == ("deepface:facenet", True, 7)
    result = gathered(path, source.read())
    for row, cause in enumerate(["no face in 'db/x/1.jpg'", "2 faces", "2 faces"]):
        assert cause in result.bad.pop(row)
    assert result.is_clean()


@pytest.mark.parametrize("short", ["identity", "embedding", "has_embedding"])
def test_deepfaces_arrays_must_line_up(tmp_path, short):
    arrays = {"identity": IDS, "embedding": ROWS, "has_embedding": [True] * 4}
    np.savez(tmp_path / "x.npz", **arrays | {short: arrays[short][1:]})
    with pytest.raises(SourceError, match="its arrays differ in length"):
        open_source(str(tmp_path / "x.npz"), None)


@pytest.mark.parametrize(("limit", "most"), [("MAX_PHOTOS", 3), ("MAX_CHARS_OF_PATHS", 40)])
def test_the_paths_that_are_held_have_a_limit(tmp_path, monkeypatch, limit, most):
    monkeypatch.setattr(f"veilmatch._sources.readers.deepface.{limit}", most)
    with pytest.raises(LimitError, match="split the folder"):
        open_source(str(deepface_file(tmp_path, ".npz", PHOTOS)), None)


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
        (b"\x80\x04})" + b"\x85" * 100_000 + b"Ns.", "not DeepFace's|crashed"),
        (b"\x80\x04})" + b"\x85" * 2_000_000 + b"Ns.", r"crashed \(Segmentation fault\)"),
        (b"\x80\x04})" + b"2\x86" * 64 + b"Ns.", "takes more than 1 s"),
        (b"\x80\x04]" + b"N" * 300_000, "damaged"),
        (pickled([(f"{n}.jpg", row) for row in [[0.5] * 60_000] for n in range(99)]), "repeats"),
        (pickle.dumps([["a", row] for row in [[*[1] * 60_000, ""]] for _ in range(99)]), "repeats"),
        (pickle.dumps({"a": 1}), "not DeepFace's"),
        (b"\x80\x02cnumpy\ndtype\n}R.", "damaged"),
    ],
    ids=[
        "length",
        "memo",
        "deep key",
        "deeper key",
        "endless hash",
        "no end",
        "repeats",
        "repeats a fault",
        "other",
        "a dict for a tuple",
    ],
)
def test_a_hostile_pickle_is_refused(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(confinement, "CPU_SECONDS", 1)
    with pytest.raises((SourceError, LimitError), match=cause):
        read(tmp_path / "x.pkl", data)
    assert read(tmp_path / "x.pkl", pickled(PHOTOS)).is_clean()


def test_two_files_can_be_read_in_turns_and_one_left_unfinished(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / name).write_bytes(pickled([(f"{name}{n}.jpg", None) for n in range(3)]))
    first, second = (open_source(name, None).read() for name in "ab")
    assert [next(it).id for it in (first, second, first)] == ["a0", "b0", "a1"]
    first.close()
    assert [record.id for record in open_source("a", None).read()] == ["a0", "a1", "a2"]
    assert [record.id for record in second] == ["b1", "b2"]


def test_a_script_may_end_with_a_file_unfinished_and_keeps_its_own_lower_limit(tmp_path):
    (tmp_path / "x.pkl").write_bytes(pickled(PHOTOS))
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_CPU, (20, 20));"
        "from veilmatch._sources.formats import open_source;"
        "records = open_source('x.pkl', None).read(); print(len(next(records).rows))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"4\n", b"")


def pushed(value):
    return pickle.dumps(value, 2)[2:-1]


def called(name, arguments, state=b""):
    return f"cnumpy\n{name}\n".encode() + arguments + b"R" + state


FLOAT64 = called("dtype", pushed(("f8",)), pushed((3, "<")) + b"b")


@pytest.mark.parametrize(
    "embedding",
    [
        called("scalar", b"(" + called("dtype", b"}\x85") + pushed(bytes(8)) + b"t"),
        called("_frombuffer", b"(" + pushed(bytes(range(96))) + FLOAT64 + pushed((5,)) + b"t"),
    ],
    ids=["a dict for a type", "a shape that the data lacks"],
)
def test_an_array_that_numpy_would_not_build(tmp_path, embedding):
    good = pushed(["bo.jpg", LISTS[0]])
    data = b"\x80\x02]((" + pushed("ann.jpg") + embedding + b"l" + good + b"e."
    result = read(tmp_path / "x.pkl", data)
    assert "is not a list of numbers" in result.bad.pop(1)
    assert result.is_clean(["bo"], ROWS[:1])


@pytest.mark.parametrize("cut", [1, 2])
def test_a_frame_may_end_inside_a_tuple_of_floats(tmp_path, cut):
    def frame(content):
        return b"\x95" + struct.pack("<Q", len(content)) + content

    start = b"]](" + pushed("ann.jpg") + pushed(LISTS[0])
    data = b"\x80\x04" + frame(start + pushed(0.5) * cut)
    data += frame(pushed(0.5) * (3 - cut) + b"\x87ea.")
    assert pickle.loads(data) == [["ann.jpg", LISTS[0], (0.5, 0.5, 0.5)]]
    assert read(tmp_path / "x.pkl", data).is_clean(["ann"], ROWS[:1])


def checkpoint(offset=2, shape=(2, 3), strides=(3, 1), stored=8):
    """As `torch.save` writes a tensor that is a view of the numbers 0 to 7."""
    storage = b"(%bctorch\nFloatStorage\n%b%bK\x08NtQ" % tuple(map(pushed, ["storage", "0", "cpu"]))
    place = b"".join(map(pushed, [offset, shape, strides]))
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + place + b"tR"
    state = pushed("state") + b"ccollections\nOrderedDict\n)R" + pushed("w") + tensor + b"s}b"
    whole = b"\x80\x02}(" + state + pushed("optimiser") + pushed({2**40: 1}) + b"u."
    values = struct.pack("<Q", 8) + np.arange(stored, dtype="<f4").tobytes()
    return pickle.dumps(0, 2) * 3 + whole + pickle.dumps(["0"], 2) + values


def test_a_checkpoint():
    assert read_tensors(checkpoint(), "state")["w"].tolist() == [[2, 3, 4], [5, 6, 7]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (b"\x80\x04\x8e" + struct.pack("<Q", 2**50), "damaged"),
        (checkpoint(strides=(1, 2)), "damaged"),
        (checkpoint(offset=-8), "damaged"),
        (checkpoint(offset=3), "damaged"),
        (checkpoint(offset=0, stored=7), "damaged"),
        (pickle.dumps(os.getcwd), "getcwd', which could run code"),
    ],
    ids=["empty", "length", "transposed", "before", "beyond", "cut short", "code"],
)
def test_a_bad_checkpoint(content, cause):
    with pytest.raises(ModelError, match=cause):
        read_tensors(content, "state")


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


@pytest.mark.parametrize("form", [binary, text])
def test_only_ascii_spaces_end_a_key(tmp_path, form):
    keys = ["山田\u3000太郎", "ann\xa0", "ann", "bo"]
    data, offsets = archive(ROWS, form, keys)
    assert read(tmp_path / "xvector", data).is_clean(keys)
    lines = "".join(f"{key} x.ark:{at}\n" for key, at in zip(keys, offsets, strict=True))
    (tmp_path / "x.ark").write_bytes(data)
    assert read(tmp_path / "list", lines).is_clean(keys)


def test_a_tab_may_follow_a_key(tmp_path):
    data = archive(ROWS, binary)[0].replace(b" \0B", b"\t\0B")
    assert read(tmp_path / "xvector", data).is_clean(KEYS)


def test_a_failed_read_keeps_its_line(tmp_path, monkeypatch):
    def fail_at_first(file):
        monkeypatch.undo()
        raise OSError(errno.EIO, "Input/output error")

    data, offsets = archive(ROWS, binary)
    (tmp_path / "x.ark").write_bytes(data)
    monkeypatch.setattr(kaldi, "_binary_vector", fail_at_first)
    lines = "".join(f"{key} x.ark:{at}\n" for key, at in zip(KEYS, offsets, strict=True))
    result = read(tmp_path / "list", lines)
    assert "x.ark: cannot be read: Input/output error" in result.bad.pop(1)
    assert result.is_clean(KEYS[1:], ROWS[1:])


@pytest.mark.parametrize("format", ["ark", "pickle", "parquet"])
@pytest.mark.usefixtures("unconfined")
def test_a_signalling_nan_is_widened_in_silence(tmp_path, format):
    path = tmp_path / f"x.{format}"
    if format == "ark":
        path.write_bytes(archive([SIGNALLING_NAN, ROWS[0]], binary, "ab")[0])
    elif format == "pickle":
        path.write_bytes(pickled([("a.jpg", SIGNALLING_NAN)]))
    else:
        path = parquet(tmp_path, {"d0": SIGNALLING_NAN, "d1": ROWS[0]})
    assert np.isnan(read(path).rows[0][0])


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
