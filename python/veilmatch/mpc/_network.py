"""Each party in its own process, over TLS with pinned certificates."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from .. import _core
from .._common.arguments import PathName, listed, optional_real, path_name, text
from .._common.results import PartyCost
from ..errors import UsageError
from ._arrays import ring
from ._party import Party, source

MAX_TIMEOUT = 86_400


class Contact(NamedTuple):
    """Where a party or the dealer is, and how it is recognised."""

    #: `HOST:PORT`. In its own list, this is what it listens on.
    address: str
    #: The file that `create_identity` wrote for it.
    certificate: PathName


def create_identity(key: PathName, certificate: PathName) -> None:
    """Writes a new private key, and the certificate to give to the others."""
    _core.create_identity(path_name(key), path_name(certificate))


def connect(
    key: PathName,
    parties: Iterable[Contact],
    *,
    dealer: Contact | None = None,
    triples: str = "dealer",
    bits: int = 32,
    timeout: float = 60,
) -> Party:
    """Joins as that one of the `parties` whose certificate is this `key`'s.

    All give the same arguments but the key. Each waits `timeout` seconds for the others to start.
    """
    triples, bits = source(triples), ring(bits)
    if triples == "dealer" and dealer is None:
        raise UsageError('name a dealer, or use triples="ot", "silent" or "rlwe"')
    if triples != "dealer" and dealer is not None:
        raise UsageError(f'triples="{triples}" needs no dealer; leave it out')
    of_dealer = None if dealer is None else _contact(dealer)
    seat = _core.Seat.connect(
        path_name(key), _contacts(parties), of_dealer, triples, _milliseconds(timeout)
    )
    return Party(seat, triples, bits)


def serve_dealer(
    key: PathName, parties: Iterable[Contact], *, dealer: Contact, timeout: float = 60
) -> PartyCost:
    """Deals for one session of these parties, until they leave. Returns what that cost."""
    connected = _core.Dealer.connect(
        path_name(key), _contacts(parties), _contact(dealer), _milliseconds(timeout)
    )
    return PartyCost._from_core(connected.serve())


def _contacts(parties: object) -> list[tuple[str, str]]:
    return list(map(_contact, listed(parties, "parties")))


def _contact(contact: object) -> tuple[str, str]:
    if not isinstance(contact, tuple | list) or len(contact) != 2:
        raise UsageError("a contact is an address and the path of a certificate")
    return text(contact[0], "an address"), path_name(contact[1])


def _milliseconds(timeout: object) -> int:
    seconds = optional_real(timeout, "timeout", UsageError)
    if seconds is None or not 0 < seconds <= MAX_TIMEOUT:
        raise UsageError(f"timeout must be above 0 and at most {MAX_TIMEOUT:,} seconds")
    return math.ceil(seconds * 1000)
