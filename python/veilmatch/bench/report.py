"""The benchmark's figures, and how they are shown."""

from typing import TypedDict

from .._text import byte_size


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


def render(figures: Figures) -> str:
    ns, size = figures["ns_per_record"], figures["bytes_per_record"]
    records, dim = figures["records"], figures["dim"]
    enrol, disk = figures["enrol_seconds"], figures["disk_seconds"]

    def line(label: str, value: str, remark: str = "") -> str:
        return f"  {label:<40}{value:>12}   {remark}".rstrip()

    def time(label: str, name: str, against: str | None = None) -> str:
        if name not in ns:
            return line(label, "-", "not installed")
        remark = _ratio(ns[against], ns[name]) if against else ""
        return line(label, f"{ns[name]:,.1f} ns", remark)

    def stored(label: str, name: str) -> str:
        return line(label, f"{size[name]:,.1f} B", f"{size[name] / (4 * dim):.3f} times float32")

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
            line("dealt, for each search", f"{size['dealt']:,.1f} B"),
            line("sent online", f"{size['online']:,.1f} B", f"in {figures['rounds']} rounds"),
            stored("shares on disk", "shares"),
            line("catalogue of ids on disk", f"{size['catalogue']:,.1f} B"),
            stored("half of the process's peak memory", "memory"),
            "Whole operations, all parties together",
            line("search with nothing prepared", f"{figures['unprepared_seconds'] * 1e3:,.1f} ms"),
            line(
                "1:1 verification",
                f"{figures['verify_seconds'] * 1e3:,.2f} ms",
                f"{figures['verify_tenth_seconds'] * 1e3:,.2f} ms at a tenth of the records",
            ),
            line(
                "enrolment from a file",
                f"{enrol:,.2f} s",
                f"peak memory {byte_size(figures['enrol_peak_bytes'])}",
            ),
            line("writing both servers' bytes to disk", f"{disk:,.2f} s", _ratio(enrol, disk)),
            "",
        ]
    )


def _ratio(ours: float, theirs: float) -> str:
    if theirs > 2 * ours:
        return f"veilmatch is {theirs / ours:.0f} times faster"
    return f"veilmatch takes {ours / theirs:.2f} times as long"
