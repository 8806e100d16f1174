"""What operations return: decisions, and what they cost."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from .. import _core
from .._text import byte_size


@dataclass(frozen=True, slots=True)
class Usage:
    """What one party spent in one phase."""

    cpu_seconds: float
    bytes_sent: int
    bytes_received: int
    rounds: int


@dataclass(frozen=True, slots=True)
class PartyCost:
    """`online` work needs the probe. `offline` work does not, so `prepare` can do it early."""

    online: Usage
    offline: Usage

    @classmethod
    def _from_core(cls, phases: "_core._Phases") -> Self:
        return cls(*(Usage(*usage) for usage in phases))


@dataclass(frozen=True, slots=True)
class CostTable:
    """The base of each mode's cost, whose fields are its parties. `str` gives a table."""

    @classmethod
    def _from_core(cls, parties: "Sequence[_core._Phases | None]") -> Self:
        return cls(*(phases and PartyCost._from_core(phases) for phases in parties))

    def as_dict(self) -> dict[str, Any]:
        """Nested dictionaries, by party and then by phase, ready for JSON."""
        return asdict(self)

    def _by_name(self) -> dict[str, PartyCost]:
        costs = {party.name: getattr(self, party.name) for party in fields(self)}
        return {name: cost for name, cost in costs.items() if cost is not None}

    def __str__(self) -> str:
        line = "{:<10}{:<8}{:>12}{:>11}{:>11}{:>8}".format
        lines = [line("party", "phase", "CPU", "sent", "received", "rounds")]
        for name, party in self._by_name().items():
            for phase in fields(PartyCost):
                usage = getattr(party, phase.name)
                cpu = f"{usage.cpu_seconds * 1000:,.3f} ms"
                traffic = byte_size(usage.bytes_sent), byte_size(usage.bytes_received)
                lines.append(line(name, phase.name, cpu, *traffic, usage.rounds))
        return "\n".join(lines)


@dataclass(frozen=True, slots=True)
class Cost(CostTable):
    """What one search or verification cost each party. `str` gives a table."""

    client: PartyCost
    server_a: PartyCost
    server_b: PartyCost
    dealer: PartyCost


class Decision:
    """The base of each result that is truthy only on a match."""

    __slots__ = ()
    match: bool

    def __bool__(self) -> bool:
        return self.match


@dataclass(frozen=True, slots=True)
class Identification(Decision):
    """The answer to "who is this?". It is truthy only on a match.

    What the search did not reveal is None.
    """

    match: bool
    #: Under `ids`, each id with a matching template, once, in order of enrolment and not of
    #: likeness. Under `best`, the closest one alone.
    ids: list[str] | None
    #: Under `ids` and `count`, how many ids match.
    count: int | None
    cost: Cost = field(repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Verification(Decision):
    """The answer to "is this that person?". It is truthy only on a match."""

    match: bool
    cost: Cost = field(repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class SealedVerification(Decision):
    """All that the relay of a sealed probe learns. It is truthy only on a match."""

    match: bool


@dataclass(frozen=True, slots=True)
class EnrollmentReport:
    #: Templates added.
    enrolled: int
    #: Rows, photos and recordings left out by `skip_existing`.
    skipped: int
    #: Bad items handed to `on_error`: rows, and files that could not be used at all.
    refused: int
    #: Under `unique`, the id of each template that was left out because its owner is present.
    duplicates: tuple[str, ...] = ()
    #: Advice to calibrate, if the gallery has now outgrown its bound, or why `duplicate_of` is
    #: missing.
    warning: str | None = None
    #: Under `unique` with `reveal="ids"`, the other enrolled ids that each duplicate matches.
    duplicate_of: dict[str, list[str]] | None = None
