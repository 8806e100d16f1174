"""One probe at a time, beside plaintext search and other private search; enrolment; storage."""

import os
import time
from pathlib import Path

import numpy as np

from .._common.results import Cost
from .._gallery.gallery import Gallery
from .._text import byte_size
from . import peers
from .readings import Run, least, line, online_ns, peak_memory, ratio, run_of, timed, wall_time
from .tools import BLOCK_BYTES, THRESHOLD, Floats, Oracle, blocks, create, require, write_templates

_REPEATS = 9


class Figures(Run):
    """What `veilmatch bench single --json` prints for one dimension."""

    ns_per_record: dict[str, float]
    bytes_per_record: dict[str, float]
    rounds: int
    unprepared_seconds: float
    verify_seconds: float
    verify_tenth_seconds: float
    enrol_seconds: float
    disk_seconds: float
    enrol_peak_bytes: int
    search_peak_bytes: int


def measure(records: int, dim: int, folder: Path) -> Figures:
    source = folder / "templates.npy"
    write_templates(source, records, dim)
    probe = next(blocks(records, dim))[0]
    gallery = create(folder / "gallery", dim)

    # Memory is read off the process's peak, so these come first, in the order of their appetite.
    disk_seconds = _time_disk(folder / "plain", 2 * records * gallery.spec.record_bytes)
    enrol_seconds = wall_time(gallery.enroll, None, source)
    enrol_peak = peak_memory()
    gallery.identify(probe)
    unprepared_seconds = wall_time(gallery.identify, probe)
    search_peak = peak_memory()

    templates: Floats = np.load(source)
    tenth = create(folder / "tenth", dim)
    tenth.enroll(None, templates[: records // 10])
    oracles = {
        each: Oracle(each.spec, templates[: len(each)], probe[None]) for each in (gallery, tenth)
    }

    def search(gallery: Gallery, comparison: str = "lean") -> Cost:
        gallery.prepare(comparison=comparison)
        return oracles[gallery].search(gallery, comparison=comparison)

    def ours() -> dict[str, float]:
        costs = {
            "": (search(gallery), records),
            "_tenth": (search(tenth), records // 10),
            "_one_round": (search(gallery, "one-round"), records),
        }
        times = {}
        for name, (cost, size) in costs.items():
            times[f"online{name}"] = online_ns(cost) / size
            times[f"dealing{name}"] = cost.dealer.offline.cpu_seconds * 1e9 / size
        return times

    # Taking turns exposes every contender to the same spells of noise.
    timers = [ours, *peers.timers(templates, THRESHOLD)]
    runs = [{k: v for timer in timers for k, v in timer().items()} for _ in range(_REPEATS)]
    cost, keys = (search(gallery, way).server_b for way in ("lean", "one-round"))
    server = folder / "gallery" / "server-a"
    return {
        **run_of(records, dim),
        "ns_per_record": least(runs),
        "bytes_per_record": {
            "dealt": cost.offline.bytes_received / records,
            "dealt_one_round": keys.offline.bytes_received / records,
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


def render(figures: Figures) -> list[str]:
    ns, size = figures["ns_per_record"], figures["bytes_per_record"]
    records, dim = figures["records"], figures["dim"]
    enrol, disk = figures["enrol_seconds"], figures["disk_seconds"]

    def time(label: str, name: str, against: str | None = None) -> str:
        if name not in ns:
            return line(label, "-", "not installed")
        remark = ratio(ns[against], ns[name]) if against else ""
        return line(label, f"{ns[name]:,.1f} ns", remark)

    def stored(label: str, name: str) -> str:
        return line(label, f"{size[name]:,.1f} B", f"{size[name] / (4 * dim):.3f} times float32")

    return [
        f"{records:,} records of dimension {dim}, kernel {figures['kernel']}, one thread",
        "Online: CPU time for each record, best of several runs",
        time("veilmatch, the slower server", "online"),
        time("the same at a tenth of the records", "online_tenth"),
        time("the same with the one-round comparison", "online_one_round"),
        time("numpy, plaintext float32 product", "numpy", "online"),
        time("faiss, plaintext range search", "faiss", "online"),
        time("Funshade, one server", "funshade_online", "online"),
        time("sycret, the comparison alone", "sycret_online", "online"),
        "Offline: CPU time for each record",
        time("veilmatch, the dealer", "dealing"),
        time("the same at a tenth of the records", "dealing_tenth"),
        time("the same with the one-round comparison", "dealing_one_round"),
        time("Funshade, setup", "funshade_dealing", "dealing"),
        time("sycret, key generation alone", "sycret_dealing", "dealing"),
        "Bytes for each record and server",
        line("dealt to server B, for each search", f"{size['dealt']:,.1f} B"),
        line("the same with the one-round comparison", f"{size['dealt_one_round']:,.1f} B"),
        line("sent online", f"{size['online']:,.1f} B", f"in {figures['rounds']} rounds"),
        stored("shares on disk", "shares"),
        line("catalogue of ids on disk", f"{size['catalogue']:,.1f} B"),
        stored("half of the process's peak memory", "memory"),
        "Whole operations, all parties together",
        line("search with nothing prepared", f"{figures['unprepared_seconds'] * 1e3:,.1f} ms"),
        line(
            "1:1 verification",
            f"{figures['verify_seconds'] * 1e3:,.2f} ms",
            f"{figures['verify_tenth_seconds'] * 1e3:,.2f} ms at a tenth of the records",
        ),
        line(
            "enrolment from a file",
            f"{enrol:,.2f} s",
            f"peak memory {byte_size(figures['enrol_peak_bytes'])}",
        ),
        line("writing both servers' bytes to disk", f"{disk:,.2f} s", ratio(enrol, disk)),
    ]


def _time_disk(path: Path, size: int) -> float:
    """The seconds that it takes to write and sync `size` bytes."""
    block = memoryview(os.urandom(BLOCK_BYTES))
    start = time.perf_counter()
    with path.open("wb") as file:
        for done in range(0, size, len(block)):
            file.write(block[: size - done])
        file.flush()
        os.fsync(file.fileno())
    seconds = time.perf_counter() - start
    path.unlink()
    return seconds


def _time_verify(gallery: Gallery, probe: Floats) -> float:
    """The least CPU seconds that a verification takes all parties together."""
    return min(timed(lambda: require(gallery.verify("0", probe).match))[1] for _ in range(200))


def _disk_usage(path: Path) -> int:
    return sum(file.stat().st_blocks * 512 for file in [path, *path.glob("*")])
