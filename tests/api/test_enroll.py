"""`Gallery.enroll`: where ids come from, and what happens to bad rows."""

from pathlib import Path

import numpy as np
import pytest

import veilmatch
from veilmatch import EnrollmentReport, Gallery
from veilmatch._sources import source

ROWS = np.eye(8)


@pytest.fixture(autouse=True)
def small_chunks_in_a_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(source, "MAX_CHUNK_ROWS", 3)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def gallery():
    with Gallery.create(None, dim=8, metric="cosine", min_similarity=0.9) as gallery:
        yield gallery


def save(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, rows)
    return path


def owners(gallery):
    """Who owns each of `ROWS`, with "-" for nobody."""
    return " ".join("+".join(answer.ids) or "-" for answer in gallery.identify_many(ROWS))


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ("ann", "ann ann ann ann"),
        (7, "7 7 7 7"),
        (None, "0 1 2 3"),
        (np.array(["007", "7", "李", "007"]), "007 7 李 007"),
        (np.arange(4, 8, dtype=np.uint8), "4 5 6 7"),
        ([np.str_("a"), np.int64(1), "b", 2], "a 1 b 2"),
        (range(1, 5), "1 2 3 4"),
    ],
)
def test_ids_for_an_array(gallery, ids, expected):
    assert gallery.enroll(ids, ROWS[:4]) == EnrollmentReport(enrolled=4, skipped=0, refused=0)
    assert owners(gallery) == f"{expected} - - - -"


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (["a"], "1 id for 2 rows"),
        (["a", "b", "c"], "3 ids for 2 rows"),
        ({"a", "b"}, "no order"),
        (["a", 1.0], r"ids\[1\]"),
        (["a", None], r"ids\[1\]"),
        (b"ab", "bytes"),
        (["a", ""], "row 1"),
        (["a", "b\nc"], "row 1"),
        (["a", "\udc80"], "row 1.*Unicode"),
        (["a", "b" * 100_000], "row 1"),
        ("", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_ids_change_nothing(gallery, ids, cause):
    with pytest.raises(veilmatch.IdError, match=cause) as caught:
        gallery.enroll(ids, ROWS[:2])
    assert len(str(caught.value)) < 300
    assert len(gallery) == 0


def test_ids_come_from_files_and_folders(gallery):
    save("people/ann/1.npy", ROWS[0])
    save("people/ann/2.npy", ROWS[1:3])
    save("people/bob.v2.npy", ROWS[3:4])
    np.savez("people/more.npz", embeddings=ROWS[4:6], labels=["cy", "cy"])
    gallery.enroll(None, ["people", Path(save("007.npy", ROWS[6]))])
    assert owners(gallery) == "ann ann ann bob.v2 cy cy 007 -"


def test_a_file_of_ids_spans_the_sources(gallery):
    Path("ids.txt").write_text("a\nb\nc\nd\ne\n")
    gallery.enroll(Path("ids.txt"), [save("x.npy", ROWS[:4]), save("y.npy", ROWS[4])])
    assert owners(gallery) == "a b c d e - - -"


@pytest.mark.parametrize(
    ("files", "given", "cause"),
    [
        ({"x.npy": ROWS[:2], "y.npy": ROWS[2:4]}, ["x.npy", "y.npy"], "row number"),
        ({"x.npy": ROWS[:2], "1.npy": ROWS[2]}, ["1.npy", "x.npy"], "row number"),
        ({"a/0.npy": ROWS[0], "b/0.npy": ROWS[1]}, ["a/0.npy", "b/0.npy"], "merge"),
        ({"f/x.npy": ROWS[:2]}, "f", "one person or many"),
        ({"f/site/ann/x.npy": ROWS[0]}, "f", "too deep"),
    ],
)
def test_people_are_never_merged_by_guesswork(gallery, files, given, cause):
    for path, rows in files.items():
        save(path, rows)
    with pytest.raises(veilmatch.IdError, match=cause):
        gallery.enroll(None, given)
    assert len(gallery) == 0
    gallery.enroll("ann", given)
    assert gallery.ids() == ["ann"]


def test_a_list_of_ids_needs_a_certain_order(gallery):
    save("f/x.npy", ROWS[0])
    with pytest.raises(veilmatch.IdError, match="folder"):
        gallery.enroll(["a"], "f")
    with pytest.raises(veilmatch.SourceError, match="missing"):
        gallery.enroll(["a"], ["missing.npy", "f/x.npy"], on_error=print)


@pytest.mark.parametrize(
    ("flag", "report", "expected"),
    [
        ("append", (2, 0, 0), "ann bob ann"),
        ("replace", (2, 0, 0), "- bob ann"),
        ("skip_existing", (1, 1, 0), "ann bob -"),
    ],
)
def test_an_enrolled_id_needs_a_flag(gallery, flag, report, expected):
    gallery.enroll("ann", ROWS[0])
    with pytest.raises(veilmatch.DuplicateIdError, match=r"row 1 \(id 'ann'\).*append=True"):
        gallery.enroll(["bob", "ann"], ROWS[1:3])
    assert gallery.enroll(["bob", "ann"], ROWS[1:3], **{flag: True}) == EnrollmentReport(*report)
    assert owners(gallery) == f"{expected} - - - - -"


def test_flags_exclude_each_other(gallery):
    with pytest.raises(veilmatch.UsageError, match="only one"):
        gallery.enroll("ann", ROWS[0], append=True, replace=True)


def test_a_bad_row_in_a_late_chunk_changes_nothing(gallery):
    rows = ROWS.copy()
    rows[7, 2] = np.inf
    with pytest.raises(veilmatch.TemplateError, match=r"x\.npy, row 7 \(id 'h'\): entry 2"):
        gallery.enroll(list("abcdefgh"), save("x.npy", rows))
    assert len(gallery) == 0
    assert gallery.enroll("a", ROWS[0]).enrolled == 1


def test_on_error_lets_the_rest_go_on(gallery):
    gallery.enroll("e", ROWS[4])
    rows = ROWS.copy()
    rows[1] = 0
    np.savez("x.npz", embeddings=rows, ids=["a", "b", "c", "", "e", "f", "g", "a"])
    errors = []
    report = gallery.enroll(None, ["x.npz", save("short.npy", [1.0])], on_error=errors.append)
    assert report == EnrollmentReport(enrolled=5, skipped=0, refused=4)
    codes = ["invalid-template", "invalid-template", "invalid-id", "duplicate-id"]
    assert [error.code for error in errors] == codes
    assert owners(gallery) == "a - c - e f g a"


def test_damage_found_late_in_an_archive_undoes_its_earlier_rows(gallery):
    np.savez("x.npz", embeddings=np.full((500, 8), 1.5))
    stored = Path("x.npz").read_bytes()
    Path("x.npz").write_bytes(stored.replace(np.float64(1.5).tobytes(), bytes(8), 1))
    with pytest.raises(veilmatch.SourceError, match=r"damaged.*nothing was enrolled"):
        gallery.enroll(None, "x.npz", on_error=print)
    assert len(gallery) == 0


def test_enrolling_nothing_is_harmless(gallery):
    assert gallery.enroll([], []).enrolled == 0
    assert not gallery.identify(ROWS[0])
