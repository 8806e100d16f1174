"""The gate's benchmark runs. `test_docs.py` runs its guide."""

import json

from veilmatch._bench import gate as suite


def test_the_benchmark_stands_beside_the_paper(cli):
    done = cli("bench", "gate", "--dim", 8, "--json")
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    assert len(figures["cases"]) == 6
    assert all(min(case["seconds"].values()) > 0 for case in figures["cases"])
    assert min(figures["served"].values()) > 0
    assert "(116,313)" in "\n".join(suite.render(figures | {"dim": 512}))
