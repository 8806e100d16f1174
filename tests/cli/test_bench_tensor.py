"""The tensor suite reports every table. Nothing here depends on how fast anything is."""

import json

from veilmatch._bench import tensor, tensor_paper, tensor_runs


def test_every_table_is_measured_and_stands_beside_the_papers(cli):
    done = cli("bench", "tensor", "--records", 1024, "--dim", 16, "--json")
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    assert {batch["route"] for batch in figures["triples"]} == {"ot", "silent"}
    assert {each["route"] for each in figures["applications"]} == {"ot", "rlwe", "dealer"}
    for product in figures["products"]:
        online, factors = product["phases"]["online"], 16 * product["side"] * product["inner"]
        assert (online["rounds"], factors < online["bytes"] < factors + 400) == (1, True)
    first = figures["applications"][0]
    assert (first["name"], first["probes"], first["records"]) == ("FaceNet", 16, 16)
    assert first["paper"]["online"]["seconds"] == 0.00068
    report = "\n".join(tensor.render(figures))
    assert all(
        words in report for words in ["numpy's float32", "| 8 x 8 | 1 |", "FaceNet, 16 x 16"]
    )


def test_the_smallest_run_has_the_papers_figures_in_its_json(cli):
    done = cli("bench", "tensor", "--records", 8, "--dim", 8, "--json")
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    assert figures["triples"][0]["paper"] == {"seconds": 0.01, "wan_seconds": 0.188, "bytes": 33554}
    assert figures["products"][2]["paper"]["bytes"] == 2**17
    assert "No row fits these sizes" in "\n".join(tensor.render(figures))


def test_eigenfaces_is_measured():
    case = tensor_paper.APPLICATIONS[2]._replace(probes=2, dim=50, records=3)
    assert case.name == "Eigenfaces"
    assert tensor_runs.application(case, "dealer")["online"]["bytes"] > 8 * 50 * (2 + 12)
