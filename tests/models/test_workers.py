"""Extraction in worker processes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support import PATIENCE, ROOT, in_children, standin
from support.standin import photo
from veilmatch import ModelError, SampleError
from veilmatch._models import workers
from veilmatch._models.model import Options


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def photos(*orders, folder="."):
    return [photo(f"{folder}/{at}.pgm", order) for at, order in enumerate(orders)]


def extract(paths, cores=2, **options):
    return workers.extract(standin.MODEL, Options(**options), paths, False, cores)


def numbers(paths, **options):
    return [int(rows.argmax()) for rows in extract(paths, **options)]


def processes(count, cores):
    """The process and the loaded model that served each of so many files."""
    return {tuple(rows[0]) for rows in extract(photos(*["whoami"] * count), cores)}


def test_results_keep_the_order_of_the_files():
    orders = [at * 5 % 8 for at in range(300)]
    assert numbers(photos(*orders), cores=3) == orders


def test_one_file_is_read_here_by_a_model_that_is_loaded_once():
    [(process, _)] = first = processes(1, cores=4)
    assert process == os.getpid()
    assert processes(1, cores=4) == first


def test_workers_number_at_most_the_cores_and_are_kept_with_their_model():
    first = processes(40, cores=1)
    [(process, _)] = first
    assert process != os.getpid()
    assert processes(40, cores=1) == first
    assert len(processes(40, cores=2)) <= 2


def test_a_failure_belongs_to_its_file(capfd):
    outcomes = list(extract(photos(1, "crash", 2, "raise", "crash", "print", 3, 4)))
    errors = {at: str(e) for at, e in enumerate(outcomes) if isinstance(e, SampleError)}
    assert errors == {
        1: "./1.pgm: the model standin crashed (Killed) on it",
        3: "./3.pgm: the model standin failed on it (IndexError: out of bounds)",
        4: "./4.pgm: the model standin crashed (Killed) on it",
    }
    assert [outcomes[at].argmax() for at in (0, 2, 5, 6, 7)] == [1, 2, 0, 3, 4]
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("count", "weights", "cause"),
    [(1, "missing", "are missing"), (9, "missing", "are missing"), (9, "fatal", "status 3")],
)
def test_a_model_that_cannot_load_is_one_error(count, weights, cause):
    with pytest.raises(ModelError, match=cause):
        list(extract(photos(*[1] * count), weights=weights))


def test_a_slow_file_holds_the_rest_back_and_closing_ends_it():
    paths = photos(1, "hang", *[2] * 200)
    with closing(extract(paths)) as outcomes:
        assert next(outcomes).argmax() == 1
    assert not any(map(standin.was_read, paths[100:]))
    assert numbers(photos(3, 4)) == [3, 4]


def test_workers_follow_the_working_directory(monkeypatch):
    assert numbers(photos(1, 2)) == [1, 2]
    photos(5, 6, folder="elsewhere")
    monkeypatch.chdir("elsewhere")
    assert numbers(["0.pgm", "1.pgm"]) == [5, 6]


def test_threads_and_forks_each_get_their_own_answers():
    jobs = [photos(*[at] * 20, folder=str(at)) for at in range(3)]
    expected = [[at] * 20 for at in range(3)]
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(numbers, jobs)) == expected
    before = processes(4, cores=1)
    assert in_children(lambda: numbers(jobs[1]), lambda: numbers(jobs[2])) == expected[1:]
    assert processes(4, cores=1) == before


def test_an_unguarded_script_runs_once_and_leaves_no_process():
    photos(*["whoami"] * 8, folder="in")
    # A worker must not take modules from the folder that it happens to be in.
    Path("pickle.py").write_text("raise SystemExit(9)")
    Path("scripts").mkdir()
    Path("scripts/mine.py").write_text(
        f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n"
        "import veilmatch\n"
        "from support import standin\n"
        "from veilmatch._models import catalogue\n"
        "catalogue.MODELS['standin'] = standin.MODEL\n"
        "print('started')\n"
        "veilmatch.configure(threads=1)\n"
        "print(*set(veilmatch.embed('in', model='standin').embeddings[:, 0].astype(int)))\n"
    )
    command = [sys.executable, "-W", "error", "scripts/mine.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    started, worker = done.stdout.split()
    assert started == "started"
    with pytest.raises(ProcessLookupError):
        os.kill(int(worker), 0)
