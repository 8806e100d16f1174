"""A login server as its operator holds it, and as a device reaches it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from .. import _core
from .._common.arguments import (
    PathName,
    flag,
    optional_path,
    optional_text,
    optional_whole,
    path_name,
    positive_count,
)
from .._common.ids import Id, valid_id
from .._common.settings import no_keyboard_interrupt
from .._spec.keywords import OF_LOGIN
from .._spec.spec import PairSpec, Spec, weights_path
from ..errors import ConfigError, UsageError


@dataclass(frozen=True, slots=True)
class Person:
    """Someone who is enrolled."""

    id: str
    enrolled: datetime
    #: Failed and abandoned logins in the current window.
    failures: int
    locked: bool


class Server:
    """Keeps the encrypted templates, and decides logins. Get one from `create` or `open`.

    Threads and processes may share its folder, also while `serve` runs it.
    """

    __slots__ = ("_handle", "_path", "_spec")

    def __init__(
        self, core: _core.LoginServer, path: str | None = None, weights: str | None = None
    ) -> None:
        if not isinstance(core, _core.LoginServer):
            raise UsageError("use Server.create(path, ...) or Server.open(path)")
        self._handle, self._path, self._spec = core, path, Spec._wrap(core.spec, weights)

    @classmethod
    def create(
        cls,
        path: PathName | None,
        *,
        model: PathName | None = None,
        weights: PathName | None = None,
        dim: int | None = None,
        metric: str | None = None,
        min_similarity: float | None = None,
        max_distance: float | None = None,
        max_norm: float | None = None,
        min_norm: float | None = None,
        address: str | None = None,
        listen: str | None = None,
        max_failures: int | None = None,
        failure_seconds: int | None = None,
        token_seconds: int | None = None,
        issuer: str | None = None,
        audience: str | None = None,
    ) -> Self:
        """Makes a server in the folder `path`, or in memory if that is None.

        The keywords up to `min_norm` are those of `Spec`. The metric is cosine or euclidean, and
        follows from the bound if it is not given. Devices will reach the server at `address`. The
        rest go into its config.toml, and can be changed there.
        """
        given, folder = dict(locals()), optional_path(path)
        spec = PairSpec(**{name: given[name] for name in OF_LOGIN})
        chosen: dict[str, str | int | None] = {}
        for name in ("max_failures", "failure_seconds", "token_seconds"):
            chosen[name] = optional_whole(given[name], name, ConfigError, least=1)
        for name in ("listen", "issuer", "audience"):
            chosen[name] = optional_text(given[name], name)
        where = optional_text(address, "address")
        core = _core.LoginServer.create(folder, spec._compiled, where, chosen)
        return cls(core, folder, spec._weights)

    @classmethod
    def open(cls, path: PathName, *, weights: PathName | None = None) -> Self:
        """Opens the server in the folder `path`."""
        folder = path_name(path)
        return cls(_core.LoginServer.open(folder), folder, weights_path(weights))

    @property
    def spec(self) -> Spec:
        return self._spec

    @property
    def token_key(self) -> str:
        """The public key that checks this server's tokens, as PEM."""
        return self._handle.token_key

    def prepare(self) -> None:
        """Does now what the first login would otherwise wait for."""
        self._handle.prepare()

    def invite(self, id: Id, *, replace: bool = False, seconds: int = 86_400) -> str:
        """A secret code with which `id` can enrol once, in time. It voids any earlier code.

        An id that is enrolled needs `replace`. Its old key then works until the new one enrols.
        """
        lifetime = positive_count(seconds, "seconds", UsageError)
        return self._handle.invite(valid_id(id), flag(replace, "replace"), lifetime)

    def revoke(self, id: Id) -> None:
        """Erases the template and any invitation of `id`. A login that is under way fails too."""
        self._handle.revoke(valid_id(id))

    def unlock(self, id: Id) -> None:
        """Forgets the failed and abandoned logins of `id`."""
        self._handle.unlock(valid_id(id))

    def people(self) -> list[Person]:
        """Everyone who is enrolled, in order of enrolment."""
        return [
            Person(id, datetime.fromtimestamp(enrolled, UTC), failures, locked)
            for id, enrolled, failures, locked in self._handle.people()
        ]

    def ids(self) -> list[str]:
        return [person.id for person in self.people()]

    def handle(self, message: bytes) -> bytes:
        """The reply to one message from a `Remote` that has its own `transport`.

        The message may be anybody's. One object must get all the messages of a login.
        """
        if not isinstance(message, bytes | bytearray | memoryview):
            raise UsageError(f"a message is bytes, not {type(message).__name__}")
        return self._handle.handle(bytes(message))

    def __repr__(self) -> str:
        place = "in memory" if self._path is None else repr(self._path)
        return f"<login.Server {place}, {self.spec!r}>"


class Remote:
    """The server that a public login.card describes, reached over TLS.

    The card must come from a source that the device trusts. A `transport` replaces TLS: it takes
    each message to `Server.handle`, and returns the reply or raises. It must then itself keep the
    messages private, and make sure that it talks to that server.
    """

    __slots__ = ("_handle", "_spec")

    def __init__(
        self,
        card: PathName,
        *,
        transport: Callable[[bytes], bytes] | None = None,
        weights: PathName | None = None,
    ) -> None:
        if transport is not None and not callable(transport):
            raise UsageError(f"transport must be a function, not {type(transport).__name__}")
        self._handle = _core.LoginRemote(path_name(card), transport)
        self._spec = Spec._wrap(self._handle.spec, weights_path(weights))

    @property
    def spec(self) -> Spec:
        return self._spec

    @property
    def address(self) -> str:
        return self._handle.address

    def __repr__(self) -> str:
        return f"<login.Remote {self.address}, {self.spec!r}>"


def serve(path: PathName) -> None:
    """Serves the folder `path` over TLS until SIGTERM or SIGINT. Give it a process of its own."""
    folder = path_name(path)
    with no_keyboard_interrupt():
        _core.login_serve(folder)
