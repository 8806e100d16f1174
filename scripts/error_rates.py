"""Measure the built-in models' error rates, and write python/veilmatch/data/rates.json.

    python scripts/error_rates.py dlib DATA/face_lfw/lfw_dlib.npz
    python scripts/error_rates.py fingercode DATA/finger_fvc2002/img PRINTS
    python scripts/error_rates.py ge2e SPEECH
    python scripts/error_rates.py ge2e-telephone SPEECH

Each command rewrites one model's entries. DATA is the tests' folder of real data. PRINTS holds set
B of FVC2002's DB1, as `101_1.tif` and so on. SPEECH is the folder `audio_data` of Resemblyzer's
repository, with 351 LibriSpeech utterances from 261 readers.
"""

import argparse
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from voice_channels import CENTRED_ON, CHANNELS, HARSH, embeddings

from veilmatch._models import fingercode
from veilmatch._models.model import Options

Array = NDArray[Any]
Entry = dict[str, Any]

OUT = Path(__file__).parent.parent / "python" / "veilmatch" / "data" / "rates.json"
FALSE_HITS = 0.01
#: Of a verification. Lines vary more than the simulated ones do, so the telephone's has a margin.
VOICE_FALSE_MATCHES = {"ge2e": 1e-3, "ge2e-telephone": 8e-4}
#: The centre is this share of the mean voice, which keeps it within the length that galleries take.
CENTRE_SHARE = 0.9


@dataclass(frozen=True)
class Trial:
    """Samples compared with each other. A higher score is a closer match; NaN, a refusal."""

    scores: Array
    people: Array
    #: A test of stress counts by its observed rate: the worst of many is already a high estimate.
    harsh: bool = False

    def false_match_limits(self, thresholds: Array) -> Array:
        """Upper confidence limits of the rate, for rising thresholds.

        A person's pairs err together, so the limit adds two standard errors by the jackknife over
        people, and the rule of three for a count of zero.
        """
        strangers = (self.people[:, None] != self.people) & ~np.isnan(self.scores)
        row, column = np.nonzero(strangers & (self.scores >= thresholds[0]))
        passed = np.searchsorted(thresholds, self.scores[row, column], "right") - 1
        _, person = np.unique(self.people, return_inverse=True)
        counts = np.zeros((person.max() + 1, len(thresholds)))
        for side in (row, column):
            np.add.at(counts, (person[side], passed), 1 / 2)
        counts = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
        pairs = np.bincount(person, strangers.sum(axis=1))
        rates = counts.sum(axis=0) / pairs.sum()
        if self.harsh:
            return np.asarray(rates)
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
    false_matches: float = 0,
) -> Entry:
    """The worst trial gives each false-match rate. A distance comes as its negative.

    Without a `default`, it is the loosest threshold whose rate is at most `false_matches`.
    """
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
        "default": default or next(row[0] for row in rows if row[1] <= false_matches),
        "templates": samples * templates_per_sample,
        "rows": rows,
    }


def faces(archive: Path) -> list[Entry]:
    """Everyone's first photo is enrolled. LFW has a few people under two names, who stay in."""
    with np.load(archive) as saved:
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


def voices(model: str, folder: Path) -> list[Entry]:
    """Strangers who share a channel sound alike, so each channel is a trial of its own.

    The centre comes from the readers who have one utterance, and the miss rates from the others'
    clean clips.
    """
    paths = sorted(folder.glob("librispeech_*/**/*.flac"))
    people = np.array([path.name.partition("-")[0] for path in paths])
    once = (people[:, None] == people).sum(axis=1) == 1
    heard = {name: embeddings(model, paths, channel) for name, channel in CHANNELS[model].items()}
    altered = [heard[name][once] for name in CENTRED_ON[model]]
    centre = (CENTRE_SHARE * np.nanmean(altered, axis=1).mean(axis=0)).round(5)

    entries = []
    for origin, loosest in ((0, 0.65), (centre, 0.1)):
        moved = {name: rows - origin for name, rows in heard.items()}
        trials = {name: Trial(rows @ rows.T, people, name in HARSH) for name, rows in moved.items()}
        trials |= {
            f"clean against {name}": Trial(moved["clean"] @ rows.T, people, name in HARSH)
            for name, rows in moved.items()
            if name != "clean"
        }
        thresholds = np.arange(loosest, 1, 0.005)
        genuine, most = trials["clean"].genuine(), VOICE_FALSE_MATCHES[model]
        entries.append(entry("cosine", thresholds, [*trials.values()], genuine, false_matches=most))
        report(trials, entries[-1]["default"])
    return [entries[0], entries[1] | {"centre": centre.tolist()}]


def report(trials: dict[str, Trial], threshold: float) -> None:
    print(f"At {threshold}: samples refused, false matches, misses")
    for name, trial in trials.items():
        strangers, genuine = trial.scores[trial.people[:, None] != trial.people], trial.genuine()
        print(
            f"  {name:34}{np.isnan(trial.scores.diagonal()).sum():4}"
            f"{(strangers[~np.isnan(strangers)] >= threshold).mean():9.3%}"
            f"{(genuine[~np.isnan(genuine)] < threshold).mean():7.1%}"
        )


def main() -> None:
    measures: dict[str, Callable[..., list[Entry]]] = {"dlib": faces, "fingercode": fingers}
    measures |= {model: partial(voices, model) for model in CHANNELS}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", choices=measures)
    parser.add_argument("samples", type=Path, nargs="+")
    args = parser.parse_args()
    entries = measures[args.model](*args.samples)
    models = json.loads(OUT.read_bytes()) | {args.model: entries}
    # A line for each row.
    text = json.dumps(models).replace("[[", "[\n[").replace("], [", "],\n[")
    OUT.write_text(text.replace("{", "\n{").replace(" \n", "\n").lstrip() + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
