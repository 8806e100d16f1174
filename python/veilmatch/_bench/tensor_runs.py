"""Single measurements of triples, products and applications, each checked for its answer."""

import time
from collections.abc import Callable
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from .. import mpc
from .._common.results import Cost, Usage
from ..mpc import matching
from .readings import timed
from .tensor_paper import Application
from .tools import require

#: The paper does not say. Its online traffic fits about so many.
COMPONENTS = 12


class Spent(TypedDict):
    """One phase."""

    #: CPU time: online of the slower party, offline of all together.
    seconds: float
    #: Sent by all.
    bytes: int
    rounds: int


class Phases(TypedDict):
    """Both phases."""

    online: Spent
    offline: Spent


def triples(route: str, rows: int, count: int, columns: int) -> Spent:
    """So many 32-bit tensor triples in a new session, as their sum."""
    column = _words((columns, 1))

    def program(party: mpc.Party) -> None:
        left, right, product = party.triple(rows, count, columns).shares()
        opened = [party.reveal(share) for share in [left, right @ column, product @ column]]
        require(np.array_equal(np.matmul(*map(np.asarray, opened[:2])), np.asarray(opened[2])))

    return _offline(mpc.run(program, triples=route).cost)


def product(side: int, inner: int, repeats: int) -> Phases:
    """The quickest of some 32-bit products of shared matrices, on a dealer's triples."""
    factors, column = [_words((side, inner)), _words((inner, side))], _words((side, 1))

    def program(party: mpc.Party) -> Usage:
        a, b = (party.sum(own * (party.index == owner)) for owner, own in enumerate(factors))
        triple, before = party.triple(side, inner, side), party.cost.online
        result, after = party.matmul(a, b, triple), party.cost.online
        opened = np.asarray(party.reveal(result @ column, signed=False))
        require(np.array_equal(opened, factors[0] @ (factors[1] @ column)))
        return Usage(
            after.cpu_seconds - before.cpu_seconds,
            after.bytes_sent - before.bytes_sent,
            after.bytes_received - before.bytes_received,
            after.rounds - before.rounds,
        )

    runs = [mpc.run(program) for _ in range(repeats)]
    phases: list[Phases] = [
        {"online": _spent(run.value, max), "offline": _offline(run.cost)} for run in runs
    ]
    return min(phases, key=lambda run: run["online"]["seconds"])


def numpy_product(side: int, repeats: int) -> float:
    """CPU seconds for the quickest of some float32 products."""
    a, b = np.random.default_rng(0).standard_normal((2, side, side), dtype=np.float32)
    return min(timed(lambda: a @ b, time.thread_time)[1] for _ in range(repeats))


def application(case: Application, route: str) -> Phases:
    """A whole batch, with the comparison, on random bytes."""
    generator = np.random.default_rng(0)
    probes, gallery = (
        generator.integers(0, 256, (n, case.dim)) for n in [case.probes, case.records]
    )
    model: matching.Eigenfaces | None = None
    points = probes
    if case.name == "Eigenfaces":
        mean, basis = gallery[0], generator.integers(-127, 128, (COMPONENTS, case.dim))
        points, gallery = (probes - mean) @ basis.T, (gallery - mean) @ basis.T
    plain = (points**2).sum(axis=1)[:, None] + (gallery**2).sum(axis=1) - 2 * points @ gallery.T
    threshold = int(np.median(plain))
    if case.name == "Eigenfaces":
        model = matching.Eigenfaces(mean, basis, gallery, threshold)

    def decide(party: mpc.Party) -> NDArray[np.bool_] | None:
        if model:
            return matching.match_eigenfaces(party, model if party.index else probes)
        if party.index == matching.CLIENT:
            return matching.match_vectors(party, probes)
        return matching.match_vectors(party, gallery, max_squared_distance=threshold)

    def program(party: mpc.Party) -> float:
        # The party's own count leaves out what numpy does for it.
        before = party.cost.offline.cpu_seconds
        decisions, seconds = timed(lambda: decide(party), time.thread_time)
        if party.index == matching.CLIENT:
            require(np.array_equal(np.asarray(decisions), plain <= threshold))
        return seconds - (party.cost.offline.cpu_seconds - before)

    run = mpc.run(program, triples=route, bits=case.bits)
    online = _spent([run.cost.server_a.online, run.cost.server_b.online], max)
    online["seconds"] = max(run.value)
    return {"online": online, "offline": _offline(run.cost)}


def _words(shape: tuple[int, int]) -> NDArray[np.uint32]:
    return np.random.default_rng().integers(0, 2**32, shape, dtype=np.uint32)


def _offline(cost: Cost) -> Spent:
    return _spent([cost.server_a.offline, cost.server_b.offline, cost.dealer.offline], sum)


def _spent(usages: list[Usage], combine: Callable[[list[float]], float]) -> Spent:
    return {
        "seconds": combine([usage.cpu_seconds for usage in usages]),
        "bytes": sum(usage.bytes_sent for usage in usages),
        "rounds": max(usage.rounds for usage in usages),
    }
