"""What gate mode's operations return."""

from dataclasses import dataclass, field

from .._common.results import CostTable, Decision, PartyCost
from ..errors import Error


@dataclass(frozen=True, slots=True)
class Cost(CostTable):
    """What one match cost each party. The offline phase is the greeting. `str` gives a table."""

    terminal: PartyCost
    #: None for a device in another process, which keeps its clock to itself.
    device: PartyCost | None


@dataclass(frozen=True, slots=True)
class EnrollmentCost(CostTable):
    """What one enrolment cost each party. `str` gives a table."""

    device: PartyCost
    #: None for a provider in another process.
    provider: PartyCost | None


@dataclass(frozen=True, slots=True)
class Verification(Decision):
    """The answer to "is this the owner of that device?". It is truthy only on a match."""

    match: bool
    #: Whose device it is, whether or not it matched.
    id: str
    cost: Cost = field(repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Identification:
    """The answer to "whose device is this person's?". It is truthy only on a match."""

    #: For each device in turn: its answer, why it gave none, or None if it was not waited for.
    outcomes: tuple[Verification | Error | None, ...]

    @property
    def ids(self) -> list[str]:
        """The owners of the devices that matched, each once."""
        found = (each.id for each in self.outcomes if isinstance(each, Verification) and each)
        return list(dict.fromkeys(found))

    @property
    def match(self) -> bool:
        return bool(self.ids)

    def __bool__(self) -> bool:
        return self.match
