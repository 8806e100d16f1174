"""CSV, TSV and PostgreSQL's text, as people save them."""

import tracemalloc

import numpy as np
import pytest

from support.reading import IDS, ROWS, read, reader_of
from veilmatch._sources.id_files import read_id_file
from veilmatch._sources.readers.cells import Dialect
from veilmatch.errors import LimitError, SourceError

DIM = ROWS.shape[1]
NAMES = [f"d{at}" for at in range(DIM)]
COUNTED = [str(at) for at in range(DIM)]


def wide(header=None, sep=",", number=str, before=lambda at: [IDS[at]], after=()):
    lines = [[*before(at), *map(number, row), *after] for at, row in enumerate(ROWS.tolist())]
    return "".join(sep.join(line) + "\n" for line in [header] * bool(header) + lines)


def cells(pattern, vector=lambda row: str(row.tolist()), header=""):
    lines = [pattern.format(at=at, id=IDS[at], v=vector(row)) for at, row in enumerate(ROWS)]
    return header + "\n".join(lines) + "\n"


def with_comma(number):
    return str(number).replace(".", ",")


def joined(separator):
    return lambda row: separator.join(map(str, row.tolist()))


CLEAN = wide(["id", *NAMES])
IN_ONE_CELL = cells('{id},"{v}"', header="id,embedding\n")

NAMED = {
    "header": CLEAN,
    "no header": wide(),
    "tabs": wide(["id", *NAMES], "\t"),
    "bars": wide(["id", *NAMES], "|"),
    "spaces after commas": wide(["id", *NAMES], ", "),
    "semicolons and points": wide(sep=";"),
    "decimal commas": wide(["id", *NAMES], ";", with_comma),
    "decimal commas, no header": wide(sep=";", number=with_comma),
    "decimal commas and tabs": wide(sep="\t", number=with_comma),
    "quoted decimal commas": wide(number=lambda n: f'"{with_comma(n)}"'),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "exponents": wide(number=lambda n: f"{n:+.17E}"),
    "minus signs": CLEAN.replace("-", "\u2212"),
    "scalar reprs": wide(number=lambda n: f"np.float64({n})"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "spaces around an id": CLEAN.replace("Zoë Li", " Zoë Li "),
    "spaces around an id, list": IN_ONE_CELL.replace("Zoë Li", " Zoë Li "),
    "pasted from Markdown": f"```csv\n{CLEAN}```\n",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "sep line": "sep=;\n" + wide(["id", *NAMES], ";"),
    "titles": "Staff, 2024\nExported by,Ann\n\n" + CLEAN,
    "padded title": "Face embeddings" + "," * DIM + "\n" + CLEAN,
    "title, no header": "Export of 3 May 2024\n" + wide(),
    "empty rows": CLEAN.replace("\n", "\n\n" + "," * DIM + "\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators in rows": wide(["id", *NAMES], after=[""]),
    "leading separator": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "upper case": wide(["ID", *map(str.upper, NAMES)]),
    "another language": wide(["Nom", *NAMES]),
    "comment header": wide(["# id", *NAMES]),
    "one name for the entries": wide(["id", "embedding"]),
    "header again": CLEAN.replace("山田", CLEAN.splitlines()[0] + "\n山田"),
    "pandas index": wide(["", "id", *NAMES], before=lambda at: [str(at), IDS[at]]),
    "pandas index twice": wide(
        ["", "Unnamed: 0", "name", *COUNTED], before=lambda at: [str(at), str(at), IDS[at]]
    ),
    "index, no header": wide(before=lambda at: [str(at), IDS[at]]),
    "ids as the index": wide(["", *COUNTED]),
    "every column numbered": wide([*COUNTED, str(DIM)]),
    "R's row names": wide([f"V{at + 1}" for at in range(DIM)]),
    "other columns": wide(
        ["id", "file", "age", *NAMES, "note", "quality"],
        before=lambda at: [IDS[at], "a.jpg", "41"],
        after=['"yes, ""ok"""', "0.5"],
    ),
    "id last": cells("{v},{id}", joined(","), ",".join([*COUNTED, "label\n"])),
    "columns out of order": cells(
        "{id},{v}", lambda row: joined(",")(row[::-1]), ",".join(["id", *NAMES[::-1]]) + "\n"
    ),
    "list": IN_ONE_CELL,
    "list, no header": cells('{id},"{v}"'),
    "list, no quotes": cells("{id},{v}", header="id,embedding\n"),
    "list first": cells('"{v}",{id}'),
    "list, title": "Embeddings,\n" + IN_ONE_CELL,
    "list, index and box": cells('{at},{id},"[1, 2, 3, 4]","{v}"', header=",Name,bbox,Vector\n"),
    "list of one list": cells('{id},"[{v}]"'),
    "tuple": cells('{id},"{v}"', lambda row: str(tuple(row.tolist()))),
    "numpy": cells('{id},"{v}"', str, "id,embedding\n"),
    "numpy, crlf": cells('{id},"{v}"', str).replace("\n", "\r\n"),
    "numpy, no quotes": cells("{id}\t{v}", str),
    "numpy repr": cells('{id},"{v}"', repr),
    "list of scalars": cells('{id},"{v}"', lambda row: str(list(row))),
    "no brackets": cells("{id},{v}", joined(" ")),
    "no brackets, tab": cells("{id}\t{v}", joined(",")),
    "list with decimal commas": cells('{id};"[{v}]"', lambda row: with_comma(joined("; ")(row))),
    "copy": cells("{id}\t[{v}]", joined(",")),
    "copy of an array": cells("{id}\t{{{v}}}", joined(",")),
    "psql": cells("{id:>8} | [{v}]", joined(","), "  id  | embedding \n------+-------\n")
    + "(4 rows)\n\n",
    "psql unaligned": cells("{id}|[{v}]", joined(","), "id|embedding\n") + "(4 rows)\n",
    "psql tuples": cells(" {id:8} | [{v}]", joined(",")),
    "psql borders": cells("| {id} | [{v}] |", joined(","), "+--+--+\n| id | emb |\n+--+--+\n"),
    "pg_dump": "SET lock_timeout = 0;\nCOPY public.teams (id) FROM stdin;\n1\n\\.\n"
    + cells("{id}\t\\N\t[{v}]", joined(","), "COPY public.faces (id, note, v) FROM stdin;\n")
    + "\\.\n\n-- PostgreSQL database dump complete\n",
}

UNNAMED = {
    "rows": wide(before=lambda at: []),
    "header": wide(NAMES, before=lambda at: []),
    "pandas": wide(["", *COUNTED], before=lambda at: [str(at)]),
    "pandas, no index": wide(COUNTED, before=lambda at: []),
    "savetxt": wide(["#", *NAMES], " ", "{:.18e}".format, lambda at: []),
    "aligned": wide(None, " ", "{:12}".format, lambda at: []),
    "pgvector": cells("[{v}]", joined(",")),
    "arrays": cells("{{{v}}}", joined(",")),
    "printed": cells("{v}", str),
    "psql": cells(" [{v}]", joined(","), " embedding \n-----------\n") + "(4 rows)\n",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "people.csv"


@pytest.mark.parametrize("dim", [DIM, None])
@pytest.mark.parametrize("form", NAMED)
def test_every_way_of_saving_gives_the_same_records(tmp_path, form, dim):
    assert read(tmp_path / "no suffix", NAMED[form], dim).is_clean()


@pytest.mark.parametrize("dim", [DIM, None])
@pytest.mark.parametrize("form", UNNAMED)
def test_tables_without_ids(tmp_path, form, dim):
    assert read(tmp_path / "no suffix", UNNAMED[form], dim).is_clean(ids=None)


@pytest.mark.parametrize("dim", [DIM, None])
@pytest.mark.parametrize("header", [None, ["id", *NAMES], ["badge", *NAMES], ["", *COUNTED]])
def test_numeric_ids_stay_as_typed(path, header, dim):
    ids = ["007", "7", "12345678901234567890", "42"]
    assert read(path, wide(header, before=lambda at: [ids[at]]), dim).is_clean(ids)


def test_the_dimension_settles_whether_a_whole_number_is_an_id(path):
    text = "".join(f"{10 + row},7,0,{row % 3}\n" for row in range(9))
    assert read(path, text, 3).ids[:2] == ["10", "11"]
    assert read(path, text, 4).rows[0] == [10, 7, 0, 0]
    with pytest.raises(SourceError, match="could be an id or the first entry; add a header"):
        read(path, text)


def test_an_id_is_not_taken_for_a_missing_entry(path):
    with pytest.raises(SourceError, match="looks like an id"):
        read(path, wide(before=lambda at: [str(at + 5)]), DIM + 1)


@pytest.mark.parametrize("dim", [DIM, None])
def test_a_lone_vector_in_a_row_or_a_column(path, dim):
    for table in (ROWS[:1], ROWS[0]):
        np.savetxt(path, table)
        assert read(path, dim=dim).is_clean(None, ROWS[:1])


def test_short_rows_of_integers_are_no_header(path):
    assert read(path, "a,1,2,3\nb,0,1,2\n", 3).is_clean(["a", "b"], [[1, 2, 3], [0, 1, 2]])
    assert read(path, "id,0,1,2\nb,0,1,2\n", 3).is_clean(["b"], [[0, 1, 2]])


def test_awkward_ids(path):
    ids = ['O"Neil', "Li, Zoë", "a;b|c", "Bob [2]", "#1", " x ", "=1+1", "DOM\\ann", "(3 rows)"]
    quoted = ['"{}"'.format(id.replace('"', '""')) for id in ids]
    for vector in ("0.5,1.5", '"[0.5, 1.5]"'):
        text = "".join(f"{id},{vector}\n" for id in quoted)
        assert read(path, text).is_clean(ids, [[0.5, 1.5]] * len(ids))
    assert read(path, "DOM\\\\ann\t[1,2]\n").ids == ["DOM\\ann"]


def test_the_csv_that_embed_writes(path):
    result = read(path, 'id,file,model,embedding\n\'=a,x.jpg,dlib,"[1, 2]"\nb,y.jpg,sface,"[1, 2]"')
    assert (result.ids, result.models) == (["=a"], {"dlib"})
    assert "its model is 'sface'" in result.bad[3]


def test_the_header_that_embed_writes_over_other_columns(path):
    result = read(path, 'id,file,model,embedding\na,"[1, 2]"\nb,"[3, 4]"\n')
    assert result.is_clean(["a", "b"], [[1, 2], [3, 4]])
    assert result.models == {None}


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("at", [0, 2, 4])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("x,0.5,0.25", "has 3 cells, but the table has 13"),
        ("x" + ",0.5" * 13, "has 14 cells"),
        ("x" + ",0.5" * 11 + ",oops", "entry 12 of the vector is 'oops'"),
        ("x,oops" + ",0.5" * 11, "entry 1 of the vector is 'oops'"),
        ("x,1_0" + ",0.5" * 11, "'1_0', which is not a number"),
        ("x,0.5," + ",0.5" * 10, "entry 2 of the vector is empty"),
        ('x,"0,5"' + ",0.5" * 11, "decimal mark is '.'"),
        ("x,0.5,...,0.5", "shortened with '...'"),
        ('"x' + ",0.5" * 12, "stray quote"),
        (",0.5" * 12, "has no id"),
        ("Zo\udceb" + ",0.5" * 12, "save the file as UTF-8"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_go_on(path, header, at, row, cause):
    lines = wide().splitlines()
    lines.insert(at, row)
    text = "\n".join(CLEAN.splitlines()[:header] + lines)
    result = read(path, text.encode("utf-8", "surrogateescape"), DIM)
    line = at + header + 1
    assert f"line {line}" in result.bad[line]
    assert cause in result.bad.pop(line)
    assert result.is_clean()


@pytest.mark.parametrize("at", [0, 4])
@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (str(np.arange(2000.0)), "shortened with '...'"),
        ("[0.5, 0.25]", "has 2 numbers, but the others have 12"),
        ("[0.5, 0.25", "cut short"),
        ("[[1, 2], [3, 4]]", "several vectors"),
        ("[0,5, 0,25]", "decimal marks or separators"),
        ("[]", "has no embedding"),
        ("None", "has no embedding"),
    ],
)
def test_a_bad_vector_in_one_cell(path, at, cell, cause):
    lines = cells('{id},"{v}"').splitlines()
    lines.insert(at, f'x,"{cell}"')
    result = read(path, "\n".join(lines), DIM)
    assert cause in result.bad.pop(at + 1)
    assert result.is_clean()


def test_a_total_is_nobody(path):
    result = read(path, CLEAN + "Total," + joined(",")(ROWS.sum(axis=0)))
    assert "looks like a spreadsheet's total" in result.bad.pop(6)
    assert result.is_clean()
    assert read(path, CLEAN.replace("007", "Sum")).ids[0] == "Sum"


def test_spaces_around_a_line_of_ids_are_dropped(path):
    path.write_text("007 \n\tZoë Li\t\n", encoding="utf-8")
    assert read_id_file(str(path)) == IDS[:2]


def test_lines_are_counted_through_vectors_that_wrap(path):
    result = read(path, 'id,embedding\na,"[1 2\n 3]"\n\nb,"[4 5\n x]"\nc,"[7 8 9]"\n')
    assert (result.places, list(result.bad)) == ([2, 7], [5])


def test_a_point_among_decimal_commas_is_not_guessed_at(path):
    result = read(path, "a;0,5;0,25\nb;1.234;0,25\nc;0,5;1.234,5\n")
    assert result.rows == [[0.5, 0.25]]
    assert list(result.bad) == [2, 3]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a\t1,234\t12\nb\t2,500\t7\n", "'1,234' could be a fraction or thousands"),
        ("a;1.234;12\nb;2.500;7\n", "'1.234' could be a fraction or thousands"),
        (wide(before=lambda at: ["staff", IDS[at]]), "'column 1' or 'column 2' could be the id"),
        ("name,label,d0,d1\na,b,0.5,1\n", "'name' or 'label' could be the id"),
        ('id,a,b\nx,"[1,2]","[3,4]"\n', "'a' or 'b' could be the embedding"),
        ("id,d0,d1,...,d9\na,0.5,0.5,...,0.5\n", "shortened"),
        ("0,1,2\n3,1,7\n", "line 1 could be a header or an embedding"),
        ("-[ RECORD 1 ]---\nid | a\nembedding | [1,2]\n", r"after \\x off"),
        (NAMED["pg_dump"] + NAMED["pg_dump"], "a second table"),
        ('COPY t ("") FROM stdin;\na\t[1,2]\n', "names 0 columns, but the rows have 2"),
        ("id,embedding\n", "holds no embeddings"),
        ("", "holds no embeddings"),
        (CLEAN.encode("utf-16-le"), "save it as UTF-8"),
        (CLEAN.encode("utf-16")[:-1], "save it as UTF-8"),
    ],
)
def test_what_is_ambiguous_or_unreadable_is_refused(path, content, cause):
    with pytest.raises(SourceError, match=cause):
        read(path, content)


@pytest.mark.parametrize(
    ("unit", "count", "limit"),
    [("0.5,", 2_000_000, "4,194,304 characters"), ("1,", 10**6, "65,536")],
)
def test_an_oversized_line_is_refused(path, unit, count, limit):
    with pytest.raises(LimitError, match=limit):
        read(path, unit * count)


def test_notes_are_not_taken_for_tables(tmp_path):
    (tmp_path / "notes").write_text("Photos of 102 people, taken in 2012.\nSee the licence.\n")
    with pytest.raises(StopIteration):
        reader_of(tmp_path / "notes")


def test_reading_streams(path, monkeypatch):
    monkeypatch.setattr("veilmatch._sources.readers.records.CHUNK_BYTES", 1 << 18)
    monkeypatch.setattr("veilmatch._sources.readers.tables._BLOCK_CHARS", 1 << 18)
    line = "ann," + joined(",")(np.random.default_rng(0).normal(size=128)) + "\n"
    path.write_text(line * 6000)
    tracemalloc.start()
    try:
        count = sum(len(batch.rows) for batch in reader_of(path).read(str(path), 128, None))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 6000
    assert peak < path.stat().st_size / 3


@pytest.mark.parametrize("header", ["image_path,face_id", "who,site_id"])
def test_an_id_that_people_may_share_does_not_win_over_another_name(path, header):
    with pytest.raises(SourceError, match="could be the id; choose with --id-column"):
        read(path, cells('{id},0,"{v}"', header=f"{header},embedding\n"))


@pytest.mark.parametrize("header", ["face_id,age", "image_id,path", "person_id,face_id"])
def test_an_id_with_no_rival_is_taken(path, header):
    assert read(path, cells('{id},0,"{v}"', header=f"{header},embedding\n")).is_clean()


@pytest.mark.parametrize("id", ["1.23457E+11", "4E+15", "#N/A", "#REF!"])
def test_an_id_that_a_spreadsheet_spoilt_is_refused_unless_quoted(path, id):
    result = read(path, CLEAN.replace("山田", id))
    assert result.ids == ["007", "Zoë Li", "NA"]
    assert "spoilt by a spreadsheet" in result.bad[4]
    assert read(path, CLEAN.replace("山田", f'"{id}"')).is_clean(["007", "Zoë Li", id, "NA"])


@pytest.mark.parametrize("header", ["", "id\tembedding\n"])
@pytest.mark.parametrize("delimiter", "\t|")
def test_the_null_of_copy_is_nobodys_id(path, header, delimiter):
    text = header + "ann\t[1,2]\n\\N\t[3,4]\nbo\t[5,6]\n"
    result = read(path, text.replace("\t", delimiter))
    assert "has no id" in result.bad.pop(2 + bool(header))
    assert result.is_clean(["ann", "bo"], [[1, 2], [5, 6]])


def test_a_header_does_not_change_what_copy_escaped(path):
    assert read(path, "id\tembedding\nDOM\\\\ann\t[1,2]\n").ids == ["DOM\\ann"]


def test_quoted_names_in_a_dump(path):
    header = 'COPY public."faces (v2)" ("site, floor", id, note, "Embedding") FROM stdin;\n'
    assert read(path, cells("hq\t{id}\tok\t[{v}]", joined(","), header) + "\\.\n").is_clean()


@pytest.mark.parametrize("word", ["\u0131nf", "\u0130NF"])
def test_a_turkish_letter_spells_no_infinity(path, word):
    result = read(path, CLEAN + "x" + ",0.5" * 11 + f",{word}\n")
    assert f"entry 12 of the vector is '{word}', which is not a number" in result.bad.pop(6)
    assert result.is_clean()


def test_the_lines_of_a_dump_are_not_surveyed_again_for_each_table(path, monkeypatch):
    split, surveyed = Dialect.split, []
    monkeypatch.setattr(Dialect, "split", lambda *both: surveyed.append(both) or split(*both))
    with pytest.raises(SourceError, match="holds no embeddings"):
        read(path, "COPY t (a) FROM stdin;\n" * 60)
    assert len(surveyed) < 3 * 60
