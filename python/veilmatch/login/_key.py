"""The device's side of a login."""

from dataclasses import dataclass, field
from typing import Self

from .. import _core
from .._common.arguments import PathName, flag, optional_path, path_name, text
from .._common.ids import Id, valid_id
from .._common.results import CostTable, Decision, PartyCost
from .._ingest.screening import one_row
from .._sources.source import Templates
from .._spec.spec import Spec
from ..errors import UsageError
from ._server import Remote, Server


@dataclass(frozen=True, slots=True)
class Cost(CostTable):
    """What one login cost each party. `str` gives a table."""

    device: PartyCost
    #: None for a `Remote`, which keeps its clock to itself.
    server: PartyCost | None


@dataclass(frozen=True, slots=True)
class Login(Decision):
    """How a login ended. It is truthy only on a match."""

    match: bool
    #: On a match, a short-lived JSON Web Token. This, and not `match`, is what convinces others.
    token: str | None = field(repr=False)
    cost: Cost = field(repr=False, compare=False)


class Key:
    """One person's key for one server. It holds nothing of their template.

    Get one from `enroll` or `open`. A template or probe is an array or a file, as for a gallery,
    or a photo or recording if the server has a model.
    """

    __slots__ = ("_handle",)

    def __init__(self, core: _core.LoginKey) -> None:
        if not isinstance(core, _core.LoginKey):
            raise UsageError("use Key.enroll(server, id, template) or Key.open(path)")
        self._handle = core

    @classmethod
    def enroll(
        cls,
        server: Server | Remote,
        id: Id,
        template: Templates,
        *,
        invitation: str | None = None,
        replace: bool = False,
        path: PathName | None = None,
        weights: PathName | None = None,
        largest_face: bool = False,
    ) -> Self:
        """Enrols one template under a new key.

        A `Remote` needs an `invitation`, from `Server.invite`. Whoever holds the `Server` itself
        needs none, but must say `replace` for an id that is enrolled. With a `path`, the key is
        saved before the server stores anything, so that no crash can lose it.
        """
        reach, name, replace = _reach(server), valid_id(id), flag(replace, "replace")
        file = optional_path(path)
        if invitation is None and isinstance(server, Remote):
            raise UsageError("a remote server needs an invitation; ask its operator for one")
        if invitation is not None and replace:
            raise UsageError("the invitation decides whether to replace; leave out replace=True")
        row = one_row(server.spec, template, "template", weights, largest_face, "the server")
        if invitation is None and isinstance(server, Server):
            return cls(server._handle.enroll(name, row, replace, file))
        code = text(invitation, "invitation").strip()
        return cls(_core.LoginKey.enroll(reach, name, row, code, file))

    @classmethod
    def open(cls, path: PathName) -> Self:
        return cls(_core.LoginKey.open(path_name(path)))

    def save(self, path: PathName) -> None:
        """Writes the key to a new file that only its owner may read."""
        self._handle.save(path_name(path))

    @property
    def id(self) -> str:
        return self._handle.id

    @property
    def spec(self) -> Spec:
        return Spec._wrap(self._handle.spec)

    def login(
        self,
        server: Server | Remote,
        probe: Templates,
        *,
        nonce: str | None = None,
        weights: PathName | None = None,
        largest_face: bool = False,
    ) -> Login:
        """Logs in with one probe. The token repeats the application's `nonce`.

        After an error, take a new sample: a malicious server learns a little of a probe each time
        that it is sent.
        """
        reach, note = _reach(server), "" if nonce is None else text(nonce, "nonce")
        chosen = server.spec._weights if weights is None else weights
        row = one_row(self.spec, probe, "probe", chosen, largest_face, "the server")
        token, device, spent = self._handle.login(reach, row, note)
        return Login(token is not None, token, Cost._from_core([device, spent]))

    def __repr__(self) -> str:
        return f"<login.Key {self.id!r}>"


def _reach(server: object) -> _core.LoginServer | _core.LoginRemote:
    if not isinstance(server, Server | Remote):
        raise UsageError(f"server must be a login.Server or Remote, not {type(server).__name__}")
    return server._handle
