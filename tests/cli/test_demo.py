"""`veilmatch demo`, and the embeddings that it ships."""

import re
from importlib.resources import files

import numpy as np


def test_the_demo_finds_members_refuses_strangers_and_cleans_up(cli, tmp_path):
    done = cli("demo", env={"TMPDIR": str(tmp_path)})
    assert (done.returncode, done.stderr) == (0, "")
    for expected in (
        r"found +90 of 90",
        r"refused +12 of 12",
        r"001 claims to be 001: match\. 002 claims it: no match",
        r"again: no match",
        r"plaintext numpy.* ms",
        r"one machine",
        r"DeBruine and Jones",
    ):
        assert re.search(expected, done.stdout)
    share_a, share_b = re.findall(r"server [AB]((?: +\d+)+) \.\.\.", done.stdout)
    assert share_a != share_b
    assert not list(tmp_path.iterdir())


def test_the_shipped_embeddings_agree_with_an_independent_run_of_the_model(data):
    with np.load(data / "face_london" / "london_dlib.npz") as other:
        expected = dict(zip(other["files"], other["embeddings"], strict=True))
    with np.load(files("veilmatch") / "data" / "london.npz") as shipped:
        for pose in ("neutral", "smiling"):
            theirs = [expected[f"{person}_{pose}.jpg"] for person in shipped["people"]]
            assert np.allclose(shipped[pose], theirs, atol=1e-5)
