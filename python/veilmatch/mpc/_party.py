"""One party to a computation on shares, and what it holds: shares, and one-time triples."""

from collections.abc import Sequence
from typing import NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._common.arguments import choice, flag, positive_count, whole_number
from .._common.results import PartyCost
from ..errors import UsageError
from ._arrays import Integers, Words, matrix, words

SOURCES = ["dealer", "ot", "silent", "rlwe"]


def source(triples: object) -> str:
    return choice(triples, "triples", SOURCES, UsageError)


class _Held:
    """What never leaves the process of its party."""

    def __reduce__(self) -> NoReturn:
        raise UsageError(f"a {type(self).__name__.lower()} cannot be copied or pickled")


class Share(_Held):
    """One party's share of a matrix. All arithmetic wraps.

    `+`, `-`, `@` and `*` take public arrays, which must be the same for all parties, and need no
    message. `+` and `-` also take a share, and `@` with a share is `Party.matmul`.
    """

    # Has numpy leave `array + share` to this class.
    __array_ufunc__ = None

    def __init__(self, party: "Party", core: _core.Share) -> None:
        self._party, self._core = party, core

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns. A vector is one row."""
        return self._core.shape

    @property
    def T(self) -> "Share":
        """The transpose."""
        return Share(self._party, self._core.transposed())

    def summand(self) -> Words:
        """A copy of what this party holds. `Party.sum` makes a share of such arrays again."""
        return self._core.summand()

    def __add__(self, other: "Share | ArrayLike") -> "Share":
        if isinstance(other, Share):
            return Share(self._party, self._core.plus(other._core))
        return self._with("plus", self._spread(other))

    def __sub__(self, other: "Share | ArrayLike") -> "Share":
        if isinstance(other, Share):
            return Share(self._party, self._core.minus(other._core))
        return self._with("plus", -self._spread(other))

    def __rsub__(self, other: ArrayLike) -> "Share":
        return -self + other

    def __neg__(self) -> "Share":
        return self * -1

    def __mul__(self, other: ArrayLike) -> "Share":
        if isinstance(other, Share):
            raise UsageError("* needs a public factor; multiply shares with @, dot or outer")
        public = self._public(other)
        return self._with("scale", public if public.size == 1 else self._spread(public))

    def __matmul__(self, other: "Share | ArrayLike") -> "Share":
        if isinstance(other, Share):
            return self._party.matmul(self, other)
        public = words(other, "a public operand", self._party.bits)
        return self._with("right", self._public(public[:, None] if public.ndim == 1 else public))

    def __rmatmul__(self, other: ArrayLike) -> "Share":
        return self._with("left", self._public(other))

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> NoReturn:
        raise UsageError("a share is neither true nor false; reveal it first")

    def __repr__(self) -> str:
        return f"<Share of {self.shape[0]} x {self.shape[1]}>"

    def _public(self, values: ArrayLike) -> Words:
        return matrix(values, "a public operand", self._party.bits)

    def _spread(self, values: ArrayLike) -> Words:
        public = self._public(values)
        if any(size not in (1, own) for size, own in zip(public.shape, self.shape, strict=True)):
            raise UsageError(f"a public operand of shape {public.shape} does not fit {self.shape}")
        return np.ascontiguousarray(np.broadcast_to(public, self.shape))

    def _with(self, operation: "_core._Linear", public: Words) -> "Share":
        return Share(self._party, self._core.with_public(operation, public))


class Triple(_Held):
    """One party's material for one product. Whatever uses it consumes it."""

    def __init__(self, party: "Party", core: _core.Triple) -> None:
        self._party, self._core = party, core

    @property
    def shape(self) -> tuple[int, int, int]:
        """The rows, inner indices and columns of the largest product that it serves."""
        return self._core.shape

    @property
    def nbytes(self) -> int:
        """The memory that it takes until it is used."""
        return self._core.nbytes

    @property
    def used(self) -> bool:
        return self._core.used

    def split(self, rows: int, columns: int) -> tuple["Triple", "Triple"]:
        """A triple with so many rows and columns, and one with the rest of both."""
        first, rest = self._core.split(
            positive_count(rows, "rows", UsageError), positive_count(columns, "columns", UsageError)
        )
        return Triple(self._party, first), Triple(self._party, rest)

    def shares(self) -> tuple[Share, Share, Share]:
        """The left mask, the right mask and their product, for uses of your own."""
        left, right, product = (Share(self._party, core) for core in self._core.shares())
        return left, right, product

    def __repr__(self) -> str:
        rows, inner, columns = self.shape
        return f"<Triple for {rows} x {inner} by {inner} x {columns}{', used' * self.used}>"


class Stock(_Held):
    """One party's material for products whose inner dimensions are not yet known."""

    def __init__(self, party: "Party", core: _core.Stock) -> None:
        self._party, self._core = party, core

    @property
    def remaining(self) -> int:
        """The inner indices that are left."""
        return self._core.remaining

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self._core.nbytes

    def __repr__(self) -> str:
        return f"<Stock of {self.remaining} inner indices>"


class Party(_Held):
    """One party, from `run` or `connect`. All make the same calls in the same order.

    A `UsageError` or `LimitError` leaves the session usable. Any other error ends it for all.
    """

    def __init__(self, seat: _core.Seat, triples: str, bits: int) -> None:
        self._core = _core.Party(seat, triples, bits)

    @property
    def index(self) -> int:
        """This party's number, from 0."""
        return self._core.index

    @property
    def parties(self) -> int:
        """How many there are, a dealer aside."""
        return self._core.parties

    @property
    def bits(self) -> int:
        """The size of the ring."""
        return self._core.bits

    @property
    def cost(self) -> PartyCost:
        """What this party has spent so far, leaving out the linear operations."""
        return PartyCost._from_core(self._core.cost)

    def share(self, values: ArrayLike | None = None, *, owner: int) -> Share:
        """Shares a vector or matrix that the `owner` alone gives. The others learn its shape."""
        own = None if values is None else matrix(values, "the matrix to share", self.bits)
        return Share(self, self._core.share(self._party(owner, "owner"), own))

    def sum(self, values: ArrayLike) -> Share:
        """Shares the sum of all parties' `values`, which have one shape. It needs no message."""
        return Share(self, self._core.sum(matrix(values, "the summand", self.bits)))

    def triple(self, rows: int, inner: int, columns: int, *, private: bool = False) -> Triple:
        """Material for one product of at most `rows` x `inner` by `inner` x `columns`.

        A `private` one is for `matmul_private`.
        """
        sizes = _sizes([rows, inner, columns])
        return Triple(self, self._core.triple(sizes, flag(private, "private")))

    def stock(
        self, rows: int, inner: int, columns: int, *, products: int = 1, private: bool = False
    ) -> Stock:
        """Material for so many `products` of any inner dimensions, up to `inner` in all.

        What is left serves further ones, but they may use up more than they need.
        """
        sizes = _sizes([rows, inner, columns])
        count = positive_count(products, "products", UsageError)
        return Stock(self, self._core.stock(sizes, flag(private, "private"), count))

    def matmul(self, a: Share, b: Share, triple: Triple | Stock | None = None) -> Share:
        """The matrix product, in one round. Without a `triple`, one is made first."""
        return self._multiply(self._own(a), self._own(b), triple)

    def dot(self, a: Share, b: Share, triple: Triple | Stock | None = None) -> Share:
        """The dot product of two vectors, as a 1 x 1 matrix."""
        return self._multiply(self._own(a).as_row(), self._own(b).as_row().transposed(), triple)

    def outer(self, a: Share, b: Share, triple: Triple | Stock | None = None) -> Share:
        """The outer product of two vectors."""
        return self._multiply(self._own(a).as_row().transposed(), self._own(b).as_row(), triple)

    def matmul_private(
        self, own: ArrayLike, shape: Sequence[int], triple: Triple | Stock | None = None
    ) -> Share:
        """Party 0's matrix times party 1's, at half the cost of sharing them first.

        `shape` is the rows, the inner dimension and the columns.
        """
        factor = matrix(own, "the factor", self.bits)
        return Share(self, self._core.multiply_private(_sizes(shape), factor, self._supply(triple)))

    def reveal(
        self, share: Share, *, to: int | None = None, signed: bool = True
    ) -> Integers | None:
        """Opens a matrix to all, or `to` one party. The others get None."""
        kind = f"{'i' if flag(signed, 'signed') else 'u'}{self.bits // 8}"
        opened = self._core.reveal(self._own(share), self._audience(to))
        return None if opened is None else opened.view(kind)

    def reveal_non_negative(
        self, share: Share, *, to: int | None = None, bits: int | None = None
    ) -> NDArray[np.bool_] | None:
        """Opens only whether each entry is at least zero. It needs two parties.

        If all entries are known to fit fewer `bits` than the ring's, sign included, it is cheaper.
        """
        width = self.bits if bits is None else whole_number(bits, "bits", UsageError)
        if not 2 <= width <= self.bits:
            raise UsageError(f"bits must be from 2 to {self.bits}, not {width}")
        return self._core.reveal_non_negative(self._own(share), width, self._audience(to))

    def close(self) -> None:
        """Leaves the session, once all that was sent has arrived."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Party {self.index} of {self.parties}, {self.bits} bits>"

    def _multiply(self, a: _core.Share, b: _core.Share, triple: object) -> Share:
        return Share(self, self._core.multiply(a, b, self._supply(triple)))

    def _own(self, share: object) -> _core.Share:
        if not isinstance(share, Share):
            raise UsageError(f"expected a Share, not {type(share).__name__}; use Party.share first")
        if share._party is not self:
            raise UsageError("this share belongs to another party or another session")
        return share._core

    def _supply(self, triple: object) -> _core.Triple | _core.Stock | None:
        if triple is None:
            return None
        if not isinstance(triple, Triple | Stock):
            raise UsageError(f"triple must be a Triple or a Stock, not {type(triple).__name__}")
        if triple._party is not self:
            raise UsageError("this triple belongs to another party or another session")
        return triple._core

    def _party(self, value: object, name: str) -> int:
        index = whole_number(value, name, UsageError)
        if not 0 <= index < self.parties:
            raise UsageError(f"{name} must be a party from 0 to {self.parties - 1}, not {index}")
        return index

    def _audience(self, to: object) -> int | None:
        return None if to is None else self._party(to, "to")


def _sizes(shape: object) -> tuple[int, int, int]:
    if not isinstance(shape, Sequence) or len(shape) != 3:
        raise UsageError("shape must be three numbers: rows, inner and columns")
    named = zip(shape, ["rows", "inner", "columns"], strict=True)
    rows, inner, columns = (positive_count(size, name, UsageError) for size, name in named)
    return rows, inner, columns
