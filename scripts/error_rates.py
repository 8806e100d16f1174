"""Measure the built-in models' error rates, and write python/veilmatch/data/rates.json.

    VEILMATCH_DATA=DATA python scripts/error_rates.py --prints PRINTS

DATA is the tests' folder of real data. PRINTS holds set B of FVC2002's DB1, as `101_1.tif` and so on.
"""

import argparse
import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilmatch._models import fingercode
from veilmatch._models.model import Options

Array = NDArray[Any]
Entry = dict[str, Any]

OUT = Path(__file__).parent.parent / "python" / "veilmatch" / "data" / "rates.json"
FALSE_HITS = 0.01
VOICE_FALSE_MATCHES = 1e-3


@dataclass(frozen=True)
class Trial:
    """Samples compared with each other. A higher score is a closer match."""

    scores: Array
    people: Array

    def false_match_limits(self, thresholds: Array) -> Array:
        """Upper confidence limits of the rate, for rising thresholds.

        A person's pairs err together, so the limit adds two standard errors by the jackknife over
        people, and the rule of three for a count of zero.
        """
        strangers = self.people[:, None] != self.people
        row, column = np.nonzero(strangers & (self.scores >= thresholds[0]))
        passed = np.searchsorted(thresholds, self.scores[row, column], "right") - 1
        _, person = np.unique(self.people, return_inverse=True)
        counts = np.zeros((person.max() + 1, len(thresholds)))
        for side in (row, column):
            np.add.at(counts, (person[side], passed), 1 / 2)
        counts = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
        pairs = np.bincount(person, strangers.sum(axis=1))
        rates = counts.sum(axis=0) / pairs.sum()
        error = np.linalg.norm(counts - np.outer(pairs, rates), axis=0)
        return np.asarray(rates + (2 * error + 3) / (pairs.sum() / 2))

    def genuine(self) -> Array:
        same = self.people[:, None] == self.people
        return np.asarray(self.scores[same & ~np.eye(len(same), dtype=bool)])


def entry(
    metric: str,
    thresholds: Array,
    trials: Sequence[Trial],
    genuine: Array,
    default: float | None = None,
    templates_per_sample: int = 1,
) -> Entry:
    """The worst trial gives each false-match rate. A distance comes as its negative."""
    sign = -1 if metric == "euclidean" else 1
    thresholds = thresholds.round(4)
    limits = np.max([trial.false_match_limits(thresholds) for trial in trials], axis=0)
    # A gallery larger than the one that was searched would be a guess.
    people = min(len(np.unique(trial.people)) for trial in trials)
    rows: list[list[float]] = []
    for threshold, limit in zip(thresholds, limits / templates_per_sample, strict=True):
        step = 10.0 ** (math.floor(math.log10(limit)) - 2)
        rate = float(f"{math.ceil(limit / step) * step:.3g}")
        if not rows or rate < rows[-1][1]:
            rows.append([sign * threshold, rate, round((genuine < threshold).mean(), 3)])
        if rate * people * templates_per_sample <= FALSE_HITS:
            break
    samples = min(people, int(FALSE_HITS / rows[-1][1] / templates_per_sample))
    return {
        "metric": metric,
        "default": default or next(row[0] for row in rows if row[1] <= VOICE_FALSE_MATCHES),
        "templates": samples * templates_per_sample,
        "rows": rows,
    }


def faces(data: Path) -> list[Entry]:
    """Everyone's first photo is enrolled. LFW has a few people under two names, who stay in."""
    with np.load(data / "face_lfw" / "lfw_dlib.npz") as saved:
        raw, labels = saved["embeddings"], saved["labels"]
    people, first, person = np.unique(labels, return_index=True, return_inverse=True)
    own, probes = first[person], first[person] != np.arange(len(raw))
    unit = raw / np.linalg.norm(raw, axis=1, keepdims=True)
    cosines = Trial(unit[first] @ unit[first].T, people)
    squares = np.square(raw[first]).sum(axis=1)
    distances = np.sqrt(np.abs(squares[:, None] + squares - 2 * raw[first] @ raw[first].T))
    return [
        entry(
            "cosine",
            np.r_[np.arange(0.875, 0.949, 0.005), np.arange(0.95, 1, 0.001)],
            [cosines],
            (unit * unit[own]).sum(axis=1)[probes],
            default=0.95,
        ),
        entry(
            "euclidean",
            np.arange(-0.72, 0, 0.01),
            [Trial(-distances, people)],
            -np.linalg.norm(raw - raw[own], axis=1)[probes],
            default=0.6,
        ),
    ]


def fingers(*folders: Path) -> list[Entry]:
    """Each scan probes every other, which is enrolled at all its turns."""
    paths = [path for folder in folders for path in sorted(folder.iterdir())]
    assert fingercode.MODEL.load
    extractor = fingercode.MODEL.load(Options())
    prints = np.array([extractor.extract(str(path), enrolling=True) for path in paths])
    trial = Trial(
        np.einsum("id,jtd->ijt", prints[:, 0], prints).max(axis=2),
        np.array([str(path).rpartition("_")[0] for path in paths]),
    )
    thresholds = np.arange(0.6, 1, 0.005)
    return [entry("cosine", thresholds, [trial], trial.genuine(), 0.88, len(fingercode.TURNS))]


def voices(data: Path) -> list[Entry]:
    with np.load(data / "voice_librispeech" / "voice_ge2e.npz") as saved:
        rows, people, others = saved["embeddings"], saved["labels"], saved["distractor"]
    centre = (0.8 * rows[others].mean(axis=0)).astype(float).round(5)
    raw, centred = Trial(rows @ rows.T, people), Trial((rows - centre) @ (rows - centre).T, people)
    return [
        entry("cosine", np.arange(0.65, 1, 0.005), [raw], raw.genuine()),
        entry("cosine", np.arange(0.1, 1, 0.005), [centred], centred.genuine())
        | {"centre": centre.tolist()},
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--prints", type=Path, required=True)
    args = parser.parse_args()
    data = Path(os.environ["VEILMATCH_DATA"])
    models = {
        "dlib": faces(data),
        "fingercode": fingers(data / "finger_fvc2002" / "img", args.prints),
        "ge2e": voices(data),
    }
    # A line for each row.
    text = json.dumps(models).replace("[[", "[\n[").replace("], [", "],\n[")
    OUT.write_text(text.replace("{", "\n{").lstrip() + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
