"""Whose each row is, and which model made it: one rule for every format, and no guess."""

import base64
import csv
import json
import pickle
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import veilmatch
from support import standin
from support.standin import photo
from veilmatch import Gallery, IdError, ModelError, SourceError, TemplateError, embed, iris
from veilmatch._models import catalogue

ROWS = np.random.default_rng(0).normal(size=(3, 128)).round(4)
LISTS = ROWS.tolist()
NAMES, STAFF, NUMBERS = ["ann", "bo", "cy"], ["staff"] * 3, ["0", "1", "2"]
FORMATS = ["csv", "sql", "json", "jsonl", "columns.json", "pandas.json", "parquet", "npz"]


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(catalogue.MODELS, "standin", standin.MODEL)


@pytest.fixture
def gallery():
    return Gallery.create(None, dim=128, metric="cosine", min_similarity=0.9)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def table(form, **columns):
    path, columns = f"t.{form}", columns | {"embedding": LISTS}
    rows = list(zip(*columns.values(), strict=True))
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    if form == "csv":
        with Path(path).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([columns, *rows])
    elif form == "sql":
        lines = "".join("\t".join(map(str, row)) + "\n" for row in rows)
        write(path, f"COPY public.t ({', '.join(columns)}) FROM stdin;\n{lines}\\.\n")
    elif form == "parquet":
        pq.write_table(pa.table(columns), path)
    elif form == "npz":
        np.savez(path, **columns)
    elif form == "pandas.json":
        write(path, {name: dict(enumerate(values)) for name, values in columns.items()})
    else:
        lines = "\n".join(map(json.dumps, records))
        write(path, {"json": records, "jsonl": lines, "columns.json": columns}[form])
    return path


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("columns", "ids"),
    [
        ({"role": STAFF, "employee_number": [101, 102, 103]}, ["101", "102", "103"]),
        ({"names": NAMES}, NAMES),
        ({"known_face_names": NAMES}, NAMES),
        ({"role": STAFF, "personId": NAMES}, NAMES),
        ({"label": NAMES, "path": ["1.jpg"] * 3}, NAMES),
        ({"gender": ["f", "m", "f"], "distance": [0.1, 0.2, 0.3]}, NUMBERS),
    ],
)
def test_a_plain_id_is_taken_and_a_file_without_one_keeps_its_row_numbers(form, columns, ids):
    assert embed(table(form, **columns)).ids == ids


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("other", ["role", "site_id", "label", "path", "face_id"])
def test_any_other_is_refused_once_with_the_candidates(gallery, form, other):
    path, errors = table(form, **{other: STAFF, "who": NAMES}), []
    assert gallery.enroll(None, path, on_error=errors.append).enrolled == 0
    (error,) = errors
    assert f"'{other}' or 'who' could be the id; choose with --id-column" in str(error)
    assert embed(path, id_column="WHO").ids == NAMES
    assert embed(path, id_column="none").ids == NUMBERS
    with pytest.raises(SourceError, match=r"has no 'whom' to take ids from; give .*'who'"):
        embed(path, id_column="whom")
    # Neither a list of ids nor a search needs the file's own.
    gallery.enroll(NAMES, path)
    assert [answer.ids for answer in gallery.identify_many(path)] == [[name] for name in NAMES]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("column", [{"role": STAFF}, {"site_id": [7] * 3}, {"n": [5.0, 6.0, 8.0]}])
def test_a_lone_candidate_is_neither_taken_nor_dropped(form, column):
    with pytest.raises(SourceError, match="could be the id"):
        embed(table(form, **column))


@pytest.mark.parametrize("form", FORMATS)
def test_the_export_of_deepface_s_database(form):
    path = table(
        form,
        id=[1, 2, 3],
        img_name=NAMES,
        face=["\\x" + "00" * 400] * 3,
        model_name=["Dlib"] * 3,
        detector_backend=["opencv"] * 3,
        aligned=[True] * 3,
    )
    with pytest.raises(SourceError, match="'id' or 'img_name'"):
        embed(path)
    found = embed(path, id_column="img_name")
    assert (found.ids, found.model) == (NAMES, "deepface-dlib")


def test_a_row_of_headings_above_the_header():
    rows = "".join(f"staff,{101 + at},{a},{b},{c}\n" for at, (a, b, c, *_) in enumerate(LISTS))
    found = embed(write("t.csv", f"Details,Values,,,\nrole,employee_number,d0,d1,d2\n{rows}"))
    assert (found.ids, found.embeddings.shape) == (["101", "102", "103"], (3, 3))


def test_a_column_with_no_name_is_chosen_by_its_number():
    write("t.csv", "".join(f'staff,"{row}",{101 + at}\n' for at, row in enumerate(LISTS)))
    with pytest.raises(SourceError, match="'column 1' or 'column 3' could be the id"):
        embed("t.csv")
    assert embed("t.csv", id_column="3").ids == ["101", "102", "103"]


def each(record):
    return [record(name, row) for name, row in zip(NAMES, LISTS, strict=True)]


@pytest.mark.parametrize(
    ("value", "id_column"),
    [
        (each(lambda n, v: {"person": {"name": n}, "modelName": "Facenet", "vector": v}), None),
        ({"names": NAMES, "data": LISTS}, None),
        (each(lambda n, v: {"payload": {"who": n}, "vector": v}), "payload.who"),
        (each(lambda n, v: {"who": n, "embeddings": [v]}), "who"),
        (each(lambda n, v: {"name": n, "faces": [{"id": 0, "embedding": v}]}), "name"),
        (dict(each(lambda n, v: (n, [{"label": "frontal", "embedding": v}]))), "keys"),
    ],
)
def test_ids_in_nested_json(value, id_column):
    write("t.json", value)
    assert embed("t.json", id_column=id_column).ids == NAMES
    if id_column:
        with pytest.raises(SourceError, match=f"'{id_column}'.* could be the id"):
            embed("t.json")


def test_no_other_field_stands_in_for_a_missing_id():
    records = each(lambda name, row: {"id": name, "label": "staff", "embedding": row})
    del records[1]["id"]
    assert embed(write("t.json", records), on_error=print).ids == ["ann", "cy"]


def test_the_name_of_a_list_of_vectors_is_nobody_s_id():
    with pytest.raises(SourceError, match="has a list of ids"):
        embed(write("t.json", {"names": NAMES, "X": LISTS}))


def test_a_choice_of_column_is_never_ignored():
    np.save("t.npy", ROWS)
    write("keyed.json", dict(zip(NAMES, LISTS, strict=True)))
    write("t.pkl", pickle.dumps([{"identity": "ann.jpg", "embedding": LISTS[0]}]))
    for source in (ROWS, "t.npy", "keyed.json", "t.pkl"):
        with pytest.raises(SourceError, match=r"has no 'who'|choose no column"):
            embed(source, id_column="who")
    with pytest.raises(veilmatch.UsageError, match="not both"):
        embed(table("csv", who=NAMES), ids=NAMES, id_column="who")


def test_every_command_takes_the_column(cli):
    path = table("csv", role=STAFF, who=["ann", "ann", "bo"])
    cli("init", "g", "--model", "facenet")
    assert cli("enroll", "g", path).returncode == 2
    assert cli("enroll", "g", path, "--id-column", "who").returncode == 0
    assert "t.csv:4 (bo): match: bo" in cli("identify", "g", path, "--id-column", "who").stdout
    cli("embed", path, "--id-column", "who", "--out", "e.npz")
    assert np.load("e.npz")["ids"].tolist() == ["ann", "ann", "bo"]
    assert "3 of 2 people" in cli("calibrate", path, "--metric=cosine", "--id-column=who").stdout


@pytest.mark.parametrize("form", FORMATS)
def test_one_id_does_not_merge_the_people_of_a_file(form):
    with pytest.raises(IdError, match="several people, such as 'ann' and 'bo'"):
        embed(table(form, name=NAMES), ids="x")
    with pytest.raises(SourceError, match="could be the id"):
        embed(table(form, who=NAMES), ids="x")
    assert embed(table(form, name=NAMES), ids="x", id_column="none").ids == ["x"] * 3
    assert embed(table(form, name=STAFF), ids="x").ids == ["x"] * 3


def test_one_id_does_not_merge_the_people_of_a_folder():
    photo("f/ann/1.pgm", 0)
    photo("f/bo/1.pgm", 1)
    with pytest.raises(IdError, match="f: names several people"):
        embed("f", model="standin", ids="x")
    assert embed(["f/ann", "f/bo"], model="standin", ids="x").ids == ["x", "x"]


@pytest.mark.parametrize("form", FORMATS)
def test_the_faces_of_one_photo_are_not_one_person(form):
    photos = ["ann.jpg", "group.jpg", "group.jpg"]
    with pytest.raises(IdError, match=r"several rows for the photo 'group\.jpg'"):
        embed(table(form, path=photos))
    assert embed(table(form, path=photos), id_column="path").ids == photos
    assert embed(table(form, path=[*photos[:2], "cy.jpg"])).ids == [*photos[:2], "cy.jpg"]


def test_names_that_cannot_be_read_stop_an_enrolment_but_no_search(gallery):
    np.savez("t.npz", embeddings=ROWS, names=np.array(NAMES, object))
    with pytest.raises(SourceError, match=r"array 'names'.*--id-column"):
        gallery.enroll(None, "t.npz")
    gallery.enroll(NAMES, "t.npz")
    assert gallery.identify_many("t.npz")[1].ids == ["bo"]


def test_an_archive_s_only_table_may_have_any_name():
    np.savez("t.npz", speakers=ROWS, labels=NAMES)
    assert embed("t.npz").ids == NAMES


@pytest.mark.parametrize("form", [form for form in FORMATS if form != "npz"])
def test_whole_numbers_that_pandas_wrote_as_floats(form):
    assert embed(table(form, id=[101.0, 102.0, 110.0])).ids == ["101", "102", "110"]


def test_no_other_float_becomes_a_whole_number():
    with pytest.raises(SourceError, match="must be text or integers"):
        embed(table("parquet", id=np.array([2**24, 2**24 + 1, 1], np.float32)))
    assert embed(table("csv", id=[101.0, "1.10", "007.0"])).ids == ["101", "1.10", "007.0"]
    assert embed(ROWS, ids=Path(write("ids", "1.0\n2.0\n3.5\n"))).ids == ["1", "2", "3.5"]
    for spoilt in (1.2345678901234568e17, 9007199254740992.0):
        with pytest.raises(SourceError, match="spoilt"):
            embed(table("csv", id=[1.0, spoilt, 2.0]))


def test_both_spellings_of_an_accent_are_one_person(gallery):
    apart = unicodedata.normalize("NFD", "José")
    gallery.enroll([apart, "José"], ROWS[:2])
    assert (gallery.ids(), apart in gallery) == (["José"], True)
    assert gallery.verify(apart, ROWS[1])
    assert gallery.remove([apart]) == 2
    photo(f"f/{apart}/1.pgm", 0)
    assert embed("f", model="standin").ids == ["José"]
    assert embed(ROWS[0], ids=Path(write("ids", apart))).ids == ["José"]
    path = table("csv", id=["José", apart, "bo"])
    assert embed(path).ids == ["José", "José", "bo"]
    assert veilmatch.calibrate(path, metric="cosine").genuine_pairs == 1
    with pytest.raises(IdError, match="would share the id"):
        embed([photo(f"a/{apart}.pgm", 0), photo("b/José.pgm", 1)], model="standin")


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("ann.wsq", b"?", "WSQ"),
        ("ann.DNG", b"?", "raw photo"),
        ("ann.mov", b"\0\0\0\x14ftypqt  ", "a video"),
        ("bo.jpg", b"GIF89a\1\0\1\0", "GIF"),
        ("bo", b"\0\0\0\x1cftypavif", "AVIF"),
        ("bo", b"\0\0\0\x0cjP  \r\n\x87\n", "JPEG 2000"),
        ("bo", b"caff\0\1\0\0", "CAF"),
        ("bo", b".snd\0\0\0\x18", "AU"),
        ("bo", b"NIST_1A\n   1024\n", "SPHERE"),
        ("bo.txt", b"data:image/jpeg;base64,/9j/4AAQ", "data URL"),
        ("photos.zip", b"PK\3\4", "archive"),
        (".bo.jpg", b"\xff\xd8\xff\xe0", "hidden"),
        (".bo.jpg.icloud", b"bplist00", "iCloud"),
    ],
)
def test_a_folder_names_every_sample_that_it_cannot_read(name, content, kind):
    photo("f/ann.pgm", 0)
    write("f/._ann.pgm", b"\0\5\x16\7")
    path, errors = write(f"f/{name}", content), []
    assert embed("f", model="standin", on_error=errors.append).ids == ["ann"]
    assert [(error.item, kind in str(error)) for error in errors] == [(path, True)]


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.int64, 1), (np.float32, 1 / 255)])
def test_a_grey_picture_is_not_a_table_of_templates(gallery, dtype, scale):
    noise = np.random.default_rng(0).integers(0, 256, (128, 128))
    y, x = np.mgrid[:128, :128]
    picture = 110 + 100 * np.sin(x / 9) * np.cos(y / 13) + noise / 25
    np.save("grey.npy", (picture * scale).astype(dtype))
    with pytest.raises(SourceError, match="grey picture"):
        gallery.enroll(None, "grey.npy")
    assert gallery.enroll(None, (noise * scale).astype(dtype)).enrolled == 128


def test_quantised_embeddings_are_no_picture():
    rows = np.random.default_rng(0).integers(0, 256, (128, 128), np.uint8)
    assert Gallery.create(None, model="facenet").enroll(None, rows).enrolled == 128
    with pytest.raises(SourceError, match="grey picture"):
        Gallery.create(None, model="dlib").enroll(None, rows)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("column", ["model", "modelName"])
def test_a_column_of_models_is_honoured(form, column):
    path = table(form, name=NAMES, **{column: ["Facenet"] * 3})
    assert Gallery.create(None, model="facenet").enroll(None, path).enrolled == 3
    with pytest.raises(ModelError, match="made by the model 'facenet'"):
        Gallery.create(None, model="sface").enroll(None, path)
    with pytest.raises(SourceError, match="model"):
        embed(table(form, name=NAMES, **{column: ["Facenet", "Facenet", "OpenFace"]}))


def test_a_model_s_name_may_be_typed_in_any_case():
    found = embed(table("csv", name=NAMES, model=["FaceNet", "Facenet", "facenet"]))
    assert (found.ids, found.model) == (NAMES, "facenet")


def test_a_gallery_with_no_model_takes_no_two_at_once(gallery):
    files = [table("csv", name=NAMES, model=["Facenet"] * 3)]
    files.append(table("json", name=NUMBERS, model=["SFace"] * 3))
    with pytest.raises(ModelError, match=r"'deepface-sface', but t\.csv is for 'Facenet'"):
        gallery.enroll(None, files)


@pytest.mark.parametrize(("ours", "similarity"), [("dlib", 1 - 0.07), ("sface", 1 - 0.593)])
def test_deepface_s_models_are_not_ours_of_the_same_name(ours, similarity):
    records = each(lambda name, row: {"identity": f"db/{name}.jpg", "embedding": row})
    store = write(f"ds_model_{ours}_detector_opencv_aligned.pkl", pickle.dumps(records))
    face = {"embedding": LISTS[1], "facial_area": {"x": 1}, "face_confidence": 0.9}
    probe, own = write("represented.json", [face]), Gallery.create(None, model=ours)
    with pytest.raises(ModelError, match=f"--model deepface-{ours}$"):
        own.enroll(None, store)
    with pytest.raises(ModelError, match="one of DeepFace's models"):
        own.identify(probe)

    theirs = Gallery.create(None, model=f"deepface-{ours}")
    assert theirs.spec.min_similarity == pytest.approx(similarity)
    theirs.enroll(None, store)
    assert theirs.identify(probe).ids == ["bo"]
    with pytest.raises(ModelError, match=f"made by the model '{ours}'"):
        theirs.identify_many(table("csv", model=[ours] * 3))


def test_iris_codes_of_two_versions_never_meet():
    code, mask = (base64.b64encode(b).decode() for b in (bytes(range(256)) * 8, b"\xff" * 2048))
    old, new = (
        {"iris_codes": code, "mask_codes": mask, "iris_code_version": version}
        for version in ("v0.1", "v2.1")
    )
    write("old.json", old)
    embed(write("new.json", new)).save("new.npz")
    unnamed = {"dim": 16_384, "metric": "masked-hamming", "max_distance": 0.3}
    for keywords in ({"model": "open-iris"}, unnamed):
        for path in ("new.json", "new.npz"):
            with pytest.raises(ModelError, match=r"--model open-iris:v2\.1"):
                Gallery.create(None, **keywords).enroll("ann", path)

    gallery = Gallery.create(None, model="open-iris:v2.1", max_shift=0)
    gallery.enroll("ann", "new.json")
    assert gallery.verify("ann", iris.template(new, version="v2.1"))
    with pytest.raises(ModelError, match="made by the model 'open-iris'"):
        gallery.verify("ann", "old.json")
    with pytest.raises(TemplateError, match=r"of version v2\.1"):
        iris.template(new)
