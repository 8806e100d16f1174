"""A person's device, which holds the encrypted template and its key."""

from datetime import UTC, datetime
from typing import Self

from .. import _core
from .._common.arguments import (
    PathName,
    optional_path,
    optional_whole,
    path_name,
    positive_count,
    text,
)
from .._common.ids import Id
from .._common.settings import no_keyboard_interrupt
from .._sources.source import Rows, Templates
from ..errors import UsageError
from ._party import DAYS, LocalDevice, Party
from ._provider import Provider
from ._results import EnrollmentCost


class Device(LocalDevice):
    """One person's template, key and credential. Get one from `enroll`, `accept` or `open`.

    A template is an array or a file, as for a gallery, or a photo or recording if the provider has
    a model. Whoever has the device's file can decrypt the template.
    """

    __slots__ = ("_cost",)

    def __init__(self, core: _core.GateDevice, cost: EnrollmentCost | None = None) -> None:
        if not isinstance(core, _core.GateDevice):
            raise UsageError("use Device.enroll(provider, id, template) or Device.open(path)")
        super().__init__(core.terms, None)
        self._handle, self._cost = core, cost

    @classmethod
    def enroll(
        cls,
        provider: Provider,
        id: Id,
        template: Templates,
        *,
        replace: bool = False,
        days: float = DAYS,
        path: PathName | None = None,
        weights: PathName | None = None,
        largest_face: bool = False,
    ) -> Self:
        """Enrols one template under a new key, with a provider in this process.

        The credential lasts so many `days`. An id that is enrolled needs `replace`, which revokes
        its old device. With a `path`, the device is written there for `open`.
        """
        if not isinstance(provider, Provider):
            raise UsageError(
                f"provider must be a gate.Provider, not {type(provider).__name__}; "
                "for an invitation, use Device.accept"
            )
        file, row = optional_path(path), provider._row(template, "template", weights, largest_face)
        return cls._apply(provider._invite(id, None, replace, days), row, file)

    @classmethod
    def accept(
        cls,
        invitation: PathName,
        template: Templates,
        *,
        path: PathName | None = None,
        weights: PathName | None = None,
        largest_face: bool = False,
    ) -> Self:
        """Enrols over TLS, with the file that `Provider.invite` wrote.

        That file says which provider to trust, so it must come by a trusted way.
        """
        file, core = optional_path(path), _core.GateInvitation.open(path_name(invitation))
        row = Party(core.terms, None)._row(template, "template", weights, largest_face)
        return cls._apply(core, row, file)

    @classmethod
    def open(cls, path: PathName) -> Self:
        return cls(_core.GateDevice.open(path_name(path)))

    @classmethod
    def _apply(cls, invitation: _core.GateInvitation, row: Rows, file: str | None) -> Self:
        core, own, other = invitation.accept(row, file)
        return cls(core, EnrollmentCost._from_core([own, other]))

    @property
    def id(self) -> str:
        return self._handle.account[0]

    @property
    def expires(self) -> datetime:
        """When terminals begin to refuse its credential."""
        return datetime.fromtimestamp(self._handle.account[1], UTC)

    @property
    def enrollment_cost(self) -> EnrollmentCost | None:
        """None for a device that was opened from its file."""
        return self._cost

    @property
    def prepared(self) -> int:
        """The garbled circuits that it has in stock."""
        return self._handle.prepared

    def prepare(self, matches: int = 1) -> None:
        """Under protocol 3, fetches circuits from the provider until it has one for each match.

        A terminal then need not send one, but the provider learns which terminal the device meets.
        """
        self._handle.prepare(positive_count(matches, "matches", UsageError))

    def serve(
        self,
        listen: str = "127.0.0.1:7421",
        *,
        per_hour: int | None = None,
        prepare: int | None = None,
    ) -> None:
        """Answers certified terminals over TLS at IP:PORT, until SIGTERM or SIGINT.

        No terminal gets more than `per_hour` matches: by default 120, or 12 under protocol 2. It
        keeps `prepare` circuits in stock. Give it a process of its own.
        """
        where = text(listen, "listen")
        rate = optional_whole(per_hour, "per_hour", UsageError, least=1)
        stock = optional_whole(prepare, "prepare", UsageError, least=0) or 0
        with no_keyboard_interrupt():
            self._handle.serve(where, rate, stock)

    def __repr__(self) -> str:
        return f"<gate.Device {self.id!r}>"
