"""The user's cache of model files. It only saves effort, so failing to write it is no error."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path | None:
    with suppress(RuntimeError):  # There may be no home folder.
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return Path(cache, "veilmatch", "models")
    return None


def store(path: Path, write: Callable[[Path], object]) -> None:
    """Other processes see either the whole file or none."""
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            write(Path(scratch, path.name))
            Path(scratch, path.name).replace(path)
