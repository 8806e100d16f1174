"""A gallery of templates, split between two servers."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from numpy.typing import ArrayLike

from . import _core, _enrollment
from ._arguments import PathName, choice, path_name, positive_count
from ._ids import Id, id_faults, id_list, id_text, is_id, require_valid, valid_id
from ._naming import name_rows
from ._screening import all_rows, one_row
from ._sources import Rows, Templates, open_sources
from .errors import Error, UsageError
from .results import Cost, EnrollmentReport, Identification, SealedVerification, Verification
from .spec import Spec

_REVEALS = ["ids"]


class Gallery:
    """Enrolled templates that can be searched without any one server seeing them.

    Get one from `create` or `open`. Threads and processes may share a gallery. Wherever templates
    or probes are taken, give an array, the path of a file or folder, or a list of paths.
    """

    def __init__(self, core: _core.Gallery, path: str | None = None) -> None:
        if not isinstance(core, _core.Gallery):
            raise UsageError("use Gallery.create(path, ...) or Gallery.open(path)")
        self._handle: _core.Gallery | None = core
        self._path = path
        self._spec = Spec._wrap(core.spec)

    @classmethod
    def create(
        cls,
        path: PathName | None,
        *,
        dim: int,
        metric: str,
        min_similarity: float | None = None,
        max_distance: float | None = None,
        max_norm: float | None = None,
        covariance: ArrayLike | PathName | None = None,
        inverse_covariance: ArrayLike | PathName | None = None,
    ) -> Self:
        """Makes an empty gallery in the folder `path`, or in memory if that is None.

        The keywords are those of `Spec`, and cannot be changed afterwards.
        """
        folder = None if path is None else path_name(path)
        spec = Spec(
            dim=dim,
            metric=metric,
            min_similarity=min_similarity,
            max_distance=max_distance,
            max_norm=max_norm,
            covariance=covariance,
            inverse_covariance=inverse_covariance,
        )
        return cls(_core.Gallery.create(folder, spec._compiled), folder)

    @classmethod
    def open(cls, path: PathName) -> Self:
        """Opens the embedded gallery in the folder `path`, or a deployed one by its client.toml."""
        name = path_name(path)
        return cls(_core.Gallery.open(name), name)

    def close(self) -> None:
        """Releases the gallery's files and prepared searches. Closing twice is harmless."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def spec(self) -> Spec:
        return self._spec

    @property
    def servers(self) -> list[str] | None:
        """The addresses of servers A and B, or None if the gallery is embedded."""
        return self._live.servers

    def enroll(
        self,
        ids: Id | Iterable[Id] | os.PathLike[str] | None,
        templates: Templates,
        *,
        append: bool = False,
        replace: bool = False,
        skip_existing: bool = False,
        on_error: Callable[[Error], object] | None = None,
        progress: bool = False,
    ) -> EnrollmentReport:
        """Adds templates, streaming them, as one all-or-nothing change.

        `ids` is one id that owns every row, one id for each row, the `Path` of a file of ids, or
        None to take them from the files. An id may repeat, to give it several templates. One that
        is already enrolled is an error, unless `append`, `replace` or `skip_existing` is set.

        Any bad row raises and changes nothing. With `on_error`, the error of each bad row or file
        goes to that function instead, and the rest are enrolled. `progress` shows a bar on stderr
        when that is a terminal and the work is long.
        """
        core = self._live
        existing = _enrollment.existing_policy(append, replace, skip_existing)
        if not (on_error is None or callable(on_error)):
            raise UsageError("on_error must be a function that takes an error, such as print")
        items = name_rows(ids, open_sources(templates, "templates", self.spec.dim))
        return _enrollment.enroll(core, items, existing, on_error, progress)

    def identify(self, probe: Templates, *, reveal: str = "ids") -> Identification:
        """Finds every id that has a template matching one probe."""
        return self._identify(one_row(self._spec._compiled, probe, "probe"), reveal)[0]

    def identify_many(self, probes: Templates, *, reveal: str = "ids") -> list[Identification]:
        """`identify` for each row of `probes`, in one pass over the gallery."""
        return self._identify(all_rows(self._spec._compiled, probes, "probes"), reveal)

    def verify(self, id: Id, probe: Templates) -> Verification:
        """Decides whether one probe matches any template of `id`. An unknown id is an error."""
        core, text = self._live, valid_id(id)
        match, cost = core.verify(text, one_row(self._spec._compiled, probe, "probe"))
        return Verification(match, Cost._from_core(cost))

    def challenge(self, id: Id) -> str:
        """Starts a sealed verification of `id` on a deployed gallery.

        Send the text to the person's device, for `Sealer.seal`. It is good once, for a short time,
        and only with this client's credential.
        """
        return self._live.challenge(valid_id(id))

    def verify_sealed(self, id: Id, envelope: bytes | bytearray | memoryview) -> SealedVerification:
        """`verify` for a probe that a device has sealed, and that this process cannot read."""
        core, text = self._live, valid_id(id)
        if not isinstance(envelope, bytes | bytearray | memoryview):
            raise UsageError(f"envelope must be bytes, not {type(envelope).__name__}")
        return SealedVerification(core.verify_sealed(text, bytes(envelope)))

    def unlock(self, id: Id) -> None:
        """Makes a deployed gallery's servers forget the failed verifications of `id`."""
        self._live.unlock(valid_id(id))

    def remove(self, ids: Id | Iterable[Id]) -> int:
        """Erases every template of one id or several, and returns how many templates that was.

        If any id is unknown, nothing is removed.
        """
        core, texts = self._live, id_list(ids)
        require_valid(texts)
        return core.remove(texts)

    def prepare(self, queries: int = 1) -> None:
        """Runs the offline phase of `queries` more searches now, so that they answer sooner.

        The material stays in this object's memory, or in that of a deployed gallery's servers, and
        any change to the gallery drops it.
        """
        self._live.prepare(positive_count(queries, "queries", UsageError))

    @property
    def prepared(self) -> int:
        """How many prepared searches are left."""
        return self._live.summary()["prepared"]

    def ids(self) -> list[str]:
        """Each enrolled id, once."""
        return self._live.ids()

    def info(self) -> dict[str, Any]:
        """The gallery's contents, spec and settings, as `veilmatch info --json` prints them."""
        servers = self.servers
        return {
            "path": self._path,
            "mode": "embedded" if servers is None else "deployed",
            "servers": servers,
            **self._live.summary(),
            **self.spec.as_dict(),
            "format_version": _core.FORMAT_VERSION,
            "kernel": _core.kernel(),
            "threads": _core.threads(),
        }

    def check(self) -> None:
        """Reads every share and both catalogues, and raises if anything is damaged."""
        self._live.check()

    def refresh(self) -> None:
        """Re-randomises every share, leaving all answers as they were.

        An older copy of one server is then useless with the other's new shares. Each server needs
        room for a second copy of its shares meanwhile.
        """
        self._live.refresh()

    def __len__(self) -> int:
        """The number of ids, which may be less than the number of templates."""
        return self._live.summary()["ids"]

    def __contains__(self, id: object) -> bool:
        core = self._live
        if not is_id(id):
            return False
        ids = [id_text(id)]
        return not id_faults(ids) and core.contains(ids)[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids())

    def __repr__(self) -> str:
        where = "in memory" if self._path is None else repr(self._path)
        return f"<Gallery {where}, {self.spec!r}{', closed' if self._handle is None else ''}>"

    @property
    def _live(self) -> _core.Gallery:
        handle = self._handle
        if handle is None:
            raise UsageError("the gallery is closed; open it again with Gallery.open")
        return handle

    def _identify(self, probes: Rows, reveal: str) -> list[Identification]:
        choice(reveal, "reveal", _REVEALS, UsageError)
        answers = self._live.identify(probes)
        return [Identification(ids, Cost._from_core(cost)) for ids, cost in answers]
