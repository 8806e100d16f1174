"""Measures one dimension and prints the figures as JSON. It runs as a process of its own."""

import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .. import reference
from ..errors import Error
from ..gallery import Gallery
from ..results import Cost
from . import peers
from .report import Figures

_BOUND = 0.9
_REPEATS = 9
_BLOCK_BYTES = 8 << 20


def measure(records: int, dim: int, folder: Path) -> Figures:
    source = folder / "templates.npy"
    write_templates(source, records, dim)
    probe = next(_templates(records, dim))[0]
    gallery = Gallery.create(folder / "gallery", dim=dim, metric="cosine", min_similarity=_BOUND)

    # Memory is read off the process's peak, so these come first, in the order of their appetite.
    disk_seconds = _time_disk(folder / "plain", 2 * records * gallery.spec.record_bytes)
    start = time.perf_counter()
    gallery.enroll(None, source)
    enrol_seconds = time.perf_counter() - start
    enrol_peak = _peak_memory()
    gallery.identify(probe)
    start = time.perf_counter()
    gallery.identify(probe)
    unprepared_seconds = time.perf_counter() - start
    search_peak = _peak_memory()

    templates: NDArray[np.float32] = np.load(source)
    tenth = Gallery.create(folder / "tenth", dim=dim, metric="cosine", min_similarity=_BOUND)
    tenth.enroll(None, templates[: records // 10])
    matches = np.flatnonzero(reference.decide(gallery.spec, probe, templates)).tolist()

    def search(gallery: Gallery) -> Cost:
        gallery.prepare()
        found = gallery.identify(probe)
        size = len(gallery)
        if found.ids != [str(row) for row in matches if row < size]:
            raise Error("a private search disagreed with the plaintext oracle")
        return found.cost

    def ours() -> dict[str, float]:
        whole, part = search(gallery), search(tenth)
        return {
            "online": _slower_server(whole) / records,
            "dealing": whole.dealer.offline.cpu_seconds * 1e9 / records,
            "online_tenth": _slower_server(part) / (records // 10),
            "dealing_tenth": part.dealer.offline.cpu_seconds * 1e9 / (records // 10),
        }

    # Taking turns exposes every contender to the same spells of noise.
    timers = [ours, *peers.timers(templates, _BOUND)]
    runs = [{k: v for timer in timers for k, v in timer().items()} for _ in range(_REPEATS)]
    cost, server = search(gallery).server_a, folder / "gallery" / "server-a"
    return {
        "records": records,
        "dim": dim,
        "kernel": gallery.info()["kernel"],
        "ns_per_record": {name: min(run[name] for run in runs) for name in runs[0]},
        "bytes_per_record": {
            "dealt": cost.offline.bytes_received / records,
            "online": cost.online.bytes_sent / records,
            "shares": _disk_usage(server / "shares") / records,
            "catalogue": _disk_usage(server / "catalogue.db") / records,
            "memory": search_peak / 2 / records,
        },
        "rounds": cost.online.rounds,
        "unprepared_seconds": unprepared_seconds,
        "verify_seconds": _time_verify(gallery, probe),
        "verify_tenth_seconds": _time_verify(tenth, probe),
        "enrol_seconds": enrol_seconds,
        "disk_seconds": disk_seconds,
        "enrol_peak_bytes": enrol_peak,
        "search_peak_bytes": search_peak,
    }


def _templates(records: int, dim: int) -> Iterator[NDArray[np.float32]]:
    generator, step = np.random.default_rng(0), max(1, _BLOCK_BYTES // (4 * dim))
    for start in range(0, records, step):
        block = generator.standard_normal((min(step, records - start), dim), dtype=np.float32)
        yield block / np.linalg.norm(block, axis=1, keepdims=True)


def write_templates(path: Path, records: int, dim: int) -> None:
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (records, dim)}
        np.lib.format.write_array_header_1_0(file, header)
        for block in _templates(records, dim):
            file.write(block.data)
        file.flush()
        os.fsync(file.fileno())


def _time_disk(path: Path, size: int) -> float:
    """The seconds that it takes to write and sync `size` bytes."""
    block = memoryview(os.urandom(_BLOCK_BYTES))
    start = time.perf_counter()
    with path.open("wb") as file:
        for done in range(0, size, len(block)):
            file.write(block[: size - done])
        file.flush()
        os.fsync(file.fileno())
    seconds = time.perf_counter() - start
    path.unlink()
    return seconds


def _time_verify(gallery: Gallery, probe: NDArray[np.float32]) -> float:
    """The least CPU seconds that a verification takes all parties together."""

    def once() -> float:
        start = time.process_time()
        if not gallery.verify("0", probe):
            raise Error("a template did not match itself")
        return time.process_time() - start

    return min(once() for _ in range(200))


def _slower_server(cost: Cost) -> float:
    return max(cost.server_a.online.cpu_seconds, cost.server_b.online.cpu_seconds) * 1e9


def _peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _disk_usage(path: Path) -> int:
    return sum(file.stat().st_blocks * 512 for file in [path, *path.glob("*")])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[3]) as scratch:
        print(json.dumps(measure(int(sys.argv[1]), int(sys.argv[2]), Path(scratch))))
