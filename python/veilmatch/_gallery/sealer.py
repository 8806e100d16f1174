"""The device's side of a sealed verification."""

from .. import _core
from .._common.arguments import PathName, path_name, text
from .._common.ids import Id, id_text
from .._ingest.screening import one_row
from .._sources.source import Templates
from .._spec.spec import Spec


class Sealer:
    """Seals probes so that whoever relays them to the servers cannot read them.

    `deployment` is the public deployment.toml. It holds the keys that probes are sealed to, so it
    must come from a source that the device trusts, and not from the back end that relays them.
    """

    __slots__ = ("_handle", "_path", "_spec")

    def __init__(self, deployment: PathName) -> None:
        self._path = path_name(deployment)
        self._handle = _core.Sealer(self._path)
        self._spec = Spec._wrap(self._handle.spec)

    @property
    def spec(self) -> Spec:
        return self._spec

    def seal(
        self,
        challenge: str,
        probe: Templates,
        *,
        id: Id,
        weights: PathName | None = None,
        largest_face: bool = False,
    ) -> bytes:
        """The envelope for `Gallery.verify_sealed` that answers one `Gallery.challenge`.

        `id` is who the device's user claims to be. A challenge for anyone else is refused, or the
        back end could choose whom the probe is compared with.
        """
        row = one_row(self._spec, probe, "probe", weights, largest_face)
        return self._handle.seal(text(id_text(id), "id"), text(challenge, "challenge"), row)

    def __repr__(self) -> str:
        return f"<Sealer {self._path!r}, {self.spec!r}>"
