"""Measures login mode, beside the pairings that the paper's protocol cannot do without."""

import os
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from .. import _core, login, reference
from .._common.settings import configure
from .._text import byte_size
from .readings import least, line, ms, resident_bytes, timed
from .tools import Floats, blocks, require
from .trial import LoginTrial, free_addresses

#: The paper's bound: a squared distance of 1.359 between unit vectors.
_THRESHOLD = 0.32
_RUNS = 5
_PAPER_DIM = 512
#: Its tables 2, 4 and 5: BN254, no checks of input, wall time on a laptop's two cores.
_PAPER = {
    "server": (0.52, "520 ms"),
    "device": (0.36, "360 ms"),
    "enrol_server": (0, "nothing"),
    "enrol_device": (0.298, "298 ms"),
    "login_bytes": (99_580, "99.58 KB"),
    "enrol_bytes": (96_110, "96.11 KB"),
    "key_bytes": (16_260, "16.26 KB"),
    "record_bytes": (96_110, "96.11 KB"),
    "resident_bytes": (3_190_000_000, "3.19 GB for its table"),
}


class Figures(TypedDict):
    dim: int
    cores: int
    seconds: dict[str, float]
    bytes: dict[str, int]
    #: By the names and in the units of those two, taking its KB for 1,000 bytes. Empty at other
    #: dimensions than the paper's.
    paper: dict[str, float]


def measure(_records: int, dim: int, folder: Path) -> Figures:
    template, stranger, noise = next(blocks(3, dim))
    probe, trial = template + 0.5 * noise, LoginTrial(folder)
    server = login.Server.create(
        folder / "login", dim=dim, min_similarity=_THRESHOLD, address=free_addresses(1)[0]
    )
    server.prepare()
    store = folder / "login" / "login.db"
    empty = store.stat().st_size
    # A new store has spare pages, which the first records take.
    while store.stat().st_size == empty:
        _enroll(server, trial.client, template)
    before = store.stat().st_size
    enrolments = [_enroll(server, trial.client, template) for _ in range(3)]
    seconds = least(enrolments)
    sizes = {"enrol_bytes": int(seconds.pop("bytes"))}
    sizes["record_bytes"] = (store.stat().st_size - before) // len(enrolments)
    key = login.Key.enroll(server, "alice", template, path=folder / "key")
    sizes["key_bytes"] = (folder / "key").stat().st_size

    def checked(key: login.Key, reach: login.Server | login.Remote) -> login.Cost:
        result = key.login(reach, probe)
        require(result.match == reference.decide(server.spec, probe, template)[0])
        return result.cost

    def one_thread() -> dict[str, float]:
        floor, cost = _core.pairing_floor(dim), checked(key, server)
        sizes["login_bytes"] = cost.device.online.bytes_sent + cost.device.online.bytes_received
        first = checked(login.Key.open(folder / "key"), server).device.online.cpu_seconds
        return {"floor": floor, **_cpu_seconds(cost), "first": first}

    require(
        key.login(server, stranger).match == reference.decide(server.spec, stranger, template)[0]
    )
    seconds |= least([one_thread() for _ in range(_RUNS)])
    seconds["wall_one"] = _wall(lambda: checked(key, server))
    cores = os.cpu_count() or 1
    configure(threads=cores)
    seconds["wall_all"] = _wall(lambda: checked(key, server))
    trial.env["VEILMATCH_THREADS"] = str(cores)
    with trial:
        remote = login.Remote(trial.client)
        seconds["wall_tls"] = _wall(lambda: checked(key, remote))
        sizes["resident_bytes"] = resident_bytes(trial.processes["login"].pid)
    return {"dim": dim, "cores": cores, "seconds": seconds, "bytes": sizes, "paper": paper(dim)}


def paper(dim: int) -> dict[str, float]:
    return {name: value for name, (value, _) in _PAPER.items() if dim == _PAPER_DIM}


def _enroll(server: login.Server, card: Path, template: Floats) -> dict[str, float]:
    """Each party's CPU time for one more enrolment, and its bytes."""
    spent = {"enrol_server": 0.0, "bytes": 0.0}

    def carry(message: bytes) -> bytes:
        reply, seconds = timed(lambda: server.handle(message))
        spent["enrol_server"] += seconds
        spent["bytes"] += len(message) + len(reply)
        return reply

    id = len(server.ids())
    remote, code = login.Remote(card, transport=carry), server.invite(id)
    _, seconds = timed(lambda: login.Key.enroll(remote, id, template, invitation=code))
    return spent | {"enrol_device": seconds - spent["enrol_server"]}


def _cpu_seconds(cost: login.Cost) -> dict[str, float]:
    return {name: party.online.cpu_seconds for name, party in cost._by_name().items()}


def _wall(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, number=1, repeat=3))


def render(figures: Figures) -> list[str]:
    dim, seconds, sizes = figures["dim"], figures["seconds"], figures["bytes"]

    def row(label: str, name: str, of_floor: bool = False) -> str:
        remarks = [f"{seconds[name] / seconds['floor']:.2f} of the floor"] if of_floor else []
        if dim == _PAPER_DIM and name in _PAPER:
            remarks.append(f"the paper: {_PAPER[name][1]}")
        value = ms(seconds[name]) if name in seconds else byte_size(sizes[name])
        return line(label, value, "; ".join(remarks))

    return [
        f"Login at dimension {dim}, cosine {_THRESHOLD}. CPU time on one thread, best of {_RUNS}:",
        row(f"floor: 4 x {dim} multi-pairing terms", "floor"),
        row("server, with all checks and its store", "server", True),
        row("device", "device", True),
        row("device, first login of a process", "first", True),
        row("enrolment, server", "enrol_server"),
        row("enrolment, device", "enrol_device"),
        "Wall time of a whole login:",
        row("in one process, one thread", "wall_one"),
        row(f"in one process, {figures['cores']} threads", "wall_all"),
        row("over TLS on loopback", "wall_tls"),
        "Sizes:",
        row("a login's messages", "login_bytes"),
        row("an enrolment's messages", "enrol_bytes"),
        row("the device's key file", "key_bytes"),
        row("the server's store, for each person", "record_bytes"),
        row("the server's memory at rest", "resident_bytes"),
        f"The paper is Al-Mannai et al., whose tables 2, 4 and 5 are for --dim {_PAPER_DIM}.",
    ]
