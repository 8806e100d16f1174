"""DeepFace's files."""

import os
import pickle
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import PATIENCE
from support.binary_files import LISTS, PHOTOS, pickled, pushed
from support.reading import IDS, ROWS, gathered, read
from veilmatch._sources.formats import open_source
from veilmatch._sources.readers import confinement
from veilmatch.errors import LimitError, SourceError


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


def test_a_deepface_identity_loses_only_a_photos_suffix(tmp_path):
    identities = ["ann.lee", "ann.kim", "bo.JPG", "cy.jpeg"]
    items = [
        {"identity": identity, "embedding": row}
        for identity, row in zip(identities, ROWS.tolist(), strict=True)
    ]
    assert read(tmp_path / "a.pkl", pickle.dumps(items)).is_clean(
        ["ann.lee", "ann.kim", "bo", "cy"]
    )
