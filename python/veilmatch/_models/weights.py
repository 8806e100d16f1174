"""Finding a model's weights: in the user's folder, an installed package, or on the hub."""

import hashlib
import os
import shlex
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from .._common.extras import pip_install, require
from .._text import printable
from ..errors import ModelError

FOLDER_VARIABLE = "VEILMATCH_MODELS"


@dataclass(frozen=True)
class Package:
    """A package that carries weights. It is never imported, so its dependencies are not needed."""

    module: str
    #: What follows `pip install`.
    install: tuple[str, ...]
    #: Where in the package the weights are.
    folder: str = ""

    def find(self, name: str) -> Path | None:
        spec = find_spec(self.module)
        roots = (spec and spec.submodule_search_locations) or ()
        return next(filter(Path.is_file, (Path(root, self.folder, name) for root in roots)), None)


@dataclass(frozen=True)
class Hub:
    """A repository on the Hugging Face hub."""

    repo: str
    #: The extra that brings the hub's client.
    extra: str


@dataclass(frozen=True)
class WeightsFile:
    model: str
    name: str
    origin: Package | Hub
    #: A gallery records only the model's name, so that name must always mean the same numbers.
    sha256: str | None = None

    def locate(self, chosen: str | None) -> Path:
        """The file, from the user's `chosen` file or folder if there is one."""
        try:
            path = self._by_default() if chosen is None else self._in_chosen(Path(chosen))
            if not self._is_genuine(path):
                raise ModelError(
                    f"{printable(str(path))}: is not {self.model}'s {self.name}, or is damaged; "
                    f"get a copy whose SHA-256 is {self.sha256}"
                )
        except OSError as cause:
            place = printable(str(cause.filename or self.name))
            raise ModelError(f"{place}: cannot be read: {cause.strerror or cause}") from cause
        return path

    def _is_genuine(self, path: Path) -> bool:
        with path.open("rb") as file:
            return self.sha256 in (None, hashlib.file_digest(file, "sha256").hexdigest())

    def _in_chosen(self, chosen: Path) -> Path:
        if chosen.is_file():
            # Of a model with several files, the user can have named only one.
            beside = chosen.with_name(self.name)
            return beside if beside.is_file() and not self._is_genuine(chosen) else chosen
        if (chosen / self.name).is_file():
            return chosen / self.name
        problem = f"holds no {self.name}" if chosen.is_dir() else "no such file or folder"
        raise ModelError(
            f"{printable(str(chosen))}: {problem}; name a folder with {self.model}'s weights"
        )

    def _by_default(self) -> Path:
        folder = os.environ.get(FOLDER_VARIABLE)
        if folder and Path(folder, self.name).is_file():
            return Path(folder, self.name)
        if isinstance(self.origin, Hub):
            return self._from_hub(self.origin)
        if path := self.origin.find(self.name):
            return path
        raise ModelError(
            f"{self.model} needs {self.name}; name a folder that holds it with --weights or "
            f"{FOLDER_VARIABLE}, or run: {pip_install(*self.origin.install)}"
        )

    def _from_hub(self, hub: Hub) -> Path:
        client = require("huggingface_hub", hub.extra)
        # Once the file is here, matching a face should tell no one that it is going on.
        if isinstance(cached := client.try_to_load_from_cache(hub.repo, self.name), str):
            return Path(cached)
        try:
            return Path(client.hf_hub_download(hub.repo, self.name))
        # The client lets the errors of whichever HTTP library it uses through.
        except Exception as cause:
            # It blames the connection for everything, even for an answer that refuses.
            root = cause.__cause__ or cause
            reason = printable(str(root).strip().partition("\n")[0] or type(root).__name__)
            command = shlex.join(["hf", "download", hub.repo, self.name, "--local-dir", "models"])
            raise ModelError(
                f"{self.model} needs {self.name}, which could not be downloaded ({reason}); "
                f"name a folder that holds it with --weights or {FOLDER_VARIABLE}. To fill one "
                f"where the Hugging Face hub can be reached, run: {command}"
            ) from cause
