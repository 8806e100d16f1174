"""Tensor triples and their applications, beside the tables of their paper, as Markdown.

`records` caps the columns of a product, and `dim` its rows. Together they also cap the work in one
measurement, so that larger values fill in more of the tables.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypedDict, TypeVar

from .._text import byte_size
from . import tensor_paper as paper
from . import tensor_runs as runs
from .readings import Run, alone, peak_memory, run_of
from .tensor_runs import Phases, Spent

T = TypeVar("T")

MIB = 2**20
_REPEATS = 7
# The paper's wide-area network.
_BITS_PER_SECOND, _ONE_WAY_SECONDS = 500e6, 0.020
#: Silent transfer takes as long for fewer columns as for about so many.
_SILENT_COLUMNS = 2048

_TERMS = """\
Online time is the CPU time of the slower party, and offline time that of all together. Bytes are
those sent by all, and peak memory is that of one process with all parties. The paper's figures are
in brackets."""
_ON_TRIPLES = """\
A batch is kept as its sum. The paper's bytes for 1,024 triples are 16 times those for 32, where
they should be 32 times. WAN times here are computed, for the paper's 500 Mbit/s and 20 ms: CPU
time, all bytes, and a one-way trip for each online round or two for an offline one."""
_ON_APPLICATIONS = f"""\
Ours include the comparison, which the paper's leave out. Each party masks its own factor, where the
paper shares both. Eigenfaces has {runs.COMPONENTS} components and 64 bits, where the paper's 32
overflow. FaceNet has 32 bits, which suffice, where the paper has 64. The online phase is the same
by every route."""


class Printed(TypedDict):
    """What the paper has for one phase, if anything."""

    seconds: float | None
    wan_seconds: float | None
    bytes: int | None


class Batch(TypedDict):
    """A cell of tables 1 to 3."""

    route: str
    rows: int
    columns: int
    count: int
    offline: Spent
    paper: Printed
    #: Of a process that did nothing else, with all parties in it.
    peak_bytes: int


class Product(TypedDict):
    """A cell of table 4."""

    side: int
    inner: int
    phases: Phases
    #: For the online phase.
    paper: Printed


class Matched(TypedDict):
    """One route for one of the cases in tables 6 to 8."""

    case: int
    name: str
    probes: int
    records: int
    route: str
    #: Only with a dealer. It is the same work by every route, but the others' waits would blur it.
    online: Spent | None
    offline: Spent
    #: By phase.
    paper: dict[str, Printed]
    peak_bytes: int


class Square(TypedDict):
    """The largest product, beside numpy's."""

    seconds: float
    numpy_seconds: float
    peak_bytes: int


class Figures(Run):
    """What `veilmatch bench tensor --json` prints."""

    square: Square
    triples: list[Batch]
    products: list[Product]
    applications: list[Matched]


def measure(records: int, dim: int, folder: Path) -> Figures:
    def fits(route: str, rows: int, inner: int, columns: int, most: int) -> bool:
        width = max(columns, _SILENT_COLUMNS) if route == "silent" else columns
        affordable = route in ("dealer", "rlwe") or rows * inner * width <= most * records * dim
        return rows <= dim and columns <= records and affordable

    batches: list[Batch] = []
    for route, table in paper.TRIPLES.items():
        for (rows, columns), cell in table.items():
            for count, lan_ms, wan_ms, mib in zip(paper.COUNTS, *cell, strict=False):
                if fits(route, rows, count, columns, 1):
                    spent, peak = alone(_with_peak, runs.triples, route, rows, count, columns)
                    batches.append(
                        Batch(
                            route=route,
                            rows=rows,
                            columns=columns,
                            count=count,
                            offline=spent,
                            paper=_printed(lan_ms / 1e3, mib, wan_ms / 1e3),
                            peak_bytes=peak,
                        )
                    )
    matched: list[Matched] = []
    for index, case in enumerate(paper.APPLICATIONS):
        for route in ["dealer", *case.offline, "rlwe"]:
            if fits(route, case.probes, case.dim, min(case.records, _first_columns(case)), 8):
                phases, peak = alone(_with_peak, runs.application, case, route)
                matched.append(
                    Matched(
                        case=index,
                        name=case.name,
                        probes=case.probes,
                        records=case.records,
                        route=route,
                        online=phases["online"] if route == "dealer" else None,
                        offline=phases["offline"],
                        paper={
                            "online": _printed(case.online_seconds, case.online_mib),
                            "offline": _printed(*case.offline.get(route, (None, None))),
                        },
                        peak_bytes=peak,
                    )
                )
    (seconds, numpy_seconds), peak = alone(_with_peak, _square, dim)
    return {
        **run_of(records, dim),
        "square": {"seconds": seconds, "numpy_seconds": numpy_seconds, "peak_bytes": peak},
        "triples": batches,
        "products": [
            Product(
                side=side,
                inner=inner,
                phases=runs.product(side, inner, 3),
                paper=_printed(lan_ms / 1e3, mib, wan_ms / 1e3),
            )
            for (side, inner), (lan_ms, wan_ms, mib) in paper.PRODUCTS.items()
            if side <= dim
        ],
        "applications": matched,
    }


def _printed(seconds: float | None, mib: float | None, wan_seconds: float | None = None) -> Printed:
    size = None if mib is None else round(mib * MIB)
    return {"seconds": seconds, "wan_seconds": wan_seconds, "bytes": size}


def _first_columns(case: paper.Application) -> int:
    return runs.COMPONENTS if case.name == "Eigenfaces" else case.records


def _square(side: int) -> tuple[float, float]:
    ours = runs.product(side, side, _REPEATS)["online"]["seconds"]
    return ours, runs.numpy_product(side, _REPEATS)


def _with_peak(work: Callable[..., T], *arguments: object) -> tuple[T, int]:
    return work(*arguments), peak_memory()


def render(figures: Figures) -> list[str]:
    return [
        f"Kernel {figures['kernel']}, one thread for each party.",
        _TERMS,
        *_table("Headlines", ["What", "Measured", "Beside", "Peak memory"], _headlines(figures)),
        *_triples(figures, "ot", "Triples by correlated OT (tables 1 and 3)"),
        *_triples(figures, "silent", "Triples by silent OT (tables 2 and 3)"),
        "",
        _ON_TRIPLES,
        *_table(
            "Products of shared matrices (table 4)",
            ["Product", "Online ms", "WAN ms", "Online MiB", "Dealt: ms", "Dealt: MiB"],
            map(_product, figures["products"]),
        ),
        *_table(
            "Applications (tables 6 to 8)",
            ["Batch", "Route", "Online ms", "Online MiB", "Offline s", "Offline MiB"],
            map(_application, figures["applications"]),
        ),
        "",
        _ON_APPLICATIONS,
    ]


def _headlines(figures: Figures) -> Iterable[list[str]]:
    square, side = figures["square"], figures["dim"]
    ours, numpy = square["seconds"], square["numpy_seconds"]
    yield [
        f"{side:,} x {side:,} x {side:,} product, 32 bits, online",
        f"{_number(ours * 1e3)} ms",
        f"{ours / numpy:.1f} times numpy's float32 ({_number(numpy * 1e3)} ms)",
        byte_size(square["peak_bytes"]),
    ]
    for batch in figures["triples"]:
        route, rows, columns = batch["route"], batch["rows"], batch["columns"]
        if batch["count"] == 1 and (rows >= 256 if route == "ot" else rows * columns == 2**24):
            theirs = paper.TRIPLES[route][rows, columns].mib[0]
            what = f"one {route} triple, {rows:,} x {columns:,}"
            yield _traffic(what, batch["offline"], theirs, batch["peak_bytes"])
    for each in figures["applications"]:
        case = paper.APPLICATIONS[each["case"]]
        _, total = case.offline["ot"]
        if total and (case.name, case.records) == ("FingerCode", 1024) and each["route"] != "ot":
            what = f"128 x 1,024 FingerCodes, offline, {each['route']}"
            yield _traffic(what, each["offline"], total, each["peak_bytes"])


def _traffic(what: str, spent: Spent, theirs: float, peak: int) -> list[str]:
    ours = spent["bytes"] / MIB
    beside = f"{_number(100 * ours / theirs)}% of the paper's {_number(theirs)} MiB"
    return [what, f"{_number(ours)} MiB", beside, byte_size(peak)]


def _triples(figures: Figures, route: str, title: str) -> list[str]:
    rows = [
        [
            f"{batch['rows']:,} x {batch['columns']:,}",
            f"{batch['count']:,}",
            *_cells(batch["offline"], batch["paper"], trips=2),
        ]
        for batch in figures["triples"]
        if batch["route"] == route
    ]
    return _table(title, ["Size", "Triples", "ms", "WAN ms", "MiB"], rows)


def _product(product: Product) -> list[str]:
    side, offline = product["side"], product["phases"]["offline"]
    return [
        f"{side:,} x {product['inner']:,} x {side:,}",
        *_cells(product["phases"]["online"], product["paper"], trips=1),
        _number(offline["seconds"] * 1e3),
        _number(offline["bytes"] / MIB),
    ]


def _application(matched: Matched) -> list[str]:
    online, printed = matched["online"], matched["paper"]
    return [
        f"{matched['name']}, {matched['probes']:,} x {matched['records']:,}",
        matched["route"],
        *(_cells(online, printed["online"]) if online else ["", ""]),
        *_cells(matched["offline"], printed["offline"], per_second=1),
    ]


def _cells(spent: Spent, printed: Printed, per_second: float = 1e3, trips: int = 0) -> list[str]:
    """The time, the time on a WAN if a round takes any `trips`, and the MiB."""
    waiting = 8 * spent["bytes"] / _BITS_PER_SECOND + trips * spent["rounds"] * _ONE_WAY_SECONDS
    wan = _beside(spent["seconds"] + waiting, printed["wan_seconds"], per_second)
    return [
        _beside(spent["seconds"], printed["seconds"], per_second),
        *([wan] if trips else []),
        _beside(spent["bytes"], printed["bytes"], 1 / MIB),
    ]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _beside(ours: float, theirs: float | None, scale: float) -> str:
    return _number(ours * scale) + ("" if theirs is None else f" ({_number(theirs * scale)})")


def _table(title: str, heads: list[str], rows: Iterable[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in [heads, *rows]]
    if len(lines) == 1:
        return ["", f"### {title}", "", "No row fits these sizes; raise --dim and --records."]
    return ["", f"### {title}", "", lines[0], "|" + "---|" * len(heads), *lines[1:]]
