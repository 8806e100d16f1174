"""All parties in this process, each on a thread of its own and joined by nothing but channels."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event
from typing import TypeVar

from numpy.typing import ArrayLike

from .. import _core
from .._common.arguments import positive_count
from .._common.results import PartyCost
from ..errors import UnavailableError, UsageError
from ._arrays import Integers, integers, ring, words
from ._party import Party, source
from ._result import Result, joint_cost

T = TypeVar("T")


def run(
    program: Callable[[Party], T], *, parties: int = 2, triples: str = "dealer", bits: int = 32
) -> Result[list[T]]:
    """Calls `program` once for each party, all at once. The value lists what each returned.

    If any fails, the error is the cause, and not that of those who were left waiting.
    """
    if not callable(program):
        raise UsageError(f"program must be a function of a Party, not {type(program).__name__}")
    triples, bits = source(triples), ring(bits)
    seats, dealer = _core.seats(positive_count(parties, "parties", UsageError), triples)
    started: dict[int, Party] = {}

    # Ctrl-C may come at any step. No party starts unless all will, and a late one leaves at once.
    seated: Future[None] = Future()
    over = Event()

    def play(seat: _core.Seat) -> T:
        seated.result()
        with Party(seat, triples, bits) as party:
            started[party.index] = party
            if over.is_set():
                party.close()
            return program(party)

    def deal() -> "_core._Phases":
        seated.result()
        return dealer.serve()

    with ThreadPoolExecutor(len(seats) + 1, "veilmatch-party") as pool:
        try:
            dealing = pool.submit(deal) if triples == "dealer" else None
            playing = [pool.submit(play, seat) for seat in seats]
            seated.set_result(None)
            wait(playing)
        finally:
            over.set()
            seated.cancel()
            for party in list(started.values()):
                party.close()
    errors = [error for future in playing if (error := future.exception())]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, UnavailableError))
    costs = [started[index].cost for index in range(len(seats))]
    cost = joint_cost(costs, PartyCost._from_core(dealing.result()) if dealing else None)
    return Result([future.result() for future in playing], cost)


def matmul(
    a: ArrayLike, b: ArrayLike, *, triples: str = "dealer", bits: int = 32, parties: int = 2
) -> Result[Integers]:
    """`a @ b` modulo 2**bits, computed on shares of party 0's `a` and party 1's `b`.

    Vectors are taken as numpy takes them. The value is signed unless both types are unsigned.
    """
    left, right = _operand(a, "a", [1, 2]), _operand(b, "b", [1, 2])
    if left.shape[-1] != right.shape[0]:
        raise UsageError(
            f"cannot multiply shapes {left.shape} and {right.shape}: "
            "a needs as many columns as b has rows"
        )
    factors = left.reshape(-1, len(right)), right.reshape(len(right), -1)
    result = _product(*factors, triples, bits, parties)
    return Result(result.value.reshape(left.shape[:-1] + right.shape[1:]), result.cost)


def dot(
    a: ArrayLike, b: ArrayLike, *, triples: str = "dealer", bits: int = 32, parties: int = 2
) -> Result[int]:
    """The dot product of two vectors, as `matmul` computes it."""
    left, right = _operand(a, "a", [1]), _operand(b, "b", [1])
    result = matmul(left, right, triples=triples, bits=bits, parties=parties)
    return Result(int(result.value), result.cost)


def outer(
    a: ArrayLike, b: ArrayLike, *, triples: str = "dealer", bits: int = 32, parties: int = 2
) -> Result[Integers]:
    """The outer product of two vectors, as `matmul` computes it."""
    left, right = _operand(a, "a", [1]), _operand(b, "b", [1])
    return _product(left[:, None], right[None, :], triples, bits, parties)


def _operand(values: ArrayLike, name: str, dimensions: list[int]) -> Integers:
    array = integers(values, name)
    if array.ndim not in dimensions:
        kind = "a vector or a matrix" if 2 in dimensions else "a vector"
        raise UsageError(f"{name} must be {kind}, not of shape {array.shape}")
    return array


def _product(a: Integers, b: Integers, triples: str, bits: int, parties: int) -> Result[Integers]:
    inputs = {0: words(a, "a", ring(bits)), 1: words(b, "b", bits)}
    signed = "i" in (a.dtype.kind, b.dtype.kind)

    def program(party: Party) -> Integers | None:
        triple = party.triple(len(a), *b.shape)
        left, right = (
            party.share(inputs[owner] if owner == party.index else None, owner=owner)
            for owner in inputs
        )
        return party.reveal(party.matmul(left, right, triple), to=0, signed=signed)

    result = run(program, parties=parties, triples=triples, bits=bits)
    (value,) = (value for value in result.value if value is not None)
    return Result(value, result.cost)
