"""The benchmark runs and reports every figure. Nothing here depends on how fast anything is."""

import json

import pytest

from veilmatch.bench.report import render_deployed


def test_json_has_the_figures_of_each_dimension(cli, tmp_path):
    done = cli("bench", "--records", 8200, "--dim", 16, "--dim", 33, "--folder", tmp_path, "--json")
    assert done.returncode == 0, done.stderr
    figures = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(each["records"], each["dim"]) for each in figures] == [(8200, 16), (8200, 33)]
    for each in figures:
        assert {"online", "dealing", "numpy"} <= each["ns_per_record"].keys()
        assert 400 < each["bytes_per_record"]["dealt"] < 401
        assert each["rounds"] == 3
    assert list(tmp_path.iterdir()) == []


def test_the_report_names_every_peer(cli):
    done = cli("bench", "--records", 100, "--dim", 8)
    assert done.returncode == 0, done.stderr
    assert all(peer in done.stdout for peer in ["numpy", "faiss", "Funshade", "sycret"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--records", 5], "at least 100"),
        (["--records", 10**12], "ask for fewer"),
        (["--dim", 10**6], "at most 65536"),
        (["--folder", "/no/such/folder"], "No such file"),
    ],
)
def test_what_cannot_be_measured_is_refused(cli, arguments, cause):
    done = cli("bench", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_json_has_the_figures_of_a_deployment(cli, tmp_path):
    done = cli("bench", "--deployed", "--records", 100, "--dim", 8, "--folder", tmp_path, "--json")
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    assert (figures["records"], figures["dim"]) == (100, 8)
    assert figures["crowd"]["answers"] >= figures["crowd"]["clients"] == 32
    assert [link["one_way_seconds"] for link in figures["links"]] == [0.01, 0.07]
    for link in figures["links"]:
        # To the servers, between them and back: anything less has gone round a relay.
        assert min(link["identify_seconds"], link["verify_seconds"]) > 3 * link["one_way_seconds"]
    assert [each["queries"] for each in figures["memory"]] == [10, 100]
    assert list(tmp_path.iterdir()) == []

    report = render_deployed(figures)
    assert all(part in report for part in ["embedded", "p99", "table 2", "258.3 ms", "dealer"])
