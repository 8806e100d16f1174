"""Running a reader in a child process whose memory and CPU time are limited.

pyarrow and `pickle` allocate whatever a file asks for, and a few bytes can crash them or keep them
busy for ever. In a child, that costs one error.
"""

import math
import os
import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..._common.children import Child, Crash, Pool
from ..._text import byte_size
from ...errors import LimitError
from ..files import file_error, file_size, open_file
from ..source import Record

MEMORY_BYTES = 10**9
CPU_SECONDS = 30
#: A file gets one more second for so many of its bytes.
_BYTES_PER_SECOND = 10**5

# pyarrow's own allocators reserve far more than they use, and the limit would count that.
_pool = Pool(ARROW_DEFAULT_MEMORY_POOL="system")
_INHERITED = {
    kind: resource.getrlimit(kind)
    for kind in (resource.RLIMIT_CORE, resource.RLIMIT_CPU, resource.RLIMIT_DATA)
}
#: In a child: what it is reading.
_records: Iterator[Record] = iter(())


def confined(
    read: Callable[..., Iterator[Record]], held: int = 0
) -> Callable[..., Iterator[Record]]:
    """A reader that holds its file whole gets `held` more bytes of memory for each byte of it."""
    return lambda path, *arguments: _stream(read, held, path, *arguments)


@contextmanager
def limited_child(path: str, held: int) -> Iterator[Child]:
    """A child with what it takes to read this file. Running out is an error of the file."""
    with open_file(path) as file:
        size = file_size(file)
    memory, seconds = MEMORY_BYTES + held * size, CPU_SECONDS + size // _BYTES_PER_SECOND
    with _pool.borrowed() as child:
        try:
            child.call(_limit, memory, seconds)
            yield child
        except (Crash, MemoryError) as cause:
            child.end()
            if isinstance(cause, Crash) and cause.status != -signal.SIGXCPU:
                raise file_error(
                    path, f"is damaged: its reader {cause}; export it again"
                ) from cause
            spent = (
                f"{seconds:,} s" if isinstance(cause, Crash) else f"{byte_size(memory)} of memory"
            )
            problem = (
                f"is damaged or too large: reading it takes more than {spent}; "
                "export it again, in smaller parts"
            )
            raise file_error(path, problem, LimitError) from cause


def _stream(
    read: Callable[..., Iterator[Record]], held: int, path: str, *arguments: object
) -> Iterator[Record]:
    with limited_child(path, held) as child:
        child.call(_start, read, path, *arguments)
        while record := child.call(_advance):
            yield record


def _limit(memory: int, seconds: int) -> None:
    # A file that was left unfinished must not count against this one.
    _start(iter, ())
    # A library's last words may quote the file, and a core dump would hold its templates.
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    limits = (0, math.ceil(time.process_time()) + seconds, memory)
    for (kind, (soft, hard)), limit in zip(_INHERITED.items(), limits, strict=True):
        resource.setrlimit(
            kind, (limit if soft == resource.RLIM_INFINITY else min(limit, soft), hard)
        )


def _start(read: Callable[..., Iterator[Record]], *arguments: object) -> None:
    global _records
    _records = read(*arguments)


def _advance() -> Record | None:
    return next(_records, None)
