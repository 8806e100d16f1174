"""Running a model over many files, on all cores.

Some libraries hold the GIL, so the work needs processes. They are plain subprocesses, because
`multiprocessing` would either run the user's script again or fork beside its threads.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

from .._text import printable
from ..errors import ModelError, SampleError
from .model import Model, Options
from .running import Job, Outcome, run, serve

_LEAST_SHARE = 4
# Results wait for their turn in memory, so a worker may get only this many files ahead.
_LEAD = 32
# An idle worker holds a loaded model, which the next call is spared from loading.
_IDLE_SECONDS = 60
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def extract(
    model: Model, options: Options, paths: Sequence[str], enrolling: bool, cores: int
) -> Generator[Outcome, None, None]:
    """The templates or the error of each file, in order. A model that cannot load raises."""
    job = Job.of(model, options, enrolling)
    if len(paths) == 1:
        yield run(job, paths[0])
        return

    # Loading a model costs more than a file does, so a worker should get several.
    size = max(1, min(cores, len(paths) // _LEAST_SHARE))
    crew, waiting = _Crew(job), iter(paths)
    with ThreadPoolExecutor(size, "veilmatch-extract") as threads:
        try:
            futures = deque(threads.submit(crew.run, p) for p in islice(waiting, size * _LEAD))
            while futures:
                futures.extend(threads.submit(crew.run, p) for p in islice(waiting, 1))
                yield futures.popleft().result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            crew.dismiss()


class _Worker:
    """A process that answers one request at a time, and ends when its input does."""

    def __init__(self) -> None:
        search_path = [*filter(None, sys.path), str(Path(__file__).parents[2])]
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {serve.__module__} import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, **_ONE_THREAD, "PYTHONPATH": os.pathsep.join(search_path)},
                # Ctrl-C is for the parent, which then ends its workers.
                process_group=0,
            )
        except OSError as cause:
            raise ModelError(f"cannot start a process for the model: {cause}") from cause
        self._job: Job | None = None

    def ask(self, job: Job, path: str) -> Outcome:
        # Loading is a request of its own, or a crash in it would be blamed on every file.
        if self._job is not job:
            if isinstance(failure := self._exchange(job), Exception):
                raise failure
            if failure is _DEAD:
                raise ModelError(f"the model {job.name} {self._fate()} while it was loading")
            self._job = job
        outcome = self._exchange(path)
        if outcome is _DEAD:
            return SampleError(f"{printable(path)}: the model {job.name} {self._fate()} on it")
        return outcome  # type: ignore[return-value]

    def _exchange(self, request: Job | str) -> object:
        assert self.process.stdin
        assert self.process.stdout
        try:
            self.process.stdin.write(pickle.dumps(request))
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            return _DEAD

    def _fate(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        self.end()
        status = self.process.returncode
        return f"crashed ({signal.strsignal(-status) if status < 0 else f'status {status}'})"

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with suppress(OSError):
                pipe.close()


_DEAD = object()


class _Crew:
    """The workers of one call: one for each of its threads."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._lock = threading.Lock()
        self._free: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._dismissed = False

    def run(self, path: str) -> Outcome:
        with self._lock:
            if self._dismissed:
                raise ModelError("the extraction was stopped")
            worker = self._free.pop() if self._free else _idle.take()
            self._busy.add(worker)
        try:
            return worker.ask(self._job, path)
        finally:
            with self._lock:
                self._busy.remove(worker)
                if worker.alive and not self._dismissed:
                    self._free.append(worker)
                else:
                    worker.end()

    def dismiss(self) -> None:
        with self._lock:
            self._dismissed = True
            for worker in self._busy:
                worker.process.kill()
            _idle.keep(self._free)


class _Idle:
    """The workers that wait between calls."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._workers: list[_Worker] = []
        self._timer: threading.Timer | None = None

    def take(self) -> _Worker:
        with self._lock:
            while self._workers:
                if (worker := self._workers.pop()).alive:
                    return worker
                worker.end()
        return _Worker()

    def keep(self, workers: list[_Worker]) -> None:
        with self._lock:
            self._workers += workers
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(_IDLE_SECONDS, self.end)
            self._timer.daemon = True
            self._timer.start()

    def end(self) -> None:
        with self._lock:
            while self._workers:
                self._workers.pop().end()

    def survive_forks(self) -> None:
        os.register_at_fork(
            before=self._lock.acquire,
            after_in_parent=self._lock.release,
            after_in_child=self._disown,
        )

    def _disown(self) -> None:
        """In a forked child, to which the workers must not answer."""
        self._lock.release()
        self._timer = None
        # Polling finds that they are not this process's children, and so nothing is signalled.
        self.end()


_idle = _Idle()
atexit.register(_idle.end)
_idle.survive_forks()
