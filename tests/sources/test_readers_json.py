"""JSON, JSON Lines, and open-iris's templates."""

import base64
import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from support.reading import IDS, ROWS, read
from veilmatch import iris
from veilmatch.errors import LimitError, SourceError, TemplateError

LISTS = ROWS.tolist()
PAIRS = list(zip(IDS, LISTS, strict=True))
RECORDS = [{"id": id, "embedding": row} for id, row in PAIRS]


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def represented(row):
    area = {"x": 1, "y": 2, "w": 3, "h": 4, "left_eye": [5, 6], "right_eye": None}
    return {"embedding": row, "facial_area": area, "face_confidence": 0.9}


NAMED = {
    "records": RECORDS,
    "upper case": [{"Embedding": row, "ID": id} for id, row in PAIRS],
    "other names": [{"name": id, "vector": row, "file": "a.jpg"} for id, row in PAIRS],
    "another language": [{"nom": id, "gender": "f", "embedding": row} for id, row in PAIRS],
    "an unnamed list": [{"id": id, "bbox": [1, 2, 3, 4], "v": row} for id, row in PAIRS],
    "a member for each entry": [{"id": id} | dict(enumerate(row)) for id, row in PAIRS],
    "a vector as text": [{"id": id, "embedding": str(row)} for id, row in PAIRS],
    "numbers as text": [{"id": id, "embedding": list(map(str, row))} for id, row in PAIRS],
    "pairs": PAIRS,
    "an object for each id": [{id: row} for id, row in PAIRS],
    "a list of files": [{"id": id, "files": ["a.jpg"], "embeddings": [row]} for id, row in PAIRS],
    "CompreFace subjects": [{"subject": id, "embeddings": [row]} for id, row in PAIRS],
}
DOCUMENTS = {
    "by id": dict(PAIRS),
    "by id, several each": {id: [row] for id, row in PAIRS},
    "by id, represent": {id: [represented(row)] for id, row in PAIRS},
    "by id, with a name": {id: {"name": "Ann", "embedding": row} for id, row in PAIRS},
    "by row": dict(enumerate(RECORDS)),
    "wrapped": {"name": "export", "count": 4, "data": RECORDS},
    "wrapped by id": {"model": "m", "embeddings": dict(PAIRS)},
    "columns": {"embeddings": LISTS, "ids": IDS},
    "columns, with a name": {"name": "staff", "ids": IDS, "embeddings": LISTS},
    "pandas": {"id": dict(enumerate(IDS)), "embedding": dict(enumerate(LISTS))},
}
UNNAMED = {
    "rows": LISTS,
    "represent": list(map(represented, LISTS)),
    "represent, served": {"results": list(map(represented, LISTS))},
    "represent, batch": [[represented(row)] for row in LISTS],
    "CompreFace": {"embeddings": LISTS},
    "CompreFace calculator": {
        "result": [{"box": {}, "embedding": row, "landmarks": [[1, 2]]} for row in LISTS],
        "plugins_versions": {"calculator": "facenet.Calculator"},
    },
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "people.json"


@pytest.fixture(params=["whole", "streamed"])
def window(request, monkeypatch):
    """With a window that holds about one record, small files take the path of large ones."""
    if request.param == "streamed":
        monkeypatch.setattr("veilmatch._sources.readers.json_stream.MAX_RECORD_CHARS", 300)


@pytest.mark.usefixtures("window")
@pytest.mark.parametrize("shape", NAMED | DOCUMENTS)
def test_documents(tmp_path, shape):
    assert read(tmp_path / "no suffix", json.dumps((NAMED | DOCUMENTS)[shape])).is_clean()


@pytest.mark.usefixtures("window")
@pytest.mark.parametrize("shape", UNNAMED)
def test_documents_without_ids(path, shape):
    assert read(path, json.dumps(UNNAMED[shape])).is_clean(ids=None)


@pytest.mark.parametrize("shape", NAMED)
def test_json_lines(path, shape):
    result = read(path, lines(NAMED[shape]))
    assert result.is_clean()
    assert result.places == [1, 2, 3, 4]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_however_it_is_laid_out(path, encoding):
    for text in (
        json.dumps(RECORDS, indent=2, ensure_ascii=False),
        "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]",
        "\n" + lines(RECORDS).replace("\n", "\n\n"),
        "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    ):
        assert read(path, text.replace("\n", "\r\n").encode(encoding)).is_clean()


@pytest.mark.parametrize("value", [LISTS[0], [LISTS[0]], {"embedding": LISTS[0]}])
@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_lone_vector(path, value, indent):
    assert read(path, json.dumps(value, indent=indent)).is_clean(None, ROWS[:1])


def test_integers_as_ids_and_among_the_floats(path):
    text = (
        '[{"id": 12345678901234567890123, "embedding": [1, 0.5]}, {"id": 0, "embedding": [0, 2]}]'
    )
    assert read(path, text).is_clean(["12345678901234567890123", "0"], [[1, 0.5], [0, 2]])


def test_a_repeated_key_loses_no_template(path):
    assert read(path, '{"a": [1, 2], "a": [3, 4]}').is_clean(["a", "a"], [[1, 2], [3, 4]])


@pytest.mark.parametrize("at", [0, 2, 4])
@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"id": "x", "embedding": [0.5, 1]}, "has 2 numbers, but the others have 12"),
        ({"id": "x", "embedding": None}, "has no embedding"),
        ({"id": "x", "embedding": []}, "has no embedding"),
        ({"id": "x"}, "has no embedding"),
        ({}, "has no embedding"),
        (None, "has no embedding"),
        ({"id": "x", "embedding": [0.5, "oops"]}, "entry 2 of the vector is 'oops'"),
        ({"id": "x", "embedding": [True, 1]}, "entry 1 of the vector is 'True'"),
        ({"id": "x", "embedding": [0.5, None]}, "entry 2 of the vector is null"),
        ({"id": "x", "embedding": [0.5, "...", 1]}, "shortened with '...'"),
        ({"id": "x", "embedding": [10**400]}, "too large"),
        ({"id": "x", "embedding": [represented(row) for row in LISTS]}, "has 4 faces"),
        ({"id": 1.5, "embedding": LISTS[0]}, "ids must be text or integers"),
        ({"id": None, "embedding": LISTS[0]}, "has no id"),
        ({"embedding": LISTS[0]}, "has no id"),
        ({"name": "a", "label": "b", "embedding": LISTS[0]}, "could be the id"),
    ],
)
def test_a_bad_record_is_named_and_the_rest_go_on(path, at, record, cause):
    records = [*RECORDS[:at], record, *RECORDS[at:]]
    for text in (json.dumps(records), lines(records)):
        result = read(path, text)
        assert cause in result.bad.pop(at + 1)
        assert result.is_clean()


@pytest.mark.parametrize("at", [0, 4])
@pytest.mark.parametrize(
    ("line", "cause"),
    [('{"id": "x", "embedding": [1, 2', "cut short"), ('{"embedding": [1, ..., 2]}', "shortened")],
)
def test_a_broken_line_spoils_only_itself(path, at, line, cause):
    result = read(path, lines(RECORDS[:at]) + line + "\n" + lines(RECORDS[at:]))
    assert cause in result.bad.pop(at + 1)
    assert result.is_clean()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([{"mystery": row} for row in LISTS], "name its vector 'embedding'"),
        ({"ann": LISTS[0], "vector": LISTS[1]}, "could be an id or the name of a field"),
        ({"ids": IDS[1:], "embeddings": LISTS}, "do not line up"),
        ({"columns": [0, 1], "index": ["a"], "data": [[1, 2]]}, "orient='records'"),
    ],
)
def test_nobody_gets_a_guessed_id(path, value, cause):
    result = read(path, json.dumps(value))
    assert result.rows == []
    assert cause in result.bad[1]


@pytest.mark.usefixtures("window")
def test_broken_json_is_named_by_its_line(path):
    text = "[\n" + ",\n".join(map(json.dumps, RECORDS))
    with pytest.raises(SourceError, match=r"line 5: .* cut short"):
        read(path, text[:-9])
    with pytest.raises(SourceError, match="line 4: is not valid JSON"):
        read(path, text.replace('"\\u5c71', "'") + "]")


def test_json_under_a_comment_is_not_taken_for_a_table(path):
    with pytest.raises(SourceError, match="line 1: is not valid JSON"):
        read(path, "// staff\n" + json.dumps(RECORDS, indent=1))
    with pytest.raises(SourceError, match="line 1: is not valid JSON"):
        read(path, "```json\n" + json.dumps(RECORDS) + "\n```")
    result = read(path, "// staff\n" + lines(RECORDS))
    assert "is not valid JSON" in result.bad.pop(1)
    assert result.is_clean()


@pytest.mark.parametrize("text", ["[]", "{}", " "])
def test_an_empty_document(path, text):
    with pytest.raises(SourceError, match="holds no embeddings"):
        read(path, text)


@pytest.mark.parametrize(
    ("start", "unit", "limit"),
    [
        ("", "[", "16 deep"),
        ('{"embedding": [', "1,", "4,194,304 characters"),
        ('[{"id": "', "ab", "4,194,304 characters"),
    ],
)
def test_oversized_json_is_refused(path, start, unit, limit):
    with pytest.raises(LimitError, match=limit):
        read(path, start + unit * 5_000_000)


def test_an_endless_id_is_not_repeated_for_each_vector(path):
    result = read(path, json.dumps({"é" * 5000: LISTS, "é" * 4096: LISTS[0]}))
    for record in range(1, 5):
        assert "its id has more than 4,096 characters" in result.bad.pop(record)
    assert result.is_clean(["é" * 4096], ROWS[:1])


def wavelets(columns, seed):
    return list(np.random.default_rng(seed).random((2, 16, columns, 2)) < 0.6)


def serialised(code, mask):
    """open-iris stacks its wavelets on the third axis, and packs the first bit highest."""
    packed = (np.packbits(np.stack(bits, axis=2)).tobytes() for bits in (code, mask))
    code, mask = (base64.b64encode(data).decode() for data in packed)
    return {"iris_codes": code, "mask_codes": mask, "iris_code_version": "v0.1"}


def test_where_an_iris_bit_lands():
    code, mask = np.zeros((2, 2, 16, 256, 2), bool)
    code[1, 3, 5, 0] = mask[1, 3, 5, 0] = mask[0, 0, 0, 1] = code[0, 9, 9, 0] = True
    row = iris.template(list(code), list(mask))
    assert {at: row[at] for at in np.flatnonzero(row)} == {1: -1, (3 * 256 + 5) * 4 + 2: 1}


@pytest.mark.parametrize(("columns", "model"), [(256, "open-iris"), (200, "iris-mpc")])
def test_every_form_of_an_iris_template(path, columns, model):
    code, mask = wavelets(columns, 1), wavelets(columns, 2)
    row, saved = iris.template(code, mask), serialised(code, mask)
    for arguments in (
        [saved],
        [SimpleNamespace(iris_codes=code, mask_codes=mask)],
        [np.stack(code, axis=2).astype(np.uint8), np.stack(mask, axis=2)],
    ):
        np.testing.assert_array_equal(iris.template(*arguments), row)

    named = [saved | {"id": id} for id in "ab"]
    for text, ids in (
        (json.dumps(saved), [None]),
        (json.dumps({"error": None, "iris_template": saved, "metadata": {}}), [None]),
        (json.dumps([saved, saved]), [None, None]),
        (json.dumps({"a": saved, "b": [saved, saved]}), ["a", "b", "b"]),
        (json.dumps(named), ["a", "b"]),
        (lines(named), ["a", "b"]),
    ):
        result = read(path, text)
        assert result.is_clean(ids, [row] * len(ids))
        assert result.models == {model}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mask_codes": None}, "no 'mask_codes'"),
        ({"iris_codes": "é!"}, "not valid base64"),
        ({"iris_codes": "AAAA"}, "has 24 bits"),
        ({"mask_codes": base64.b64encode(bytes(1600)).decode()}, "its mask has 200"),
        ({"iris_codes": [[0, 1]]}, "has shape"),
        ({"iris_codes": np.full((16, 256, 2, 2), 2).tolist()}, "only bits"),
    ],
)
def test_a_bad_iris_template(path, change, cause):
    good = serialised(wavelets(256, 1), wavelets(256, 2))
    with pytest.raises(TemplateError, match=cause):
        iris.template(good | change)
    result = read(path, lines([good | change, good]))
    assert cause in result.bad[1]
    assert result.places == [2]


@pytest.mark.parametrize("depth", [0, 6])
def test_text_among_the_bits_takes_no_memory(depth):
    code = ["x" * 5000, *[0] * 5000]
    for _ in range(depth):
        code = [code]
    tracemalloc.start()
    try:
        with pytest.raises(TemplateError, match="only bits"):
            iris.template(code, code)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()
