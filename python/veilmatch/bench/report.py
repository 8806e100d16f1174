"""The benchmark's figures, and how they are shown."""

from typing import TypedDict

from .._text import byte_size, counted

_ABOUT_THE_PAPER = [
    "  The paper is Funshade (Ibarrondo, Chabanne and Önen, PETS 2023): the online totals of its",
    "  table 2, at 5,000 x 128. They add computation to three one-way messages at 100 Mbit/s (the",
    "  probe's shares, one exchange between the servers, the result), and leave out the dealing.",
    "  Ours are whole calls, at any bandwidth, and a verification includes its dealing.",
]


class Figures(TypedDict):
    """What `veilmatch bench --json` prints for one dimension."""

    records: int
    dim: int
    kernel: str
    ns_per_record: dict[str, float]
    bytes_per_record: dict[str, float]
    rounds: int
    unprepared_seconds: float
    verify_seconds: float
    verify_tenth_seconds: float
    enrol_seconds: float
    disk_seconds: float
    enrol_peak_bytes: int
    search_peak_bytes: int


class Load(TypedDict):
    """Clients that each ask again as soon as they have an answer."""

    clients: int
    answers: int
    per_second: float
    p50_seconds: float
    p99_seconds: float


class Link(TypedDict):
    """Median latencies with a delay on every link, beside those of the Funshade paper."""

    one_way_seconds: float
    identify_seconds: float
    verify_seconds: float
    paper_identify_seconds: float
    paper_verify_seconds: float


class Memory(TypedDict):
    """Each party's resident bytes after a number of queries."""

    queries: int
    resident_bytes: dict[str, int]


class DeployedFigures(TypedDict):
    """What `veilmatch bench --deployed --json` prints for one dimension."""

    records: int
    dim: int
    kernel: str
    threads: int
    prepared_seconds: float
    embedded_prepared_seconds: float
    sustained: Load
    crowd: Load
    crowd_verifying: Load
    small_records: int
    small_dim: int
    links: list[Link]
    memory_records: int
    memory: list[Memory]


def render(figures: Figures) -> str:
    ns, size = figures["ns_per_record"], figures["bytes_per_record"]
    records, dim = figures["records"], figures["dim"]
    enrol, disk = figures["enrol_seconds"], figures["disk_seconds"]

    def time(label: str, name: str, against: str | None = None) -> str:
        if name not in ns:
            return _line(label, "-", "not installed")
        remark = _ratio(ns[against], ns[name]) if against else ""
        return _line(label, f"{ns[name]:,.1f} ns", remark)

    def stored(label: str, name: str) -> str:
        return _line(label, f"{size[name]:,.1f} B", f"{size[name] / (4 * dim):.3f} times float32")

    return "\n".join(
        [
            f"{records:,} records of dimension {dim}, kernel {figures['kernel']}, one thread",
            "Online: CPU time for each record, best of several runs",
            time("veilmatch, the slower server", "online"),
            time("the same at a tenth of the records", "online_tenth"),
            time("numpy, plaintext float32 product", "numpy", "online"),
            time("faiss, plaintext range search", "faiss", "online"),
            time("Funshade, one server", "funshade_online", "online"),
            time("sycret, the comparison alone", "sycret_online", "online"),
            "Offline: CPU time for each record",
            time("veilmatch, the dealer", "dealing"),
            time("the same at a tenth of the records", "dealing_tenth"),
            time("Funshade, setup", "funshade_dealing", "dealing"),
            time("sycret, key generation alone", "sycret_dealing", "dealing"),
            "Bytes for each record and server",
            _line("dealt, for each search", f"{size['dealt']:,.1f} B"),
            _line("sent online", f"{size['online']:,.1f} B", f"in {figures['rounds']} rounds"),
            stored("shares on disk", "shares"),
            _line("catalogue of ids on disk", f"{size['catalogue']:,.1f} B"),
            stored("half of the process's peak memory", "memory"),
            "Whole operations, all parties together",
            _line("search with nothing prepared", f"{figures['unprepared_seconds'] * 1e3:,.1f} ms"),
            _line(
                "1:1 verification",
                f"{figures['verify_seconds'] * 1e3:,.2f} ms",
                f"{figures['verify_tenth_seconds'] * 1e3:,.2f} ms at a tenth of the records",
            ),
            _line(
                "enrolment from a file",
                f"{enrol:,.2f} s",
                f"peak memory {byte_size(figures['enrol_peak_bytes'])}",
            ),
            _line("writing both servers' bytes to disk", f"{disk:,.2f} s", _ratio(enrol, disk)),
            "",
        ]
    )


def render_deployed(figures: DeployedFigures) -> str:
    deployed, embedded = figures["prepared_seconds"], figures["embedded_prepared_seconds"]
    small_dim, (early, late) = figures["small_dim"], figures["memory"]

    def load(what: str, load: Load) -> str:
        return _line(
            f"{what}, {load['clients']} clients",
            f"{load['per_second']:,.1f} /s",
            f"p50 {_ms(load['p50_seconds'])}, p99 {_ms(load['p99_seconds'])}, "
            f"of {load['answers']:,} answers",
        )

    def link(link: Link) -> list[str]:
        return [
            _line(f"{what}, {link['one_way_seconds'] * 1e3:.0f} ms", _ms(ours), f"paper {_ms(its)}")
            for what, ours, its in [
                ("prepared search", link["identify_seconds"], link["paper_identify_seconds"]),
                ("verification", link["verify_seconds"], link["paper_verify_seconds"]),
            ]
        ]

    def memory(party: str) -> str:
        before, after = early["resident_bytes"][party], late["resident_bytes"][party]
        return _line(party, byte_size(after), f"{byte_size(before)} after {early['queries']:,}")

    return "\n".join(
        [
            f"{figures['records']:,} records of dimension {figures['dim']}, kernel "
            f"{figures['kernel']}, {counted(figures['threads'], 'thread')}, TLS on loopback",
            "A prepared search: median wall time, taking turns",
            _line("embedded", _ms(embedded)),
            _line("deployed", _ms(deployed), f"{deployed / embedded:.2f} times as long"),
            "Under load, with the dealer running on the same machine",
            load("searches", figures["sustained"]),
            load("searches", figures["crowd"]),
            load("verifications", figures["crowd_verifying"]),
            f"With a one-way delay on every link, {figures['small_records']:,} x {small_dim}: "
            "median wall time",
            *(line for each in figures["links"] for line in link(each)),
            *_ABOUT_THE_PAPER,
            f"Resident memory after {late['queries']:,} queries, "
            f"{figures['memory_records']:,} x {small_dim}",
            *map(memory, late["resident_bytes"]),
            "",
        ]
    )


def _line(label: str, value: str, remark: str = "") -> str:
    return f"  {label:<40}{value:>12}   {remark}".rstrip()


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms"


def _ratio(ours: float, theirs: float) -> str:
    if theirs > 2 * ours:
        return f"veilmatch is {theirs / ours:.0f} times faster"
    return f"veilmatch takes {ours / theirs:.2f} times as long"
