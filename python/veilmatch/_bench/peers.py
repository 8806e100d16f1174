"""What private search is timed against. A peer that is not installed is left out."""

from collections.abc import Callable, Sized
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .readings import timed

#: Runs once, and gives CPU nanoseconds for each record, by name.
Timer: TypeAlias = Callable[[], dict[str, float]]

_T = TypeVar("_T")

# The private peers are linear in the records, and a million would take minutes and 14 GB.
_PRIVATE_PEER_RECORDS = 10_000


def timers(templates: NDArray[np.float32], threshold: float) -> list[Timer]:
    """A timer for each peer that can be imported. The templates have length 1."""
    found = []
    for peer in (_numpy, _faiss, _funshade, _sycret):
        try:
            found.append(peer(templates, threshold))
        except ImportError:
            continue
    return found


def comparison_timer() -> Timer | None:
    """A timer for sycret's comparison alone, if that can be imported."""
    try:
        return _sycret(range(_PRIVATE_PEER_RECORDS), 0)
    except ImportError:
        return None


def _timed(records: int, work: Callable[[], _T]) -> tuple[_T, float]:
    result, seconds = timed(work)
    return result, seconds * 1e9 / records


def _numpy(templates: NDArray[np.float32], threshold: float) -> Timer:
    return lambda: {"numpy": _timed(len(templates), lambda: templates @ templates[0])[1]}


def _faiss(templates: NDArray[np.float32], threshold: float) -> Timer:
    import faiss

    index = faiss.IndexFlatIP(templates.shape[1])
    index.add(templates)
    return lambda: {
        "faiss": _timed(len(templates), lambda: index.range_search(templates[:1], threshold))[1]
    }


def _funshade(templates: NDArray[np.float32], threshold: float) -> Timer:
    import funshade

    scale = 2**12
    rows = np.rint(templates[:_PRIVATE_PEER_RECORDS] * scale).astype(funshade.DTYPE)
    count, dim = rows.shape

    def run() -> dict[str, float]:
        dealt, dealing = _timed(
            count, lambda: funshade.setup(count, dim, int(threshold * scale**2))
        )
        x_masks, y_masks, products, offsets, keys = (dealt[i : i + 2] for i in range(0, 10, 2))
        x = funshade.share(count, dim, np.tile(rows[0], count), x_masks[0] + x_masks[1])
        y = funshade.share(count, dim, rows.ravel(), y_masks[0] + y_masks[1])

        def scores(side: int) -> NDArray[np.int32]:
            own = x_masks[side], y_masks[side], products[side]
            return np.asarray(funshade.eval_dist(count, dim, side, offsets[side], x, y, *own))

        theirs = scores(1)
        _, online = _timed(count, lambda: funshade.eval_sign(count, 0, keys[0], scores(0), theirs))
        return {"funshade_online": online, "funshade_dealing": dealing}

    return run


def _sycret(templates: Sized, threshold: float) -> Timer:
    import sycret

    count = min(len(templates), _PRIVATE_PEER_RECORDS)
    gates = sycret.LeFactory(n_threads=1)
    inputs = np.random.default_rng(0).integers(0, 2**31, count)

    def run() -> dict[str, float]:
        (keys, _), dealing = _timed(count, lambda: gates.keygen(count))
        _, online = _timed(count, lambda: gates.eval(0, inputs, keys, n_threads=1))
        return {"sycret_online": online, "sycret_dealing": dealing}

    return run
