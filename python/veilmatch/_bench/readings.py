"""Readings of time, cost and memory, and how a report lays them out."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict, TypeVar

from .. import _core
from .._common.children import Child
from .._common.results import Cost

_T = TypeVar("_T")


class Run(TypedDict):
    """What every suite of searches starts its figures with."""

    records: int
    dim: int
    kernel: str


def run_of(records: int, dim: int) -> Run:
    return {"records": records, "dim": dim, "kernel": _core.kernel()}


def timed(
    work: Callable[[], _T], clock: Callable[[], float] = time.process_time
) -> tuple[_T, float]:
    """The result, and how long it took: by default, in CPU seconds of the process."""
    start = clock()
    return work(), clock() - start


def wall_time(work: Callable[..., object], *arguments: object) -> float:
    return timed(lambda: work(*arguments), time.perf_counter)[1]


def alone(work: Callable[..., _T], *arguments: object) -> _T:
    """The result of `work` in a new process, whose peak memory is therefore that work's."""
    child = Child({})
    try:
        return child.call(work, *arguments)
    finally:
        child.end()


def online_ns(cost: Cost) -> float:
    """The slower server's online CPU time."""
    return max(cost.server_a.online.cpu_seconds, cost.server_b.online.cpu_seconds) * 1e9


def total_ns(cost: Cost) -> float:
    """The CPU time of both servers and the dealer, online and offline."""
    parties = (cost.server_a, cost.server_b, cost.dealer)
    return sum(party.online.cpu_seconds + party.offline.cpu_seconds for party in parties) * 1e9


def least(runs: list[dict[str, float]]) -> dict[str, float]:
    return {name: min(run[name] for run in runs) for name in runs[0]}


def peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def resident_bytes(process: int) -> int:
    return process_size(process, "VmRSS") or 1024 * int(
        subprocess.check_output(["ps", "-o", "rss=", "-p", str(process)])
    )


def process_size(process: int, name: str) -> int:
    """A size that Linux reports for a process, or else 0."""
    status = Path(f"/proc/{process}/status")
    size = status.read_text().partition(f"{name}:")[2].split()[:1] if status.exists() else []
    return 1024 * int(size[0]) if size else 0


def line(label: str, value: str, remark: str = "") -> str:
    return f"  {label:<40}{value:>12}   {remark}".rstrip()


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms"


def ratio(ours: float, theirs: float) -> str:
    if theirs > 4 * ours:
        return f"veilmatch is {theirs / ours:.0f} times faster"
    return f"veilmatch takes {ours / theirs:.2f} times as long"
