"""Batches of a client's probes against a server's gallery, where each keeps its own in the clear.

These are the applications in section 5.2 of the paper on tensor triples, with the comparison that
it leaves out. The client is party 0, and learns which probes match which records. The server is
party 1, keeps its threshold to itself, and learns nothing. Both learn the sizes.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._common.arguments import positive_count, whole_number
from ..errors import LimitError, ProtocolError, UsageError
from ._arrays import Integers, Words, integers, words
from ._party import Party

__all__ = [
    "CLIENT",
    "SERVER",
    "Eigenfaces",
    "distance_bound",
    "eigenfaces_bound",
    "match_eigenfaces",
    "match_vectors",
    "ring_for",
]

CLIENT, SERVER = 0, 1
WHITE = 255
#: The greatest magnitude in an eigenface.
BASIS_LIMIT = 127
# The products that give a batch's squared norms grow with the square of its size.
_IMAGES_AT_ONCE = 256


def distance_bound(dim: int, entries: tuple[int, int] = (0, 255)) -> int:
    """The greatest squared distance of two vectors whose entries lie in this inclusive range."""
    low, high = _range(entries)
    return positive_count(dim, "dim", UsageError) * (high - low) ** 2


def eigenfaces_bound(pixels: int, components: int) -> int:
    """The greatest squared distance of two projected images, whatever the basis and the mean.

    The mean cancels, and each pixel adds at most 255 * 127 to the difference in a coordinate.
    """
    coordinate = positive_count(pixels, "pixels", UsageError) * WHITE * BASIS_LIMIT
    return positive_count(components, "components", UsageError) * coordinate**2


def ring_for(bound: int) -> int:
    """The bits of the smaller ring in which squared distances up to `bound` can be compared."""
    if (bits := _comparison_bits(bound)) > 64:
        raise LimitError(
            f"these distances need {bits} bits, and the larger ring has 64; "
            "use fewer components, or fewer or smaller entries"
        )
    return 32 if bits <= 32 else 64


def match_vectors(
    party: Party,
    vectors: ArrayLike,
    *,
    max_squared_distance: int | None = None,
    entries: tuple[int, int] = (0, 255),
) -> NDArray[np.bool_] | None:
    """Which probes lie within the server's `max_squared_distance` of which records.

    `vectors` are the client's probes or the server's records, one a row, with `entries` in an
    inclusive range that both state. The client gets a row for each probe, and the server None.
    """
    _check_roles(party, max_squared_distance is not None, "max_squared_distance")
    low, high = _range(entries)
    given = _within(vectors, "vectors", 2, low, high)
    dim = given.shape[1]
    bound = distance_bound(dim, entries)
    _check_ring(party, bound)
    threshold = _threshold(max_squared_distance or 0, bound, party.bits)
    # Distances stay the same when all entries move, and these then fit whatever their range.
    own = words(given.astype(np.int64) - low, "vectors", party.bits)

    (probes, *terms), (records, *theirs) = _exchange(party, [len(own), dim, low, high])
    if terms != theirs:
        raise ProtocolError(
            "the client has vectors of {} entries from {} to {}, ".format(*terms)
            + "and the server of {} entries from {} to {}".format(*theirs)
        )
    # threshold - distance = 2 <x, y> - <x, x> + (threshold - <y, y>)
    if party.index == CLIENT:
        factor, known = own, -_squares(own)[:, None]
    else:
        factor, known = own.T, threshold - _squares(own)
    products = party.matmul_private(factor, (probes, dim, records)).summand()
    return _decide(party, 2 * products + known, bound)


@dataclass(frozen=True, eq=False)
class Eigenfaces:
    """All that the server of `match_eigenfaces` keeps to itself, in integers."""

    #: The average image as one vector, from 0 to 255.
    mean: Integers = field(repr=False)
    #: One eigenface a row, from -127 to 127.
    basis: Integers = field(repr=False)
    #: One enrolled face a row: `(image - mean) @ basis.T`.
    gallery: Integers = field(repr=False)
    max_squared_distance: int = field(repr=False)

    def __post_init__(self) -> None:
        mean = _within(self.mean, "mean", 1, 0, WHITE).astype(np.int64)
        basis = _within(self.basis, "basis", 2, -BASIS_LIMIT, BASIS_LIMIT).astype(np.int64)
        gallery = _within(self.gallery, "gallery", 2, -(2**62), 2**62).astype(np.int64)
        if basis.shape != (gallery.shape[1], len(mean)):
            raise UsageError(
                f"a mean of {len(mean)} pixels and a gallery of {gallery.shape[1]} components "
                f"do not fit a basis of shape {basis.shape}"
            )
        # The bound on distances holds only for coordinates that some image could have.
        least, most = (WHITE * part.sum(axis=1) for part in [basis.clip(max=0), basis.clip(min=0)])
        uncentred = gallery + basis @ mean
        if (uncentred < least).any() or (uncentred > most).any():
            raise UsageError("the gallery has a face that no image gives in this basis")
        _threshold(self.max_squared_distance, 0, 64)
        for name, checked in [("mean", mean), ("basis", basis), ("gallery", gallery)]:
            checked.setflags(write=False)
            object.__setattr__(self, name, checked)


def match_eigenfaces(party: Party, own: Eigenfaces | ArrayLike) -> NDArray[np.bool_] | None:
    """Which of the client's images match which of the server's faces.

    The client gives grey images from 0 to 255, one a row, and gets a row for each. The server gives
    its `Eigenfaces`, and gets None. Neither sees the projected images.
    """
    _check_roles(party, isinstance(own, Eigenfaces), "Eigenfaces")
    held: Eigenfaces | Integers
    if isinstance(own, Eigenfaces):
        held, sizes = own, [len(own.gallery), len(own.mean), len(own.basis)]
    else:
        held = _within(own, "images", 2, 0, WHITE)
        sizes = [*held.shape, 0]
    (images, width, _), (records, pixels, components) = _exchange(party, sizes)
    if width != pixels:
        raise ProtocolError(f"the client's images have {width} pixels, and the server's {pixels}")
    bound = eigenfaces_bound(pixels, components)
    _check_ring(party, bound)

    decisions = []
    for start in range(0, images, _IMAGES_AT_ONCE):
        count = min(_IMAGES_AT_ONCE, images - start)
        # A projected image is c + s, the client's summand and the server's. For a record y,
        # threshold - distance = 2 <c, y> - 2 <c, s> - <c, c> + (threshold - |s - y|^2).
        if isinstance(held, Eigenfaces):
            part = party.matmul_private(held.basis.T, (count, pixels, components)).summand()
            part -= words(held.basis @ held.mean, "the mean", party.bits)
            gallery = words(held.gallery, "the gallery", party.bits)
            threshold = _threshold(held.max_squared_distance, bound, party.bits)
            known = threshold + 2 * part @ gallery.T - _squares(part)[:, None] - _squares(gallery)
            factor = np.vstack([gallery, part]).T
        else:
            batch = held[start : start + count]
            factor = party.matmul_private(batch, (count, pixels, components)).summand()
            known = -_squares(factor)[:, None]
        products = party.matmul_private(factor, (count, components, records + count)).summand()
        crossed = products[:, :records] - products[:, records:].diagonal()[:, None]
        decisions.append(_decide(party, 2 * crossed + known, bound))
    known_here = [batch for batch in decisions if batch is not None]
    return np.vstack(known_here) if known_here else None


def _comparison_bits(bound: int) -> int:
    """A threshold less a distance lies from `-bound` to `bound`."""
    return max(2, int(bound).bit_length() + 1)


def _decide(party: Party, margins: Words, bound: int) -> NDArray[np.bool_] | None:
    return party.reveal_non_negative(party.sum(margins), to=CLIENT, bits=_comparison_bits(bound))


def _squares(rows: Words) -> Words:
    squares: Words = np.einsum("ij,ij->i", rows, rows)
    return squares


def _exchange(party: Party, numbers: list[int]) -> list[list[int]]:
    """Both parties' public numbers, the client's first."""
    table = np.zeros((2, len(numbers)), np.int64)
    table[party.index] = numbers
    both: list[list[int]] = np.asarray(party.reveal(party.sum(table))).tolist()
    return both


def _check_roles(party: Party, gives_secret: bool, secret: str) -> None:
    if not isinstance(party, Party) or party.parties != 2:
        raise UsageError("matching needs a Party that is one of two: a client and a server")
    if gives_secret != (party.index == SERVER):
        raise UsageError(f"the server, party 1, must give {secret}, and the client may not")


def _check_ring(party: Party, bound: int) -> None:
    if ring_for(bound) > party.bits:
        raise LimitError(f"these distances need {_comparison_bits(bound)} bits; use bits=64")


def _threshold(value: object, bound: int, bits: int) -> Words:
    """No distance exceeds the bound, so a greater threshold decides as the bound does."""
    threshold = whole_number(value, "max_squared_distance", UsageError)
    if threshold < 0:
        raise UsageError(f"max_squared_distance must be at least 0, not {threshold}")
    return words([min(threshold, bound)], "the threshold", bits)


def _range(entries: object) -> tuple[int, int]:
    if not isinstance(entries, tuple | list) or len(entries) != 2:
        raise UsageError("entries must be two numbers: the least and the greatest")
    low, high = (whole_number(end, "an end of entries", UsageError) for end in entries)
    if not -(2**31) <= low < high < 2**31:
        raise UsageError(f"entries must be a rising range within 32 bits, not {low} to {high}")
    return low, high


def _within(values: ArrayLike, name: str, ndim: int, low: int, high: int) -> Integers:
    array = integers(values, name)
    if array.ndim != ndim:
        kind = "one vector" if ndim == 1 else "a matrix with one vector a row"
        raise UsageError(f"{name} must be {kind}, not of shape {array.shape}")
    if int(array.min()) < low or int(array.max()) > high:
        raise UsageError(f"{name} must have entries from {low} to {high}")
    return array
