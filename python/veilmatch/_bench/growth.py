"""One compact gallery, searched each time that it has doubled."""

from pathlib import Path

from .readings import Run, least, line, online_ns, run_of, total_ns
from .tools import blocks, create, require, write_templates

_DOUBLINGS = 3
_REPEATS = 7


class Figures(Run):
    """What `veilmatch bench growth --json` prints for one dimension."""

    #: CPU nanoseconds for each record, by the number of records.
    ns_per_record: dict[str, dict[str, float]]


def measure(records: int, dim: int, folder: Path) -> Figures:
    gallery = create(folder / "gallery", dim, precision="compact")
    source, sizes = folder / "more.npy", {}
    for step in range(_DOUBLINGS + 1):
        held, size = len(gallery), records >> (_DOUBLINGS - step)
        write_templates(source, size - held, dim, seed=step)
        gallery.enroll(map(str, range(held, size)), source)
        probe, runs = next(blocks(size - held, dim, seed=step))[0], []
        for _ in range(_REPEATS):
            found = gallery.identify(probe)
            require(str(held) in (found.ids or []))
            runs.append(
                {"online": online_ns(found.cost) / size, "total": total_ns(found.cost) / size}
            )
        sizes[str(size)] = least(runs)
    return {**run_of(records, dim), "ns_per_record": sizes}


def render(figures: Figures) -> list[str]:
    return [
        f"Dimension {figures['dim']}, compact, kernel {figures['kernel']}, one thread",
        "CPU time for each record, online on a server; in all",
        *(
            line(f"{int(size):,} records", f"{ns['online']:,.1f} ns", f"{ns['total']:,.1f} ns")
            for size, ns in figures["ns_per_record"].items()
        ),
    ]
