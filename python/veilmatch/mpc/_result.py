"""What a computation returns when all of its parties run in this process."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from .._common.results import Cost, PartyCost, Usage

T = TypeVar("T")


@dataclass(frozen=True, slots=True, eq=False)
class Result(Generic[T]):
    """What was revealed, and what each party spent."""

    value: T
    cost: Cost = field(repr=False)


@dataclass(frozen=True, slots=True)
class JointCost(Cost):
    """The cost of more than two parties. As ever, `server_a` is party 0 and `server_b` party 1."""

    #: Party 2 and those after it.
    others: tuple[PartyCost, ...]

    def _by_name(self) -> dict[str, PartyCost]:
        parties = enumerate([self.server_a, self.server_b, *self.others])
        return {f"party {index}": cost for index, cost in parties} | {"dealer": self.dealer}


def joint_cost(parties: list[PartyCost], dealer: PartyCost | None) -> Cost:
    idle = PartyCost(Usage(0.0, 0, 0, 0), Usage(0.0, 0, 0, 0))
    first, second, *others = parties
    named = idle, first, second, dealer or idle
    return JointCost(*named, tuple(others)) if others else Cost(*named)
