"""The Python fuzz targets, without a fuzzer, so that they keep up with the code."""

import pickle
import random
import warnings
from importlib import import_module

import pytest

from support import ROOT

FOLDER = ROOT / "fuzz" / "python"
TARGETS = sorted(path.stem for path in FOLDER.glob("[!_]*.py"))


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)


def mutated(data, rng):
    at = rng.randrange(len(data))
    piece = rng.choice([b"", rng.randbytes(1), data[rng.randrange(len(data)) :][:8]])
    return data[:at] + piece + data[at + rng.choice([len(piece), 1, 8]) :]


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_accepts_its_seeds_and_survives_damage_to_them(name):
    target = import_module(name)
    seeds = list(target.seeds())
    for seed in seeds:
        outcome = target.check(seed)
        assert outcome.clean, (seed, outcome)
        assert outcome.rows or outcome.ids, seed
    rng = random.Random(0)
    outcomes = [target.check(mutated(rng.choice(seeds), rng)) for _ in range(200)]
    assert {outcome.clean for outcome in outcomes} == {False, True}


@pytest.mark.parametrize(
    ("misdeed", "failure"),
    [
        (lambda folder: {}["key"], KeyError),
        (lambda folder: warnings.warn("odd", stacklevel=1), AssertionError),
        (lambda folder: pickle.loads(pickle.dumps(int)), AssertionError),
        (lambda folder: (folder / "written").write_text(""), AssertionError),
    ],
    ids=["exception", "warning", "global", "write"],
)
def test_the_harness_notices(tmp_path, misdeed, failure):
    with pytest.raises(failure), import_module("_harness").watched():
        misdeed(tmp_path)
