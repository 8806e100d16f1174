"""Photos, recordings and files of embeddings on their way into a gallery, from Python."""

import inspect
import json
import os
import pickle
import re
import sys
import tomllib
import wave
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import veilmatch
from support import ROOT, standin
from support.deployment import Deployment
from support.standin import photo
from veilmatch import EnrollmentReport, Gallery, ModelError, Spec, reference
from veilmatch._common import extras
from veilmatch._models import catalogue
from veilmatch._spec.keywords import KEYWORDS, OF_GATE, OF_LOGIN
from veilmatch._spec.spec import SpecKeywords
from veilmatch._text import printable, quoted

ROWS = np.eye(8)
PLAIN = {"dim": 8, "metric": "cosine", "min_similarity": 0.9}


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(catalogue.MODELS, "standin", standin.MODEL)


@pytest.fixture
def gallery():
    with Gallery.create(None, model="standin") as gallery:
        yield gallery


def owners(gallery):
    """Who owns each of `ROWS`, with "-" for nobody."""
    return " ".join("+".join(answer.ids) or "-" for answer in gallery.identify_many(ROWS))


def write(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def cells(row):
    return ",".join(map(str, row))


def recording(path):
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(3200))
    return path


def test_a_folder_may_mix_every_kind_of_input(gallery):
    photo("f/ann/1.pgm", 0)
    photo("f/ann/misnamed.jpg", 1)
    photo("f/李.pgm", 2)
    photo("f/no-suffix", 3)
    np.save("f/ann/2.npy", ROWS[4])
    write("f/bob.json", json.dumps(ROWS[5].tolist()))
    write("f/more.csv", f"P5,{cells(ROWS[6])}", f"007,{cells(ROWS[7])}")
    for stray in ("README.txt", ".DS_Store", "ann/Thumbs.db", "notes.md", "__MACOSX/ann/1.jpg"):
        write(f"f/{stray}", "Taken in 2024, rooms 1, 2, 3")
    write("f/ids.txt", 1, 2, 3)
    assert gallery.enroll(None, "f") == EnrollmentReport(8, 0, 0)
    assert owners(gallery) == "ann ann 李 no-suffix ann bob P5 007"


def test_each_bad_item_is_named_and_the_rest_go_on(gallery):
    photo("f/ann.pgm", 0)
    photo("f/crowd.pgm", "crowd")
    write("f/page.jpg", "<html>")
    write("f/text.npy", "hello")
    write("f/empty.csv")
    recording("f/voice.wav")
    write("f/rows.csv", f"bob,{cells(ROWS[1])}", "cy,1,2", f"di,{cells(ROWS[2])}")
    errors = []
    assert gallery.enroll(None, "f", on_error=errors.append) == EnrollmentReport(3, 0, 6)
    assert {str(error).partition(":")[0]: error.code for error in errors} == {
        "f/crowd.pgm": "invalid-sample",
        "f/empty.csv": "invalid-source",
        "f/page.jpg": "invalid-source",
        "f/rows.csv, line 2 (id 'cy')": "invalid-source",
        "f/text.npy": "invalid-source",
        "f/voice.wav": "model",
    }
    assert owners(gallery) == "ann bob di - - - - -"


def test_a_list_of_ids_never_slips(gallery):
    sources = [
        photo("a.pgm", "turned"),
        photo("b.pgm", "crowd"),
        write("c.jpg", "not a photo"),
        write("d.csv", cells(ROWS[3]), "1,2", cells(ROWS[4])),
        photo("e.pgm", 5),
    ]
    for wrong in ("abcdef", "abcdefgh"):
        with pytest.raises(veilmatch.IdError, match="for 7 rows"):
            gallery.enroll(list(wrong), sources, on_error=print)
    assert len(gallery) == 0
    assert gallery.enroll(list("abcdefg"), sources, on_error=print) == EnrollmentReport(6, 0, 3)
    assert owners(gallery) == "a a a d f g - -"


def test_ids_and_row_numbers_hold_across_a_long_file(gallery):
    lines = [cells(ROWS[0])] * 20_000
    lines[5], lines[12_000], lines[-1] = "1,2", "3,4", cells(ROWS[1])
    write("long.csv", *lines)
    gallery.enroll(None, "long.csv", on_error=print)
    gallery.enroll([f"n{at}" for at in range(len(lines))], "long.csv", on_error=print)
    assert gallery.identify(ROWS[1]).ids == ["19999", "n19999"]


def test_photos_are_never_merged_by_guesswork(gallery):
    with pytest.raises(veilmatch.IdError, match="merge"):
        gallery.enroll(None, [photo("ann/1.pgm", 0), photo("bob/1.pgm", 1)])
    with pytest.raises(veilmatch.IdError, match="too deep"):
        gallery.enroll(None, Path(photo("f/site/ann/1.pgm", 0)).parts[0])
    with pytest.raises(veilmatch.IdError, match="row number"):
        gallery.enroll(None, ["bob/1.pgm", write("x.csv", *map(cells, ROWS))])


def test_the_model_is_spared_the_photos_of_people_who_are_enrolled(gallery):
    gallery.enroll("ann", ROWS[0])
    known, new = photo("f/ann.pgm", 1), photo("f/bob.pgm", 2)
    with pytest.raises(veilmatch.DuplicateIdError, match=r"f/ann\.pgm \(id 'ann'\)"):
        gallery.enroll(None, "f")
    assert gallery.enroll(None, "f", skip_existing=True) == EnrollmentReport(1, 1, 0)
    assert (standin.was_read(known), standin.was_read(new)) == (False, True)


def test_probes_may_be_photos(gallery):
    gallery.enroll(["ann", "bob"], ROWS[:2])
    crowd, turned = photo("crowd.pgm", "crowd"), photo("turned.pgm", "turned")
    assert gallery.identify(turned).ids == ["ann"]
    assert [a.ids for a in gallery.identify_many([photo("1.pgm", 1), turned])] == [["bob"], ["ann"]]
    assert reference.decide(gallery.spec, "1.pgm", turned).tolist() == [False, True, False]
    for search in (gallery.identify, lambda *a, **k: gallery.verify("ann", *a, **k)):
        with pytest.raises(veilmatch.SampleError, match="2 faces"):
            search(crowd)
        assert search(crowd, largest_face=True)
        with pytest.raises(veilmatch.TemplateError, match="2 samples"):
            search([crowd, turned])


def test_weights_are_needed_only_for_samples_and_stay_with_the_handle():
    with Gallery.create("g", model="standin", weights="missing") as gallery:
        gallery.enroll("ann", ROWS[0])
        with pytest.raises(ModelError, match="missing"):
            gallery.enroll("bob", photo("1.pgm", 1), on_error=print)
        assert gallery.enroll("bob", "1.pgm", weights="present").enrolled == 1
    assert Gallery.open("g").identify("1.pgm")
    with pytest.raises(ModelError, match="missing"):
        Gallery.open("g", weights="missing").identify("1.pgm")


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        (PLAIN, "has no model"),
        ({"model": "ge2e"}, "ge2e needs a recording"),
        ({"model": "arcface"}, "cannot run arcface"),
    ],
)
def test_a_photo_needs_a_model_that_reads_it(keywords, cause):
    with pytest.raises(ModelError, match=rf"x\.pgm: is a photo, but .*{cause}"):
        Gallery.create(None, **keywords).identify(photo("x.pgm", 0))


def test_another_model_s_embeddings_are_refused(gallery):
    np.savez("x.npz", embeddings=ROWS[:1], model="other")
    with pytest.raises(ModelError, match=r"x\.npz: .*'other'.*'standin'"):
        gallery.enroll(None, "x.npz")
    assert Gallery.create(None, **PLAIN).enroll(None, "x.npz").enrolled == 1

    name = "ds_model_facenet512_detector_opencv_aligned_normalization_base_expand_0.pkl"
    Path(name).write_bytes(pickle.dumps([{"identity": "db/ann/1.jpg", "embedding": [0.5] * 512}]))
    assert Gallery.create(None, model="Facenet512").enroll(None, name).enrolled == 1
    assert veilmatch.embed(name).model == "facenet512"
    with pytest.raises(ModelError, match="facenet512"):
        Gallery.create(None, model="arcface").enroll(None, name)


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"model": "ArcFace"}, ("arcface", 512, "cosine", 0.32, None)),
        ({"model": "sface", "min_similarity": 0.5}, ("sface", 128, "cosine", 0.5, None)),
        ({"model": "dlib", "metric": "euclidean"}, ("dlib", 128, "euclidean", None, 0.6)),
        ({"model": "dlib", "max_distance": 0.5}, ("dlib", 128, "euclidean", None, 0.5)),
        ({"model": "iris-mpc", "dim": 12_800}, ("iris-mpc", 12_800, "masked-hamming", None, 0.345)),
    ],
)
def test_a_model_brings_its_spec(keywords, expected):
    Gallery.create("g", **keywords).close()
    spec = Gallery.open("g").spec
    assert (spec.model, spec.dim, spec.metric, spec.min_similarity, spec.max_distance) == expected


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({}, "name a model"),
        ({"model": "dlibb"}, "no model 'dlibb'.*dlib"),
        ({"model": 7}, "name or a path"),
        ({"model": "dlib", "dim": 512}, "dimension 128"),
        ({"model": "sface", "metric": "euclidean"}, "no usual bound.*max_distance"),
        ({"model": "sface", "max_distance": 1}, "min_similarity"),
        ({"model": "sface", "gallery_size": 0}, "gallery_size"),
        ({"model": "sface", "max_shift": 3}, "max_shift"),
        ({"model": "open-iris", "min_overlap": 0}, "min_overlap"),
        (PLAIN | {"weights": "w"}, "weights"),
    ],
)
def test_a_model_and_keywords_that_disagree_are_refused(keywords, cause):
    with pytest.raises((veilmatch.SpecError, ModelError), match=cause):
        Spec(**keywords)


def test_every_model_makes_a_spec_and_every_keyword_has_its_option():
    assert all(Spec(model=name).dim == model.dim for name, model in catalogue.MODELS.items())
    keywords = set(inspect.signature(Spec).parameters)
    assert keywords == set(SpecKeywords.__annotations__) == set(KEYWORDS)
    for mode, offered in [(veilmatch.gate.Provider, OF_GATE), (veilmatch.login.Server, OF_LOGIN)]:
        assert keywords & set(inspect.signature(mode.create).parameters) == set(offered)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_plain_bits_are_not_taken_for_a_masked_code(dtype):
    bits = np.random.default_rng(0).integers(0, 2, (16, 200, 2, 2)).astype(dtype)
    gallery = Gallery.create(None, model="iris-mpc", max_shift=0)
    with pytest.raises(veilmatch.TemplateError, match=r"only 0 and 1.*iris\.template"):
        gallery.enroll("ann", bits.ravel())
    gallery.enroll("ann", veilmatch.iris.template(bits, np.ones_like(bits)))
    with pytest.raises(veilmatch.TemplateError, match="only 0 and 1"):
        gallery.identify(bits.ravel())


def test_a_gallery_warns_past_its_recorded_size():
    gallery = Gallery.create(None, **PLAIN, gallery_size=2)
    assert gallery.enroll(["a", "b"], ROWS[:2]).warning is None
    warning = gallery.enroll("c", ROWS[2]).warning
    assert warning == gallery.info()["warning"]
    assert "chosen for 2" in warning
    assert "veilmatch calibrate SAMPLES --metric cosine --gallery-size 3" in warning
    gallery.set_bound(min_similarity=0.95, gallery_size=3)
    assert gallery.info()["warning"] is None
    gallery.close()
    assert (gallery.spec.min_similarity, gallery.spec.gallery_size) == (0.95, 3)


@pytest.mark.parametrize(
    ("model", "most", "basis"),
    [("standin", 105, "assumes 1 in 1,000"), ("dlib", 1, "dlib's measured false-match rate")],
)
def test_a_gallery_with_a_fixed_bound_warns_once_strangers_would_match(model, most, basis):
    gallery = Gallery.create(None, model=model, min_similarity=0.91)
    assert gallery.enroll("a", np.ones((most, gallery.spec.dim))).warning is None
    warning = gallery.enroll("b", np.ones(gallery.spec.dim)).warning
    assert basis in warning
    assert f"--model {model} --gallery-size {most + 1}" in warning


ODD_IDS = [
    "007",
    "=1+1",
    " @x",
    "-3",
    "+",
    "'q",
    "a;=b",
    'say "hi", twice',
    "NA",
    "می\u200cروم",
    "1e5",
]


@pytest.mark.parametrize("name", ["e.npz", "e.csv", "e.jsonl"])
def test_saved_embeddings_read_back_unchanged(name):
    rows = np.random.default_rng(0).normal(size=(len(ODD_IDS), 8)).astype(np.float32)
    veilmatch.embed(rows, model="standin", ids=ODD_IDS).save(name)
    back = veilmatch.embed(name)
    assert (back.ids, back.model) == (ODD_IDS, "standin")
    assert np.array_equal(back.embeddings, rows)
    assert Path(name).stat().st_mode & 0o777 == 0o600
    assert [path.name for path in Path().iterdir()] == [name]


def test_a_spreadsheet_finds_no_formula():
    veilmatch.embed([photo("=cmd.pgm", 0)] * len(ODD_IDS), model="standin", ids=ODD_IDS).save(
        "e.csv"
    )
    assert not re.search(r'(?m)(^|,)"? *[=+@-]', Path("e.csv").read_text("utf-8-sig"))


@pytest.mark.parametrize("name", ["e.npz", "e.csv", "e.jsonl"])
def test_embedded_photos_enrol_and_search_as_the_photos_do(gallery, name):
    photo("f/ann.pgm", "turned")
    photo("f/bob/1.pgm", 5)
    found = veilmatch.embed("f", model="standin")
    assert found.files == ["f/ann.pgm"] * 3 + ["f/bob/1.pgm"]
    found.save(name)
    gallery.enroll(None, name)
    assert owners(gallery) == "ann ann ann - - bob - -"

    probes = veilmatch.embed("f", model="standin", probes=True)
    with pytest.raises(veilmatch.UsageError, match="exists"):
        probes.save(name)
    probes.save(name, overwrite=True)
    assert [answer.ids for answer in gallery.identify_many(name)] == [["ann"], ["bob"]]


def test_embed_without_a_model_takes_only_files_that_agree():
    np.savez("a.npz", embeddings=[ROWS[0], ROWS[0] * np.nan], ids=["a", "b"], model="one")
    np.savez("b.npz", embeddings=ROWS[:1], ids=["c"], model="two")
    np.save("c.npy", ROWS[0, :4])
    errors = []
    found = veilmatch.embed(["a.npz", "b.npz", "c.npy"], on_error=errors.append)
    assert (found.ids, found.places, found.model) == (["a"], ["a.npz, row 0"], "one")
    assert [error.code for error in errors] == ["model", "invalid-template", "invalid-template"]
    with pytest.raises(ModelError, match="no model"):
        veilmatch.embed(photo("x.pgm", 0))


def test_text_keeps_its_joiners_but_cannot_steer_a_terminal():
    for word in ("می\u200cروم", "क्\u200dष", "山田\u3000太郎"):
        assert printable(word) == word
        assert quoted(word) == f"'{word}'"
    assert printable("a\u202eb\u2066\x1b\udc80") == r"a\u202eb\u2066\x1b\udc80"
    assert quoted("a\u202e") == r"'a\u202e'"


def test_a_missing_extra_gives_a_command_for_this_environment(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModelError, match=r"\[plot\].*-m pip install matplotlib$") as caught:
        extras.require("matplotlib", "plot")
    assert os.fspath(sys.executable) in str(caught.value)


def test_the_extras_agree_wherever_they_are_listed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    makefile, pins = ((ROOT / name).read_text() for name in ("Makefile", "constraints.txt"))
    declared = project["optional-dependencies"]
    assert declared["all"] == [f"veilmatch[{','.join(sorted(extras.EXTRAS))}]"]
    for extra, libraries in extras.EXTRAS.items():
        assert tuple(line.partition(">=")[0] for line in declared[extra]) == libraries
        assert all(name in makefile.split() and f"\n{name}==" in pins for name in libraries)


@pytest.mark.slow
def test_a_deployment_keeps_its_model_and_seals_photos(tmp_path):
    Gallery.create("g", model="standin").close()
    with Deployment.of("g", tmp_path / "out") as deployment, deployment.open() as gallery:
        gallery.enroll(None, [photo("ann.pgm", 0), photo("bob.pgm", 1)])
        seal = partial(veilmatch.Sealer(deployment.public).seal, largest_face=True)
        for id, expected in (("ann", True), ("bob", False)):
            envelope = seal(gallery.challenge(id), photo("door.pgm", "crowd"), id=id)
            assert gallery.verify_sealed(id, envelope).match == expected


def test_a_dot_in_a_name_with_no_suffix_merges_nobody():
    for at, name in enumerate(["Dr. Who", "ann.dat", "emp.001", "emp.002", "j.doe", "j.smith"]):
        photo(f"f/{name}", at)
    ids = veilmatch.embed("f", model="standin").ids
    assert ids == ["Dr. Who", "ann", "emp.001", "emp.002", "j", "j.smith"]
    photo("f/j.lee", 6)
    with pytest.raises(veilmatch.IdError, match="would share the id 'j'"):
        veilmatch.embed("f", model="standin")
