"""Where each comparison answers sooner, by the gallery's size, the latency and the bandwidth."""

from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from .._common.extras import require
from .readings import Run, line, run_of, total_ns
from .tools import Oracle, blocks, create

_WAYS = ["one-round", "lean"]
_REPEATS = 15
_BANDWIDTHS = {"100 Mbit/s": 1e8, "1 Gbit/s": 1e9, "10 Gbit/s": 1e10}


class Point(TypedDict):
    """One search with nothing prepared."""

    records: int
    #: Of both servers and the dealer together.
    cpu_seconds: float
    #: What the busier server receives, from the dealer and its peer.
    bytes: int
    rounds: int


class Figures(Run):
    """What `veilmatch bench comparisons --json` prints for one dimension."""

    points: dict[str, list[Point]]


def measure(records: int, dim: int, folder: Path) -> Figures:
    templates = np.concatenate(list(blocks(records, dim)))
    gallery = create(None, dim)
    points: dict[str, list[Point]] = {way: [] for way in _WAYS}
    for size in np.unique(np.geomspace(1, records, 13).round().astype(int)).tolist():
        gallery.enroll(range(len(gallery), size), templates[len(gallery) : size])
        oracle = Oracle(gallery.spec, templates[:size], templates[:1])
        turns = [[oracle.search(gallery, 1, "ids", way) for way in _WAYS] for _ in range(_REPEATS)]
        for way, costs in zip(_WAYS, zip(*turns, strict=True), strict=True):
            server = costs[0].server_b
            points[way].append(
                {
                    "records": size,
                    "cpu_seconds": min(map(total_ns, costs)) / 1e9,
                    "bytes": server.online.bytes_received + server.offline.bytes_received,
                    "rounds": server.online.rounds,
                }
            )
    return {**run_of(records, dim), "points": points}


def render(figures: Figures) -> list[str]:
    def cost(point: Point) -> str:
        return f"{point['cpu_seconds'] * 1e3:,.3f} ms"

    return [
        f"Dimension {figures['dim']}, kernel {figures['kernel']}, one thread",
        "CPU time of a search in all, with the one-round comparison and with the lean one",
        *(
            line(f"{keys['records']:,} records", cost(keys), f"{cost(lean):>12}")
            for keys, lean in zip(*figures["points"].values(), strict=True)
        ),
    ]


def plot(figures: Figures, path: Path) -> None:
    """The measurements, and the size at which they cross once the network's time is added."""
    canvas = require("matplotlib.figure", "plot").Figure(figsize=(10, 4), layout="constrained")
    left, right = canvas.subplots(1, 2)
    for way, points in figures["points"].items():
        times = [point["cpu_seconds"] * 1e3 for point in points]
        left.loglog([point["records"] for point in points], times, marker="o", label=way)
    left.set(
        title=f"Measured, dimension {figures['dim']}",
        xlabel="records",
        ylabel="CPU time of all parties (ms)",
    )

    spec = create(None, figures["dim"]).spec._compiled
    sizes, latencies = np.geomspace(1, figures["records"], 400), np.geomspace(5e-5, 0.1, 12)
    for name, bandwidth in _BANDWIDTHS.items():
        crossings, switches = [], []
        for latency in latencies:
            keys, lean = (
                _seconds(figures["points"][way], sizes, latency, bandwidth) for way in _WAYS
            )
            chosen = [spec.comparison(round(size), latency, bandwidth) for size in sizes]
            crossings.append(_first(sizes, lean < keys))
            switches.append(_first(sizes, np.array(chosen) == "lean"))
        (curve,) = right.loglog(latencies * 1e3, crossings, label=name)
        right.loglog(latencies * 1e3, switches, "x", color=curve.get_color())
    right.set(
        title="Lean wins above the line (x: automatic choice)",
        xlabel="one-way latency (ms)",
        ylabel="records",
    )
    for axes in (left, right):
        axes.grid(alpha=0.3)
        axes.legend()
    canvas.savefig(path, dpi=110)


def _seconds(
    points: list[Point], sizes: NDArray[np.floating], latency: float, bandwidth: float
) -> NDArray[np.float64]:
    times = [p["cpu_seconds"] + 8 * p["bytes"] / bandwidth + p["rounds"] * latency for p in points]
    return np.asarray(np.interp(sizes, [point["records"] for point in points], times))


def _first(sizes: NDArray[np.floating], holds: NDArray[np.bool_]) -> float:
    return float(sizes[holds][0]) if holds.any() else np.nan
