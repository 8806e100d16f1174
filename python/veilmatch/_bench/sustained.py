"""Every answer, one probe and a batch, at both precisions, beside numpy."""

from pathlib import Path
from typing import TypedDict

import numpy as np

from .._common.settings import configure
from .readings import Run, least, line, ms, online_ns, run_of, timed, total_ns, wall_time
from .tools import Floats, Oracle, create, write_templates

_BATCH = 64
_REPEATS = {1: 9, _BATCH: 3}
_REVEALS = ["ids", "any", "count", "best"]


class Traffic(TypedDict):
    """For each record and probe: what the dealer sends both servers, and each server the other."""

    dealt: float
    between: float
    rounds: int


class Figures(Run):
    """What `veilmatch bench sustained --json` prints for one dimension."""

    #: CPU nanoseconds for each record and probe, by the size of the batch and then by name.
    ns_per_pair: dict[str, dict[str, float]]
    traffic: dict[str, Traffic]
    #: Wall seconds of all parties in turn, by the size of the batch and then by threads.
    wall_seconds: dict[str, dict[str, float]]


def measure(records: int, dim: int, folder: Path) -> Figures:
    write_templates(source := folder / "templates.npy", records, dim)
    templates: Floats = np.load(source)
    source.unlink()
    probes = templates[np.linspace(0, records - 1, _BATCH, dtype=int)]
    standard, compact = (create(folder / it, dim, precision=it) for it in ("standard", "compact"))
    standard.enroll(None, templates)
    compact.enroll(None, templates)
    oracle, compact_oracle = (Oracle(g.spec, templates, probes) for g in (standard, compact))

    standard.ids()  # Or the first answer would bring them, and count as traffic.

    def turn(count: int) -> dict[str, float]:
        """Taking turns exposes every contender to the same spells of noise."""
        costs = {name: oracle.search(standard, count, name, "lean") for name in _REVEALS}
        costs["compact"] = compact_oracle.search(compact, count, "ids", "lean")
        scores = np.ones((records, count), np.float32)
        _, seconds = timed(lambda: np.matmul(templates, probes[:count].T, out=scores))
        return {
            "numpy": seconds * 1e9 / records / count,
            **{name: online_ns(cost) / records for name, cost in costs.items()},
            **{f"{name}_total": total_ns(cost) / records for name, cost in costs.items()},
        }

    def wall(count: int) -> dict[str, float]:
        seconds = {}
        for threads in (2, 1):
            configure(threads=threads)
            seconds[str(threads)] = wall_time(oracle.search, standard, count, "ids", "lean")
        return seconds

    def traffic(reveal: str) -> Traffic:
        cost = oracle.search(standard, 1, reveal, "lean")
        online = cost.server_a.online
        dealt = cost.dealer.offline.bytes_sent
        return {
            "dealt": dealt / records,
            "between": online.bytes_sent / records,
            "rounds": online.rounds,
        }

    return {
        **run_of(records, dim),
        "traffic": {reveal: traffic(reveal) for reveal in _REVEALS},
        "ns_per_pair": {str(n): least([turn(n) for _ in range(r)]) for n, r in _REPEATS.items()},
        "wall_seconds": {str(n): least([wall(n) for _ in range(r)]) for n, r in _REPEATS.items()},
    }


def render(figures: Figures) -> list[str]:
    size = f"{figures['records']:,} records of dimension {figures['dim']}"
    lines = [f"{size}, kernel {figures['kernel']}, the lean comparison, one thread"]
    for count, ns in figures["ns_per_pair"].items():
        lines += [
            f"{count} at a time: CPU time for each record and probe, online on a server; in all",
            line("numpy, plaintext float32 product", f"{ns['numpy']:,.1f} ns"),
        ]
        for name in [*_REVEALS, "compact"]:
            online, total = (ns[key] / ns["numpy"] for key in (name, f"{name}_total"))
            label = "ids, compact" if name == "compact" else name
            remark = f"{online:.2f} times numpy; {total:.2f} times"
            lines.append(line(label, f"{ns[name]:,.1f} ns", remark))
        one, two = (figures["wall_seconds"][count][threads] for threads in "12")
        remark = f"{one / two:.2f} times as fast as one"
        lines.append(line("wall time of all parties, two threads", ms(two), remark))
    lines.append("Bytes for each record and probe: dealt; each way between the servers")
    for name, each in figures["traffic"].items():
        remark = f"{each['between']:,.1f} B, in {each['rounds']} rounds for one probe"
        lines.append(line(name, f"{each['dealt']:,.1f} B", remark))
    return lines
