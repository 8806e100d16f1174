"""`veilmatch demo`: real faces through the same code that serves any gallery."""

import statistics
import tempfile
import textwrap
import time
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .. import reference
from .._gallery.gallery import Gallery
from .._text import counted

# The studio photos of this set are easy. Other cameras and crowds need their own bound.
_MIN_SIMILARITY = 0.95
_STRANGERS = 12
_PADDED_SIZE = 100_000
_TIMED_SEARCHES = 3

_WIDTH = 96
_ENTRIES_SHOWN = 6
_SEGMENT = "shares/00000000.seg"
_SEGMENT_HEADER_BYTES = 64

_Faces = NDArray[np.float32]


def run() -> None:
    with (files("veilmatch") / "data" / "london.npz").open("rb") as file, np.load(file) as london:
        people, neutral, smiling = london["people"].tolist(), london["neutral"], london["smiling"]
    members, templates = people[:-_STRANGERS], neutral[:-_STRANGERS]

    with tempfile.TemporaryDirectory(prefix="veilmatch-demo-") as scratch:
        folder = Path(scratch, "gallery")
        with Gallery.create(
            folder, dim=neutral.shape[1], metric="cosine", min_similarity=_MIN_SIMILARITY
        ) as gallery:
            gallery.enroll(members, templates)
            _say(
                "Enrol",
                f"{len(members)} of {len(people)} people, from a neutral photo each; "
                f"{_STRANGERS} stay strangers. A match is a cosine of {_MIN_SIMILARITY} or more, "
                "a bound that suits these studio photos.",
            )
            _show_shares(folder, members[0], templates[0])
            _show_searches(gallery, people, templates, smiling)
            _show_verify_and_remove(gallery, people, smiling)
            _show_times(gallery, templates[1:], smiling[1])

    print("This embedded gallery keeps both shares on one machine: whoever reads both, reads all.")
    print("Faces: Face Research Lab London Set, DeBruine and Jones (2017), CC BY 4.0.")


def _show_shares(folder: Path, person: str, template: _Faces) -> None:
    lines = [f"{'template':<10}{_entries(f'{x:.4f}' for x in template[:_ENTRIES_SHOWN])}"]
    for server in "ab":
        segment = folder / f"server-{server}" / _SEGMENT
        words = np.fromfile(segment, "<u4", _ENTRIES_SHOWN, offset=_SEGMENT_HEADER_BYTES)
        lines.append(f"{f'server {server.upper()}':<10}{_entries(map(str, words))}")
    _say("Shares", f"Person {person}, and what each server has on its disk instead:", lines)


def _entries(entries: Iterable[str]) -> str:
    return "".join(f"{entry:>11}" for entry in entries) + " ..."


def _show_searches(gallery: Gallery, people: list[str], templates: _Faces, probes: _Faces) -> None:
    members = np.array(people[: len(templates)])
    found, refused, wrong = [], [], []
    for person, probe, answer in zip(people, probes, gallery.identify_many(probes), strict=True):
        if answer.ids != members[reference.decide(gallery.spec, probe, templates)].tolist():
            raise AssertionError(f"the answer for {person} differs from the plaintext oracle's")
        if answer.ids == [person]:
            found.append(person)
        elif not answer and person not in members:
            refused.append(person)
        else:
            wrong.append(f"{person} as {'+'.join(answer.ids or []) or 'nobody'}")
    _say(
        "Identify",
        f"All {len(people)} come back smiling. Every answer equals the plaintext oracle's.",
        [
            f"found     {len(found)} of {len(members)} enrolled: {_some(found)}",
            f"refused   {len(refused)} of {_STRANGERS} strangers: {_some(refused)}",
            f"mistaken  {_some(wrong)}",
        ],
    )


def _some(people: list[str]) -> str:
    shown = people if len(people) <= _STRANGERS else [*people[:8], "...", *people[-2:]]
    return " ".join(shown) or "nobody"


def _show_verify_and_remove(gallery: Gallery, people: list[str], probes: _Faces) -> None:
    first, second = people[:2]
    honest, impostor = (_verdict(gallery.verify(first, probe)) for probe in probes[:2])
    _say("Verify", f"{first} claims to be {first}: {honest}. {second} claims it: {impostor}.")
    gallery.remove(first)
    verdict = _verdict(gallery.identify(probes[0]))
    _say("Remove", f"{first} is erased from both servers. The same search again: {verdict}.")


def _verdict(answer: object) -> str:
    return "match" if answer else "no match"


def _show_times(gallery: Gallery, templates: _Faces, probe: _Faces) -> None:
    shape = _PADDED_SIZE - len(templates), gallery.spec.dim
    padding = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    gallery.enroll([f"random-{row}" for row in range(len(padding))], padding, progress=True)

    costs = []
    for _ in range(_TIMED_SEARCHES):
        gallery.prepare()
        costs.append(gallery.identify(probe).cost)
    times = {
        "plaintext numpy, float32": _time_plaintext(np.concatenate([templates, padding]), probe),
        "private, online, server A": [cost.server_a.online.cpu_seconds for cost in costs],
        "private, online, server B": [cost.server_b.online.cpu_seconds for cost in costs],
        "private, offline, all parties": [
            sum(party.offline.cpu_seconds for party in (cost.dealer, cost.server_a, cost.server_b))
            for cost in costs
        ],
    }
    info = gallery.info()
    _say(
        "Time",
        f"One search, with the gallery padded to {info['templates']:,} by random templates. CPU "
        f"time, median of {_TIMED_SEARCHES}; kernel {info['kernel']}, "
        f"{counted(info['threads'], 'thread')}. Every search also needs the offline work, "
        "which can be done before the probe arrives.",
        [f"{what:<31}{statistics.median(runs) * 1000:7.1f} ms" for what, runs in times.items()],
    )


def _time_plaintext(templates: _Faces, probe: _Faces) -> list[float]:
    templates = templates / np.linalg.norm(templates, axis=1, keepdims=True)
    probe = probe / np.linalg.norm(probe)
    seconds = []
    for _ in range(_TIMED_SEARCHES):
        start = time.process_time()
        np.flatnonzero(templates @ probe >= _MIN_SIMILARITY)
        seconds.append(time.process_time() - start)
    return seconds


def _say(step: str, text: str, table: Iterable[str] = ()) -> None:
    indent = " " * 10
    print(textwrap.fill(text, _WIDTH, initial_indent=f"{step:<10}", subsequent_indent=indent))
    for line in table:
        print(f"{indent}  {line}")
    print(flush=True)
