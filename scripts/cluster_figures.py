"""Measures a sharded deployment beside an unsharded one, for docs/reference/benchmarks.md.

    python scripts/cluster_figures.py [RECORDS]

It starts PostgreSQL and three Ray clusters on loopback, as the tests do, and needs Linux. A million
records take about 14 GB of memory and 12 GB of disk.
"""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import veilmatch
from veilmatch import admin
from veilmatch._bench.readings import line, process_size
from veilmatch._bench.tools import Oracle, create, require, write_templates
from veilmatch._bench.trial import PARTIES, free_addresses
from veilmatch._text import byte_size

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
clusters, deployments, postgres = (
    import_module(f"support.{name}") for name in ("clusters", "deployment", "postgres")
)

DIM = 512
SERVERS = PARTIES[:2]
#: The workers on each node of each party's cluster.
NODES = (2, 2)
#: Probes in a pass, and the passes that are timed.
LOADS = ((1, 40), (64, 2))


def cpu_seconds(*roots: int) -> float:
    """Of these processes and all that they have started."""
    ticks = 0
    for pid in (member for root in roots for member in clusters.descendants(root)):
        with suppress(FileNotFoundError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def time_searches(
    deployment: Any, oracle: Oracle, groups: dict[str, Callable[[], float]]
) -> dict[int, dict[str, float]]:
    """For each load, the seconds of each group of processes, for one probe."""
    figures = {}
    with deployment.open() as gallery:
        for reveal in ("ids", "any", "count", "best"):
            oracle.search(gallery, 3, reveal)
        for probes, passes in LOADS:
            before = {name: read() for name, read in groups.items()}
            for _ in range(passes):
                oracle.search(gallery, probes)
            spent = {name: read() - before[name] for name, read in groups.items()}
            figures[probes] = {name: total / probes / passes for name, total in spent.items()}
    return figures


def recover(deployment: Any, oracle: Oracle, harm: Callable[[], object]) -> float:
    """The seconds from `harm` until a search is answered again, and rightly."""
    with deployment.open() as gallery:
        start = time.monotonic()
        harm()
        while True:
            with suppress(veilmatch.UnavailableError):
                oracle.search(gallery, 3)
                return time.monotonic() - start


def main(records: int, folder: Path, stack: ExitStack) -> None:
    write_templates(folder / "templates.npy", records, DIM)
    templates = np.load(folder / "templates.npy", mmap_mode="r")
    with create(folder / "embedded", DIM) as gallery:
        gallery.enroll(None, folder / "templates.npy", trusted=True)
        oracle = Oracle(gallery.spec, templates, np.array(templates[:: records // 64][:64]))
        whole = records * gallery.spec.record_bytes
    a, b, dealer = free_addresses()
    admin.deploy(folder / "embedded", folder / "out", server_a=a, server_b=b, dealer=dealer)
    deployment = deployments.Deployment(folder / "out", clusters.ENV)
    deployment.configure(*SERVERS, stock=0)
    (folder / "postgres").mkdir()
    folder.chmod(0o711)
    database = postgres.Postgres(postgres.find_programs(), folder / "postgres")
    stack.callback(database.stop, signal.SIGQUIT)
    database.start(max_wal_size="2GB")
    database.sql(None, f"CREATE USER {postgres.USER} PASSWORD '{postgres.PASSWORD}'")
    database.take(deployment)
    # Else PostgreSQL would tidy up after the move while the searches are timed.
    for server in SERVERS:
        database.sql(deployment.database(server), "VACUUM ANALYZE", "CHECKPOINT")

    def party(name: str) -> Callable[[], float]:
        return lambda: cpu_seconds(deployment.processes[name].pid)

    groups = {name: party(name) for name in PARTIES}
    groups["PostgreSQL"] = lambda: cpu_seconds(database.process.pid)
    with deployment:
        plain = time_searches(deployment, oracle, groups)

    rays = {name: stack.enter_context(clusters.RayCluster(*NODES)) for name in PARTIES}
    for name, cluster in rays.items():
        deployment.configure(name, ray_address=cluster.address, min_workers=sum(NODES))
    stack.enter_context(deployment)

    def pids(name: str) -> list[int]:
        return [worker["pid"] for worker in clusters.workers(deployment, name)]

    def workers_of(name: str) -> Callable[[], float]:
        return lambda: cpu_seconds(*pids(name))

    def ray() -> float:
        working = (pid for name in PARTIES for pid in pids(name))
        return cpu_seconds(*(it.process.pid for it in rays.values())) - cpu_seconds(*working)

    groups |= {f"{name}'s workers": workers_of(name) for name in PARTIES} | {"Ray": ray}
    # The dealer's workers hold no records, and have had no task yet.
    fixed = min(process_size(pid, "VmRSS") for pid in pids("dealer"))
    sharded = time_searches(deployment, oracle, groups)

    print(f"{records:,} records of dimension {DIM}, {sum(NODES)} workers for each party")
    for probes, _ in LOADS:
        print(f"{probes} at a time: CPU time for each probe, sharded; unsharded")
        for name, seconds in sharded[probes].items():
            before = f"{plain[probes][name] * 1e3:.1f} ms" if name in plain[probes] else ""
            print(line(name, f"{seconds * 1e3:.1f} ms", before))
        ours, theirs = sum(sharded[probes].values()), sum(plain[probes].values())
        print(
            line("all", f"{ours * 1e3:.1f} ms", f"{theirs * 1e3:.1f} ms; {ours / theirs:.2f} times")
        )

    def print_memory(label: str, servers: tuple[str, ...], reading: str) -> None:
        most = max(process_size(pid, reading) for name in servers for pid in pids(name))
        share = (most - fixed) * len(pids(servers[0])) / whole
        print(line(label, byte_size(most), f"{share:.2f} times its part, beyond an idle one"))

    print("Memory")
    print(line("an idle worker", byte_size(fixed)))
    print_memory("the largest worker's peak", SERVERS, "VmHWM")
    print(
        line(
            "server A's peak",
            byte_size(process_size(deployment.processes["server-a"].pid, "VmHWM")),
        )
    )

    def add_worker() -> None:
        rays["server-a"].add_node(1)
        require(deployments.eventually(lambda: len(pids("server-a")) > sum(NODES)))

    def crash_database() -> None:
        database.kill()
        database.start()

    harms = {
        "kill -9 of a worker": lambda: os.kill(pids("server-b")[0], signal.SIGKILL),
        "kill -9 of PostgreSQL": crash_database,
        "a fifth worker's node is started": add_worker,
    }
    waits = {name: recover(deployment, oracle, harm) for name, harm in harms.items()}
    print_memory("the largest of five, rebalanced", SERVERS[:1], "VmRSS")
    print("Wall time until the next right answer")
    for name, seconds in waits.items():
        print(line(name, f"{seconds:.1f} s"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="veilmatch-") as scratch, ExitStack() as running:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(scratch), running)
