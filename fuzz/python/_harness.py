"""What the targets share. Each has `seeds`, which are valid files, and `check`, for one input.

    python fuzz/python/NAME.py CORPUS_FOLDER [libFuzzer's flags]

A check raises unless the input gives rows, bad records or a `veilmatch.Error`, with no warning, and
with nothing run or written. libFuzzer watches the time and the memory. A reader that runs in a
child process may be stopped there; whatever it survives, it reads again here, under those eyes.
"""

import atexit
import gc
import hashlib
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from types import FunctionType
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from veilmatch import Error
from veilmatch._sources.files import HEAD_BYTES
from veilmatch._sources.formats import open_source
from veilmatch._sources.readers import confinement
from veilmatch._sources.readers.kaldi import recognises_scp
from veilmatch._sources.source import MAX_DIM, Batch, Record, Source, core_rows

IDS = ["007", "Zoë", "山田"]
DIM = 4
ROWS = np.random.default_rng(0).normal(size=(len(IDS), DIM)).round(3)

# Later flags win, so these are defaults.
_FLAGS = ("-timeout=10", "-rss_limit_mb=1024", "-max_len=8192")
_ACTS = ("ctypes.", "os.exec", "os.fork", "os.mkdir", "os.posix_spawn", "os.remove", "os.system")
_ACTS_OF_LIBRARIES = ("pickle.find_class", "socket.", "subprocess.")


@cache
def folder() -> Path:
    """Where this process keeps its inputs."""
    path = Path(mkdtemp(prefix="veilmatch-fuzz-")).resolve()
    atexit.register(rmtree, path)
    return path


def saved(name: str, data: bytes) -> str:
    path = folder() / name
    # Some file systems flush a file that is truncated and written again.
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    return str(path)


@dataclass
class Outcome:
    ids: list[str | None] = field(default_factory=list)
    rows: list[NDArray[Any]] = field(default_factory=list)
    #: Of bad records.
    faults: list[Error] = field(default_factory=list)
    #: What ended the file, if anything did.
    refusal: Error | None = None
    opened: list[str] = field(default_factory=list)
    acts: list[str] = field(default_factory=list)

    @property
    def clean(self) -> bool:
        return self.refusal is None and not self.faults


_watching: list[Outcome] = []


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watching:
        return
    if event == "open":
        _watching[-1].opened.append(str(arguments[0]))
        # Python keeps the bytecode of a module that is first imported here.
        if arguments[2] & (os.O_WRONLY | os.O_RDWR) and not _importing():
            _watching[-1].acts.append(f"writing {arguments[0]}")
    elif event.startswith(_ACTS + _ACTS_OF_LIBRARIES) and not _importing():
        _watching[-1].acts.append(event)


def _importing() -> bool:
    frame = sys._getframe()
    while frame.f_back and "importlib._bootstrap" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame.f_back is not None


sys.addaudithook(_audit)


@contextmanager
def watched() -> Iterator[Outcome]:
    """Lets a parser raise the project's errors only, and do nothing but read."""
    outcome = Outcome()
    _watching.append(outcome)
    try:
        # Raised, a warning might be caught by the parser, and pass for a refusal.
        with warnings.catch_warnings(record=True, action="always") as warned:
            yield outcome
    except Error as error:
        outcome.refusal = error
    finally:
        _watching.pop()
    assert not warned, warned[0]
    assert not outcome.acts, outcome.acts
    for fault in filter(None, [outcome.refusal, *outcome.faults]):
        # Input must not drive the terminal through a message, nor swamp it.
        assert not any(control in str(fault) for control in "\0\a\b\n\r\x1b\x9b"), ascii(fault)
        assert len(str(fault)) < 8000, ascii(fault)


def read(path: str, dim: int | None = None, *, confined: bool = False) -> Outcome:
    """A file, from telling its format to its last record.

    Any input may mutate into a Kaldi list, which names other files. That is read only if the
    caller has `confined` those names.
    """
    if not confined and recognises_scp(Path(path).read_bytes()[:HEAD_BYTES]):
        return Outcome(refusal=Error("left to the Kaldi target"))
    with patch.object(confinement, "_stream", _there_and_here), watched() as outcome:
        source = open_source(path, dim)
        if source.medium is None:
            _drain(source, outcome)
    return outcome


_in_child = confinement._stream


@contextmanager
def tighter_limits() -> Iterator[None]:
    """What a child survives under these stays within libFuzzer's own."""
    with patch.multiple(confinement, MEMORY_BYTES=400 * 10**6, CPU_SECONDS=1):
        yield


def _there_and_here(
    read: Callable[..., Iterator[Record]], held: int, path: str, *arguments: object
) -> Iterator[Record]:
    watching = _watching.pop()
    try:
        with tighter_limits():
            deque(_in_child(read, held, path, *arguments), maxlen=0)
    except Error as error:
        # The reader's own errors come back without their causes.
        if error.__cause__:
            raise
    finally:
        _watching.append(watching)
    return read(path, *arguments)


def _drain(source: Source, outcome: Outcome) -> None:
    for record in source.read():
        if not isinstance(record, Batch):
            assert isinstance(record.error, Error)
            outcome.faults.append(record.error)
            continue
        count, width = record.rows.shape
        assert width == source.width
        assert 0 < width <= MAX_DIM
        assert 0 < count == len(record.places)
        assert record.ids is None or list(map(type, record.ids)) == [str] * count
        outcome.ids += record.ids or [None] * count
        outcome.rows += list(core_rows(record.rows))
    assert source.count in (None, len(outcome.rows) + len(outcome.faults))


def same_rows(ours: Iterable[NDArray[Any]], theirs: Iterable[NDArray[Any]]) -> bool:
    return np.array_equal(list(ours), list(theirs), equal_nan=True)


def fuzz(seeds: Callable[[], Iterable[bytes]], check: Callable[[bytes], object]) -> None:
    import atheris

    paths = [Path(argument) for argument in sys.argv[1:] if not argument.startswith("-")]
    if not paths:
        sys.exit(f"usage: {sys.argv[0]} CORPUS_FOLDER [libFuzzer's flags]")
    for seed in seeds():
        # This also loads the modules that load on first use.
        check(seed)
        # Given a file, libFuzzer replays it.
        if not paths[0].is_file():
            paths[0].mkdir(parents=True, exist_ok=True)
            (paths[0] / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    for function in gc.get_objects():
        if type(function) is FunctionType and "/veilmatch/" in function.__code__.co_filename:
            atheris.instrument_func(function)
    atheris.Setup([sys.argv[0], *_FLAGS, *sys.argv[1:]], check)
    atheris.Fuzz()
