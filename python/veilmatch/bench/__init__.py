"""`veilmatch bench`: private search beside its peers, timed in one run on this machine."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .. import _core
from .._progress import progress_bar
from .._text import byte_size
from ..errors import Error, LimitError, StorageError
from ..spec import Spec
from .report import Figures, render, render_deployed

MIN_RECORDS = 100

# The libraries read these when they load, which is why each dimension gets a new process.
_ONE_THREAD = dict.fromkeys(
    ["VEILMATCH_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


def main(
    records: int, dims: list[int], folder: Path | None, as_json: bool, deployed: bool = False
) -> None:
    """Measures each dimension, with scratch files in `folder`, and prints the figures."""
    if records < MIN_RECORDS:
        raise LimitError(f"the benchmark needs at least {MIN_RECORDS} records")
    _core.kernel()  # A bad setting is reported here, not by the child process.
    try:
        with tempfile.TemporaryDirectory(prefix="veilmatch-bench-", dir=folder) as scratch:
            for dim in dims:
                _check_room(records, dim, scratch, deployed)
            for dim in dims:
                with progress_bar(f"Measuring {records:,} x {dim}", None):
                    figures, report = (_deployed if deployed else _embedded)(records, dim, scratch)
                print(json.dumps(figures) if as_json else report, flush=True)
    except BrokenPipeError:
        raise
    except OSError as cause:
        raise StorageError(f"cannot keep the benchmark's files: {cause}") from None


def _check_room(records: int, dim: int, scratch: str, deployed: bool) -> None:
    # On disk, the input and two servers' shares. In memory, the shares and two plaintext copies.
    # A deployment has two more copies of the shares, and a stock of prepared searches.
    one_copy = records * Spec(dim=dim, metric="cosine", min_similarity=0.5).record_bytes
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    copies, stock = (2 * one_copy, 4000 * records) if deployed else (0, 0)
    for what, needed, there in [
        ("disk", 7 * one_copy // 2 + copies, shutil.disk_usage(scratch).free),
        ("memory", 9 * one_copy // 2 + 500 * records + copies + stock, memory),
    ]:
        if needed > there:
            raise LimitError(
                f"{records:,} records of dimension {dim} need {byte_size(needed)} of {what}, "
                f"and there are {byte_size(there)}; ask for fewer"
            )


def _deployed(records: int, dim: int, scratch: str) -> tuple[object, str]:
    from .deployed import measure

    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        figures = measure(records, dim, Path(folder))
    return figures, render_deployed(figures)


def _embedded(records: int, dim: int, scratch: str) -> tuple[object, str]:
    command = [sys.executable, "-m", f"{__name__}.measure", str(records), str(dim), scratch]
    child = subprocess.run(command, env=os.environ | _ONE_THREAD, capture_output=True, text=True)
    if child.returncode != 0:
        cause = child.stderr.strip().splitlines()[-1:] or [f"status {child.returncode}"]
        raise Error(f"the benchmark failed: {cause[0]}")
    figures: Figures = json.loads(child.stdout.splitlines()[-1])
    return figures, render(figures)
