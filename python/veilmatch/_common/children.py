"""Child processes that run this package's functions, so that a crash costs only one file.

They are plain subprocesses, because `multiprocessing` would either run the user's script again or
fork beside its threads.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from ..errors import ModelError

_T = TypeVar("_T")

#: The libraries read these when they load.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
# An idle child has its libraries and models loaded, which the next call is spared from doing.
_IDLE_SECONDS = 60


class Crash(Exception):
    """A child ended without an answer."""

    def __init__(self, status: int) -> None:
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        super().__init__(f"crashed ({how})")
        self.status = status


class Child:
    """A process that answers one call at a time, and ends when its input does."""

    def __init__(self, env: Mapping[str, str]) -> None:
        search_path = os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parents[2])])
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, **ONE_THREAD, **env, "PYTHONPATH": search_path},
                # Ctrl-C is for the parent, which then ends its children.
                process_group=0,
            )
        except OSError as cause:
            raise ModelError(f"cannot start a process to read files in: {cause}") from cause

    def call(self, function: Callable[..., _T], *arguments: object) -> _T:
        """Returns or raises what the function does there, in this process's working directory."""
        assert self.process.stdin
        assert self.process.stdout
        result: _T
        try:
            pickle.dump((working_directory(), function, arguments), self.process.stdin)
            self.process.stdin.flush()
            result, failure = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
            self.end()
            raise Crash(self.process.returncode) from None
        except BaseException:
            # Its answer would be taken for that of the next call.
            self.end()
            raise
        if failure:
            raise failure
        return result

    def end(self) -> None:
        # Leaving the block closes its pipes, and waits for it.
        with suppress(OSError), self.process:
            self.process.kill()


class Pool:
    """Lends children, and keeps each for a while after it comes back."""

    def __init__(self, **env: str) -> None:
        self._env = env
        # Collecting an abandoned generator may return a child at any moment.
        self._lock = threading.RLock()
        self._idle: list[Child] = []
        # Held here, or a collected borrower would take its child's pipes with it.
        self._lent: set[Child] = set()
        self._timer: threading.Timer | None = None
        atexit.register(self._end_idle)
        os.register_at_fork(
            before=self._lock.acquire,
            after_in_parent=self._lock.release,
            after_in_child=self._disown,
        )

    @contextmanager
    def borrowed(self) -> Iterator[Child]:
        child = self._take()
        self._lent.add(child)
        try:
            yield child
        finally:
            self._lent.discard(child)
            # An interpreter that is ending can start no timer.
            if child.process.poll() is None and not sys.is_finalizing():
                self._keep(child)
            else:
                child.end()

    def _take(self) -> Child:
        with self._lock:
            while self._idle:
                if (child := self._idle.pop()).process.poll() is None:
                    return child
                child.end()
        return Child(self._env)

    def _keep(self, child: Child) -> None:
        with self._lock:
            self._idle.append(child)
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(_IDLE_SECONDS, self._end_idle)
            self._timer.daemon = True
            self._timer.start()

    def _end_idle(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().end()

    def _disown(self) -> None:
        """In a fork, to which the children must not answer."""
        self._lock.release()
        self._timer = None
        # Polling finds that they are not this process's children, and so nothing is signalled.
        self._end_idle()


def working_directory() -> Path:
    with suppress(OSError):
        return Path.cwd()
    return Path(os.sep)


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    # Whatever a library prints must reach neither the replies nor the user's results.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with suppress(EOFError, BrokenPipeError), replies:
        while True:
            directory, function, arguments = pickle.load(sys.stdin.buffer)
            with suppress(OSError):
                os.chdir(directory)
            try:
                reply = pickle.dumps((function(*arguments), None))
            except Exception as failure:
                reply = pickle.dumps((None, failure))
            replies.write(reply)
            replies.flush()
