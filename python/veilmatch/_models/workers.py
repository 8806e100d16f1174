"""Running a model over many files, on all cores. Some libraries hold the GIL, so in processes."""

import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from .._common.children import Child, Crash, Pool
from .._text import printable
from ..errors import ModelError, SampleError
from .model import Model, Options
from .running import Job, Outcome, prepare, run

_LEAST_SHARE = 4
# Results wait for their turn in memory, so a worker may get only this many files ahead.
_LEAD = 32

_pool = Pool()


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


class _Crew:
    """The workers of one call: one for each of its threads."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._lock = threading.Lock()
        self._busy: set[Child] = set()
        self._dismissed = False

    def run(self, path: str) -> Outcome:
        with _pool.borrowed() as worker:
            with self._lock:
                if self._dismissed:
                    raise ModelError("the extraction was stopped")
                self._busy.add(worker)
            try:
                return _ask(worker, self._job, path)
            finally:
                with self._lock:
                    self._busy.remove(worker)
                    if self._dismissed:
                        worker.end()

    def dismiss(self) -> None:
        with self._lock:
            self._dismissed = True
            for worker in self._busy:
                worker.process.kill()


def _ask(worker: Child, job: Job, path: str) -> Outcome:
    # Loading is a call of its own, or a crash in it would be blamed on every file.
    try:
        worker.call(prepare, job)
    except Crash as crash:
        raise ModelError(f"the model {job.name} {crash} while it was loading") from None
    try:
        return worker.call(run, job, path)
    except Crash as crash:
        return SampleError(f"{printable(path)}: the model {job.name} {crash} on it")
