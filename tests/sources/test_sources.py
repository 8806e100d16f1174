"""The readers of files, folders and id lists."""

import io
import os
import tracemalloc
import zipfile

import numpy as np
import pytest

from veilmatch import LimitError, SourceError, TemplateError
from veilmatch._ingest.intake import Intake, options_of
from veilmatch._sources import formats, source
from veilmatch._sources.folders import open_sources
from veilmatch._sources.id_files import read_id_file
from veilmatch._sources.source import Source, Unusable

TABLE = np.random.default_rng(1).integers(0, 100, (37, 5))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(source, "MAX_CHUNK_ROWS", 3)


def open_source(path):
    return formats.open_source(path, None)


def chunks_of(opened):
    return (source.core_rows(source.good(record).rows) for record in opened.read())


def rows_of(path):
    return np.concatenate(list(chunks_of(open_source(str(path)))))


def npy_bytes(array, **options):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, np.asanyarray(array), **options)
    return buffer.getvalue()


def npy_with_header(header):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode()


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", ">f8", "g", "i1", ">u2", "<i8", "?"])
def test_every_layout_reads_as_core_rows(tmp_path, save, order, dtype):
    table = TABLE.astype(dtype, order=order)
    with (tmp_path / "no-suffix").open("wb") as file:
        save(file, table)
    chunks = list(chunks_of(open_source(str(tmp_path / "no-suffix"))))
    assert np.array_equal(np.concatenate(chunks), table)
    for chunk in chunks:
        assert chunk.dtype == (np.float32 if dtype[1:] in ("f2", "f4") else np.float64)
        assert chunk.flags.c_contiguous
        assert len(chunk) <= 3


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(5,), (1, 5)])
def test_one_vector(tmp_path, shape, version):
    (tmp_path / "x.npy").write_bytes(npy_bytes(TABLE[0].reshape(shape), version=version))
    assert np.array_equal(rows_of(tmp_path / "x.npy"), TABLE[:1])


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_memory_stays_flat(tmp_path, monkeypatch, save):
    monkeypatch.setattr(source, "CHUNK_BYTES", 1 << 18)
    with (tmp_path / "big").open("wb") as file:
        save(file, np.ones((32_000, 128), np.float32))
    tracemalloc.start()
    count = sum(map(len, chunks_of(open_source(str(tmp_path / "big")))))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 32_000
    assert peak < 2 << 20


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"0.1,0.2\n", "not a .npy or .npz file"),
        (npy_bytes(TABLE)[:-1], "truncated"),
        (npy_bytes(TABLE)[:40], "truncated"),
        (npy_bytes(TABLE) * 2, "bytes after the end"),
        (npy_bytes(np.array([{}], dtype=object)), "pickle"),
        (npy_bytes(np.zeros(3, "f4,f4")), "neither plain numbers nor text"),
        (npy_bytes(np.zeros(3, "M8[s]")), "neither plain numbers nor text"),
        (npy_bytes(np.zeros(3, complex)), "complex"),
        (npy_bytes(["a", "b"]), "text"),
        (npy_bytes(np.zeros((2, 2, 2))), r"shape \(2, 2, 2\)"),
        (npy_bytes(1.0), r"shape \(\)"),
        (npy_bytes(np.zeros((0, 5))), "empty"),
        (b"\x93NUMPY\x09\0", "unknown version"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "claims a header"),
        (npy_with_header("{'descr': '<f3', 'fortran_order': False, 'shape': (1,)}"), "damaged"),
        (npy_with_header("{'descr': '<U0', 'fortran_order': False, 'shape': (1,)}"), "neither"),
        (npy_with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), "damaged"),
        (
            npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({10**18}, 5)}}"),
            "truncated",
        ),
        (b"PK\3\4 and no more", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, cause):
    (tmp_path / "bad.npy").write_bytes(content)
    with pytest.raises(SourceError, match=rf"bad\.npy: .*{cause}"):
        open_source(str(tmp_path / "bad.npy"))


def test_missing_files_and_pipes_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SourceError, match="not a regular file"):
        open_source(str(tmp_path / "pipe"))
    with pytest.raises(SourceError, match="No such file"):
        open_source(str(tmp_path / "missing"))


def test_a_file_that_changes_after_opening_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", TABLE)
    opened = open_source(str(tmp_path / "x.npy"))
    np.save(tmp_path / "x.npy", TABLE.T.copy())
    with pytest.raises(SourceError, match="changed"):
        list(opened.read())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_no_flipped_byte_changes_what_an_archive_says(tmp_path, save):
    path = tmp_path / "x.npz"
    save(path, embeddings=TABLE[:2])
    intact = path.read_bytes()
    refused = 0
    for position in range(len(intact)):
        damaged = bytearray(intact)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            assert np.array_equal(rows_of(path), TABLE[:2])
        except SourceError:
            refused += 1
    assert refused > len(intact) / 2


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("arrays", "ids"),
    [
        ({"ids": ["007", "Zoë"], "labels": [1, 2]}, ["007", "Zoë"]),
        ({"ids": np.array(["007", "Zoë"], ">U5")}, ["007", "Zoë"]),
        ({"ids": [b"007", "Zoë".encode()]}, ["007", "Zoë"]),
        ({"labels": [[7], [7]]}, ["7", "7"]),
        ({"files": ["a.jpg", "b.jpg"]}, ["a.jpg", "b.jpg"]),
        ({"scores": [0.5, 0.25], "note": "x"}, None),
    ],
)
def test_ids_in_an_archive(tmp_path, arrays, ids):
    np.savez(tmp_path / "x.npz", embeddings=TABLE[:2], **arrays)
    [batch] = open_source(str(tmp_path / "x.npz")).read()
    assert batch.ids == ids


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({}, "found no arrays"),
        ({"a": TABLE, "b": TABLE}, "no array named 'embeddings'.*'a', 'b'"),
        ({"embeddings": TABLE, "ids": ["a"]}, "1 id for 37 rows"),
        ({"embeddings": TABLE[:1], "ids": [1.0]}, "text or integers"),
        ({"embeddings": TABLE[:2], "ids": [["a", "b"]]}, "flat list"),
        ({"embeddings": TABLE[:1], "ids": np.array(["a"], object)}, "pickle"),
    ],
)
def test_an_unclear_archive_is_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(SourceError, match=cause):
        open_source(str(tmp_path / "x.npz"))


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_a_row_wider_than_any_gallery_is_not_loaded(tmp_path, save):
    with (tmp_path / "widest").open("wb") as widest, (tmp_path / "wider").open("wb") as wider:
        save(widest, np.ones(65_536, bool))
        save(wider, np.ones(65_537, bool))
    assert rows_of(tmp_path / "widest").shape == (1, 65_536)
    with pytest.raises(LimitError, match="at most 65,536 entries"):
        rows_of(tmp_path / "wider")


def test_limits_on_archives(tmp_path):
    np.savez(tmp_path / "wide.npz", embeddings=TABLE[:1], ids=np.array(["a"], "U20000"))
    with pytest.raises(LimitError, match="bytes for each id"):
        open_source(str(tmp_path / "wide.npz"))
    with zipfile.ZipFile(tmp_path / "bzip2.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("embeddings.npy", npy_bytes(TABLE))
    with pytest.raises(SourceError, match="savez_compressed"):
        open_source(str(tmp_path / "bzip2.npz"))


@pytest.mark.parametrize(
    "content",
    [
        "007\nZoë Li\n".encode(),
        "007\r\nZoë Li\r\n\r\n \r\n".encode("utf-8-sig"),
        "007\r\nZoë Li".encode("utf-16"),
        npy_bytes(["007", "Zoë Li"]),
    ],
    ids=["plain", "bom-crlf", "utf-16", "npy"],
)
def test_id_files(tmp_path, content):
    (tmp_path / "ids").write_bytes(content)
    assert read_id_file(str(tmp_path / "ids")) == ["007", "Zoë Li"]


@pytest.mark.parametrize(
    "content",
    ["Zoë".encode("latin-1"), "ab".encode("utf-16-le"), npy_bytes(["a"])[:-4] + b"\xff" * 4],
    ids=["latin-1", "utf-16-unmarked", "beyond-unicode"],
)
def test_ids_are_never_decoded_by_guesswork(tmp_path, content):
    (tmp_path / "ids").write_bytes(content)
    with pytest.raises(SourceError, match="text"):
        read_id_file(str(tmp_path / "ids"))


def test_a_folder_is_sorted_and_strays_are_ignored(tmp_path):
    (tmp_path / "bob").mkdir()
    for name in ("carol.npy", "bob/2.npy", "bob/1", "alice.npy", "bob/._1.npy"):
        (tmp_path / name).write_bytes(npy_bytes(TABLE[0]))
    for name in (".DS_Store", "notes.txt", "bob/Thumbs.db", "broken.npy"):
        (tmp_path / name).write_bytes(b"stray")
    (tmp_path / "letter.docx").write_bytes(b"PK\3\4")
    (tmp_path / "loop").symlink_to(tmp_path)

    found = open_sources(tmp_path, "templates", 5)
    assert [(os.path.relpath(item.name, tmp_path), type(item)) for item in found] == [
        ("alice.npy", Source),
        ("bob/1", Source),
        ("bob/2.npy", Source),
        ("broken.npy", Unusable),
        ("carol.npy", Source),
        ("loop", Unusable),
    ]


def test_an_empty_folder_is_an_error(tmp_path):
    [found] = open_sources(tmp_path, "templates", 5)
    assert "holds no embeddings, photos or recordings" in str(found.error)


def test_a_transposed_table_is_recognised():
    with pytest.raises(TemplateError, match=r"dimension 37.*dimension 5; transpose"):
        Intake(5, None, options_of(None, False)).open(TABLE.T, "templates")
