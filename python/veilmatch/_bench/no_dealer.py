"""A search with no dealer, offline phase included, beside one with a dealer and beside TenSEAL."""

from pathlib import Path

import numpy as np

from .._common.results import Cost
from .._gallery.gallery import Gallery
from .._text import byte_size
from .peers import Timer
from .readings import Run, least, line, online_ns, peak_memory, ratio, run_of, timed, total_ns
from .tools import Floats, Oracle, create, require, write_templates

_REPEATS = 5
#: An online phase takes only milliseconds, so it is timed more often.
_ONLINE_REPEATS = 20
_TENSEAL_RECORDS = 20
#: Its fastest setting: a lesser degree has no rotations, and so no dot product.
_TENSEAL_DEGREE = 4096


class Figures(Run):
    """What `veilmatch bench no-dealer --json` prints for one dimension."""

    #: CPU nanoseconds. `total` is both servers' in both phases; `offline` and `online` are the
    #: slower server's. `tenseal` is there if that is installed.
    ns_per_record: dict[str, float]
    #: What each server sends, in both phases.
    bytes_per_record: dict[str, float]
    #: Of one process that holds the client and both servers, mapped records included, and the
    #: plaintext. It bounds each party's.
    peak_memory: int


def measure(records: int, dim: int, folder: Path) -> Figures:
    path = folder / "templates.npy"
    write_templates(path, records, dim)
    templates = np.load(path, mmap_mode="r")

    def enrolled(name: str, dealer: bool) -> Gallery:
        gallery = create(folder / name, dim, dealer=dealer)
        gallery.enroll(None, path)
        return gallery

    alone = enrolled("alone", dealer=False)
    oracle = Oracle(alone.spec, templates, np.array(templates[-1:]))
    cost = oracle.search(alone)
    memory = peak_memory()
    dealt, tenseal = enrolled("dealt", dealer=True), _tenseal(templates)

    def prepared_search(gallery: Gallery) -> Cost:
        gallery.prepare(comparison="lean")
        return oracle.search(gallery, comparison="lean")

    def turn() -> dict[str, float]:
        own, theirs = prepared_search(alone), prepared_search(dealt)
        offline = max(own.server_a.offline.cpu_seconds, own.server_b.offline.cpu_seconds)
        times = {
            "total": total_ns(own),
            "offline": offline * 1e9,
            "total_with_dealer": total_ns(theirs),
        }
        return {name: ns / records for name, ns in times.items()} | tenseal()

    def online_turn() -> dict[str, float]:
        return {
            name: online_ns(oracle.search(gallery, comparison="lean")) / records
            for name, gallery in [("online", alone), ("online_with_dealer", dealt)]
        }

    times = least([turn() for _ in range(_REPEATS)])
    for gallery in (alone, dealt):
        gallery.prepare(queries=_ONLINE_REPEATS, comparison="lean")
    times |= least([online_turn() for _ in range(_ONLINE_REPEATS)])

    return {
        **run_of(records, dim),
        "ns_per_record": times,
        "bytes_per_record": {
            name: (party.online.bytes_sent + party.offline.bytes_sent) / records
            for name, party in [("server_a", cost.server_a), ("server_b", cost.server_b)]
        },
        "peak_memory": memory,
    }


def _tenseal(templates: Floats) -> Timer:
    """An encrypted probe times each plain template, decrypted. It compares nothing."""
    try:
        import tenseal
    except ImportError:
        return dict
    if templates.shape[1] > _TENSEAL_DEGREE // 2:
        return dict
    context = tenseal.context(
        tenseal.SCHEME_TYPE.BFV, _TENSEAL_DEGREE, plain_modulus=1_032_193, n_threads=1
    )
    context.generate_galois_keys()
    # So coarse that a score fits that modulus.
    rows = np.rint(templates[:_TENSEAL_RECORDS] * 512).astype(np.int64)
    probe, lists = tenseal.bfv_vector(context, rows[0].tolist()), rows.tolist()

    def run() -> dict[str, float]:
        scores, seconds = timed(lambda: [probe.dot(row).decrypt()[0] for row in lists])
        require(scores == (rows @ rows[0]).tolist())
        return {"tenseal": seconds * 1e9 / len(rows)}

    return run


def render(figures: Figures) -> list[str]:
    ns, sent = figures["ns_per_record"], figures["bytes_per_record"]

    def micros(name: str) -> str:
        return f"{ns[name] / 1e3:,.2f} µs"

    peer = (
        (micros("tenseal"), ratio(ns["total"], ns["tenseal"]))
        if "tenseal" in ns
        else ("", "not measured: it needs tenseal, and a dimension of at most 2,048")
    )
    return [
        f"{figures['records']:,} x {figures['dim']} with no dealer, "
        f"kernel {figures['kernel']}, one thread",
        "CPU time for each record",
        line("both servers, offline and online", micros("total")),
        line("TenSEAL's BFV dot product", *peer),
        line("both servers and a dealer", micros("total_with_dealer")),
        line("offline, the slower server", micros("offline")),
        line("online, the slower server", f"{ns['online']:,.1f} ns"),
        line(
            "the same with a dealer",
            f"{ns['online_with_dealer']:,.1f} ns",
            f"with none it takes {ns['online'] / ns['online_with_dealer']:.2f} times as long",
        ),
        "Bytes for each record, offline and online",
        line("from server A", f"{sent['server_a']:,.0f}"),
        line("from server B", f"{sent['server_b']:,.0f}"),
        "Peak memory",
        line("all parties in one process", byte_size(figures["peak_memory"])),
    ]
