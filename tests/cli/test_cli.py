"""The command line, run as a user runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import veilmatch

ROWS = np.eye(8)
COSINE = ("--dim", 8, "--metric", "cosine", "--min-similarity", 0.9)


@pytest.fixture(autouse=True)
def workspace(monkeypatch, tmp_path):
    """A folder with the gallery `g`, which holds alice and bob, and three probes."""
    monkeypatch.chdir(tmp_path)
    with veilmatch.Gallery.create("g", dim=8, metric="cosine", min_similarity=0.9) as gallery:
        gallery.enroll(["alice", "bob"], ROWS[:2])
    for name, row in zip(("alice", "bob", "carol"), ROWS, strict=False):
        np.save(name, row)


def objects(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def enrolled():
    with veilmatch.Gallery.open("g") as gallery:
        return gallery.ids()


def python(code, *args, **options):
    command = [sys.executable, "-c", code, *args]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **options)


def test_a_first_session(cli):
    for args, stdout in [
        (("init", "s", *COSINE), "Created s: dimension 8, cosine similarity at least 0.9.\n"),
        (("identify", "s", "alice.npy"), "alice.npy: no match\n"),
        (("enroll", "s", "alice.npy", "bob.npy"), "Enrolled 2 templates.\n"),
        (("enroll", "s", "carol.npy", "--id", "bob", "--append"), "Enrolled 1 template.\n"),
        (("identify", "s", "./carol.npy", "--reveal", "ids"), "./carol.npy: match: bob\n"),
        (("remove", "s", "bob", "bob"), "Removed 1 id with 2 templates.\n"),
        (("list", "s"), "alice\n"),
        (("check", "s"), "s is intact: 1 template on both servers.\n"),
        (("--version",), f"veilmatch {veilmatch.__version__}\n"),
    ]:
        done = cli(*args)
        assert (done.returncode, done.stdout, done.stderr) == (0, stdout, "")


@pytest.mark.parametrize(("id", "status"), [("alice", 0), ("bob", 1), ("carol", 2)])
def test_verify_exits_by_its_answer(cli, id, status):
    done = cli("verify", "g", id, "alice.npy", "--json")
    [answer] = objects(done)
    assert done.returncode == status
    assert answer["probe"] == "alice.npy"
    assert answer.get("match") == [True, False, None][status]


def test_identify_answers_every_item_in_order(cli):
    np.savez("many.npz", embeddings=[ROWS[1], ROWS[1] * np.nan, ROWS[5]], ids=["x", "y", "z"])
    done = cli("identify", "g", "many.npz", "missing.npy", "alice.npy", "--json")
    answers = objects(done)
    codes = [answer.pop("error")["code"] for answer in answers if "error" in answer]
    assert answers == [
        {"probe": "many.npz:0", "label": "x", "match": True, "ids": ["bob"]},
        {"probe": "many.npz:1", "label": "y"},
        {"probe": "many.npz:2", "label": "z", "match": False, "ids": []},
        {"probe": "missing.npy"},
        {"probe": "alice.npy", "match": True, "ids": ["alice"]},
    ]
    assert codes == ["invalid-template", "invalid-source"]
    assert done.returncode == 2
    assert "3 probes: 2 matched; refused 2 items" in done.stderr


def test_identify_keeps_its_place_across_batches(cli):
    np.save("many.npy", ROWS[np.arange(600) % 3])
    done = cli("identify", "g", "many.npy", "--json")
    assert [answer["ids"] for answer in objects(done)] == [["alice"], ["bob"], []] * 200
    assert done.returncode == 0


def test_enroll_names_bad_rows_and_goes_on(cli):
    np.save("rows.npy", [ROWS[2], ROWS[3] * 0, ROWS[4]])
    Path("ids.txt").write_text("007\r\ndave\r\nbob\r\n", encoding="utf-16")
    command = ("enroll", "g", "rows.npy", "--ids", "ids.txt")
    assert cli(*command, "--all-or-nothing").returncode == 2
    assert enrolled() == ["alice", "bob"]

    done = cli(*command, "--json")
    assert done.returncode == 2
    assert objects(done)[-1] == {"enrolled": 1, "skipped": 0, "refused": 2}
    assert "rows.npy, row 1 (id 'dave')" in done.stderr
    assert "--append, --replace or --skip-existing" in done.stderr
    assert sorted(enrolled()) == ["007", "alice", "bob"]


def test_remove_names_unknown_ids_and_goes_on(cli):
    assert cli("remove", "g", "carol", "bob", "--all-or-nothing").returncode == 2
    assert enrolled() == ["alice", "bob"]
    done = cli("remove", "g", "carol", "bob")
    assert (done.returncode, done.stdout) == (2, "Removed 1 id with 1 template; refused 1 id.\n")
    assert "'carol'" in done.stderr
    assert enrolled() == ["alice"]


def test_info(cli):
    [facts] = objects(cli("info", "g", "--json", env={"VEILMATCH_KERNEL": "portable"}))
    assert (facts["ids"], facts["kernel"], facts["ring_bits"]) == (2, "portable", 32)
    assert f"within {facts['rounding_bound']:.3g}" in cli("info", "g").stdout


def test_a_wide_ring_comes_with_a_hint(cli):
    euclidean = ("--dim", 8, "--metric", "euclidean", "--max-distance", 0.6)
    assert "--max-norm" in cli("init", "wide", *euclidean).stderr
    assert "--max-norm" in cli("info", "wide").stderr
    assert cli("init", "narrow", *euclidean, "--max-norm", 2, "--min-norm", 1).stderr == ""


@pytest.mark.parametrize(
    ("rule", "flag"),
    [
        (("--metric", "inner-product", "--min-similarity", 0.5), "--max-norm"),
        (("--metric", "euclidean", "--max-distance", 0.6, "--max-norm", 2), "--min-norm"),
    ],
)
def test_a_gap_in_the_input_checks_keeps_a_gallery_from_being_deployed(cli, rule, flag):
    cli("init", "open", "--dim", 8, *rule)
    refused = cli("deploy", "open", "out")
    assert (refused.returncode, f"servers need {flag}" in refused.stderr) == (2, True)
    assert cli("init", "closed", "--dim", 8, *rule, flag, 1).stderr == ""
    assert cli("deploy", "closed", "out").returncode == 0


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("init", "g", *COSINE), "already"),
        (("init", "n", *COSINE[:4]), "--min-similarity"),
        (("init", "n", *COSINE[2:], "--dim", 10**6), "--dim"),
        (("init", "n", *COSINE[2:], "--dim", 10**30), "--dim"),
        (("init", "n", "--dim", 8, "--metric", "mahalanobis", "--max-distance", 1), "--covariance"),
        (("enroll", "g", "carol.npy", "--id", "a", "--ids", "b"), "not both"),
        (("enroll", "g", "carol.npy", "--append", "--replace"), "only one of --append"),
        (("identify", "g", "alice.npy", "--reveal", "score"), "reveal"),
        (("verify", "g", "alice", "."), "exactly one probe"),
        (("verify", "missing", "alice", "alice.npy"), "missing"),
        (("verify", "g", "alice"), "SOURCE"),
    ],
)
def test_bad_input_is_one_clear_error(cli, args, cause):
    done = cli(*args)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_a_gallery_s_failure_is_json_too(cli):
    [answer] = objects(cli("identify", "missing", "alice.npy", "--json"))
    assert answer["error"]["code"] == "gallery-not-found"
    [answer] = objects(cli("info", "g", "--json", env={"VEILMATCH_THREADS": "many"}))
    assert answer["error"]["code"] == "invalid-setting"


def test_ids_and_paths_stay_text(cli):
    id, locale = "[bold]Zoë 李[/]", {"LANG": "C", "LC_ALL": "C"}
    np.save("\x1b[2J.npy", ROWS[2])
    cli("enroll", "g", "carol.npy", "--id", id, env=locale)
    assert id in cli("list", "g", env=locale).stdout.splitlines()
    assert {"id": id} in objects(cli("list", "g", "--json", env=locale))
    assert cli("identify", "g", "\x1b[2J.npy", env=locale).stdout == f"\\x1b[2J.npy: match: {id}\n"


@pytest.mark.parametrize("crash", ["RuntimeError", "EOFError", "BaseException", "SystemExit(1)"])
def test_a_crash_never_looks_like_no_match(crash):
    code = (
        "import veilmatch, veilmatch._cli\n"
        f"def verify(*_): raise {crash}\n"
        "veilmatch.Gallery.verify = verify\n"
        "veilmatch._cli.main()"
    )
    assert python(code, "verify", "g", "alice", "alice.npy").returncode == 2


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_is_quiet(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    env = {**os.environ, "PYTHONUNBUFFERED": unbuffered}
    with os.fdopen(writer) as closed:
        program = "from veilmatch._cli import main; main()"
        done = python(program, "list", "g", stdout=closed, env=env)
    assert (done.returncode, done.stderr) == (2, "")


def test_help_loads_nothing_heavy(cli):
    done = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "identify" in done.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "rich.console", "veilmatch._core"}
