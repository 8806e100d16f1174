"""What operators do: make a deployment, run its parties, and look after them.

`config` is always the path of a party's config.toml. A fingerprint names one deployment: those who
compare theirs by another channel know that nobody swapped a public file on its way.
"""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from . import _core
from ._common.arguments import (
    PathName,
    flag,
    listed,
    optional_real,
    optional_text,
    path_name,
    text,
    whole_number,
)
from ._common.ids import Id, valid_id
from ._common.settings import no_keyboard_interrupt
from ._spec.spec import Spec, compiled
from .errors import UsageError

__all__ = [
    "AuditEntry",
    "Credential",
    "audit",
    "backup",
    "client_add",
    "client_init",
    "client_list",
    "client_revoke",
    "deploy",
    "move",
    "party_found",
    "party_init",
    "party_join",
    "party_rekey",
    "restore",
    "serve",
    "trust",
]


@dataclass(frozen=True, slots=True)
class Credential:
    """A client, as one server knows it."""

    name: str
    roles: list[str]
    #: The answers that its searches may ask for.
    reveals: list[str]
    #: Searches and verifications allowed in each window, together; None for the default.
    budget: int | None
    #: Probes charged in its latest window.
    used: int
    revoked: bool
    #: Of the client's certificate.
    fingerprint: str
    #: How many of the `used` probes were verifications.
    verified: int = 0


@dataclass(frozen=True, slots=True)
class AuditEntry:
    """One line of a party's audit log."""

    #: In seconds since 1970.
    time: float
    #: The name of the credential that asked. An operator and a person's device have none.
    client: str | None
    operation: str
    #: "ok", "match", "no-match", "repeated", "abandoned", or an error's code.
    outcome: str
    #: The request's id, which is the same on both servers.
    request: str | None = None
    #: How many probes, templates or ids.
    count: int | None = None
    #: Whom it was about, as hashes under this party's own key.
    id_hashes: list[str] = field(default_factory=list)
    #: What an operator acted on.
    detail: str | None = None


def deploy(
    gallery: PathName,
    out: PathName,
    *,
    server_a: str | None = None,
    server_b: str | None = None,
    dealer: str | None = None,
    secret_bound: bool = False,
) -> None:
    """Copies an embedded gallery into its parties' folders and a client.toml, all under `out`.

    Addresses are "HOST:PORT", by default ports 7401 to 7403 of 127.0.0.1. With `secret_bound`,
    only the dealer is told the bound. This machine sees every secret, and the original still holds
    both shares: for production, start from `party_init`.
    """
    given = {"server_a": server_a, "server_b": server_b, "dealer": dealer}
    addresses = [optional_text(value, name) for name, value in given.items()]
    _core.deploy(path_name(gallery), path_name(out), addresses, flag(secret_bound, "secret_bound"))


def serve(config: PathName) -> None:
    """Runs one party, logging to stderr, until SIGTERM or SIGINT. Give it a process of its own."""
    path = path_name(config)
    with no_keyboard_interrupt():
        _core.serve(path)


def party_init(folder: PathName, role: str, address: str, *, listen: str | None = None) -> None:
    """Makes a party's folder, with its keys, its config.toml and its public ROLE.card.

    `role` is "server-a", "server-b" or "dealer". `address` is the "HOST:PORT" at which others reach
    the party. It binds to that port on loopback, unless `listen` gives another "IP:PORT".
    """
    bound = optional_text(listen, "listen")
    _core.party_init(path_name(folder), text(role, "role"), text(address, "address"), bound)


def party_found(
    config: PathName, cards: Iterable[PathName], spec: Spec, *, secret_bound: bool = False
) -> str:
    """As the dealer, founds an empty gallery with the two servers whose cards these are.

    If `spec` has no dealer, either server does this with the other's card, and has then joined.
    Writes the public deployment.toml beside `config`, and returns its fingerprint.
    """
    paths: list[PathName] = [path_name(card) for card in listed(cards, "cards")]
    secret = flag(secret_bound, "secret_bound")
    return _core.party_found(path_name(config), paths, compiled(spec), secret)


def party_join(config: PathName, deployment: PathName) -> str:
    """As a server, joins the founder's deployment.toml. Returns its fingerprint."""
    return _core.party_join(path_name(config), path_name(deployment))


def party_rekey(config: PathName) -> str:
    """Gives a stopped party new keys and a new card. Returns the deployment's new fingerprint."""
    return _core.party_rekey(path_name(config))


def trust(file: PathName, card: PathName) -> str:
    """Puts a party's new card in a deployment.toml or client.toml. Returns the new fingerprint."""
    return _core.trust(path_name(file), path_name(card))


def client_init(folder: PathName, deployment: PathName) -> str:
    """Writes a secret client.toml and a public client.crt. Returns the deployment's fingerprint."""
    return _core.client_init(path_name(folder), path_name(deployment))


def client_add(
    config: PathName,
    certificate: PathName,
    name: str,
    roles: str | Iterable[str],
    *,
    budget: int | None = None,
    reveal: str | Iterable[str] | None = None,
) -> None:
    """Registers a client.crt with one server, at once. A client needs both servers to do so.

    The roles are "query", "verify", "enrol", "import" and "admin". `budget` caps its searches and
    verifications together, in each window. Without one, here or in the server's config, it has
    1,000 searches and 100,000 verifications, or as an admin 100,000 in all. `reveal` is the answers
    that its searches may ask for, if not all. The same certificate and name again change all three.
    """
    granted = [text(role, "a role") for role in listed(roles, "roles")]
    if budget is not None and (budget := whole_number(budget, "budget", UsageError)) < 0:
        raise UsageError(f"budget must be at least 0, not {budget}")
    answers = (
        None if reveal is None else [text(each, "reveal") for each in listed(reveal, "reveal")]
    )
    _core.client_add(
        path_name(config),
        path_name(certificate),
        text(name, "name"),
        granted,
        budget,
        answers,
    )


def client_revoke(config: PathName, name: str) -> None:
    """Makes one server refuse a client from now on."""
    _core.client_revoke(path_name(config), text(name, "name"))


def client_list(config: PathName) -> list[Credential]:
    """Every client that one server has registered, including those revoked."""
    return [Credential(**fields) for fields in _core.client_list(path_name(config))]


def audit(
    config: PathName, *, id: Id | None = None, since: datetime | float | None = None
) -> Iterator[AuditEntry]:
    """A party's audit log, oldest first. The party may be running.

    `config` may also be the folder of a login server or of a gate's provider. With `id`, which need
    not be enrolled any more, only the entries about it. `since` is a time, or seconds since 1970.
    """
    start = since.timestamp() if isinstance(since, datetime) else since
    start = optional_real(start, "since", UsageError)
    if start is not None and math.isnan(start):
        raise UsageError("since must be a time, not nan")
    lines = _core.audit(path_name(config), None if id is None else valid_id(id), start)
    return (AuditEntry(**json.loads(line)) for line in lines)


def backup(config: PathName, out: PathName) -> int | None:
    """Copies a party's folder, secrets included, to `out`. The party may be running.

    Returns the version of the gallery in the copy, or None for the dealer.
    """
    return _core.backup(path_name(config), path_name(out))


def restore(config: PathName, backup: PathName) -> int | None:
    """Puts a backup's data in place of a stopped party's. Credentials and budgets stay as they are.

    Returns the version, or None for the dealer. Both servers must be restored to the same one.
    """
    return _core.restore(path_name(config), path_name(backup))


def move(config: PathName, to: str, *, keep_database: bool = False) -> int:
    """Moves a stopped server's shares and catalogue, and returns the version of the gallery.

    `to` is "postgresql", the `database` in the config, or "sqlite", the server's folder. The old
    store is deleted once the new has been verified. If this is cut short, call it again.
    With `keep_database`, what the database holds already stays, and the folder's store goes.
    """
    path, keep = path_name(config), flag(keep_database, "keep_database")
    if text(to, "to") == "postgresql":
        return _core.move_to_postgresql(path, keep)
    if to != "sqlite":
        # What was given is not repeated, as it may be a URL with a password.
        raise UsageError("a server moves to postgresql or to sqlite; the URL goes in its config")
    if keep:
        raise UsageError("the database can be kept only in a move to postgresql")
    return _core.move_to_sqlite(path)
