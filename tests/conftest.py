import os
import subprocess
import sys

import numpy as np
import pytest

from support import ROOT
from support.postgres import find_programs, running_postgres
from support.stores import InPostgres, InSqlite

DATA = ROOT / os.environ.get("VEILMATCH_DATA", "../shared/data")
#: A test is slow if it is in such a file, takes one of these fixtures, or is marked so itself.
SLOW_FILES = ["cli/*", "deployed/*", "docs/*", "*_manual.py", "*_network.py", "*_service.py"]
SLOW_FILES += [f"test_{it}.py" for it in ("concurrency", "frozen", "fuzz", "gate")]
SLOW_FILES += ["test_spellings.py", "test_telemetry.py"]
SLOW_FIXTURES = {"cli", "data", "deployment", "postgres"}


def pytest_itemcollected(item):
    if any(map(item.path.match, SLOW_FILES)) or SLOW_FIXTURES.intersection(item.fixturenames):
        item.add_marker("slow")


@pytest.fixture(scope="session")
def data():
    """The folder of real biometric data, which is not part of the repository."""
    if not DATA.is_dir():
        pytest.skip(f"no test data at {DATA}; set VEILMATCH_DATA to its folder")
    return DATA.resolve()


@pytest.fixture(scope="module")
def lfw(data):
    with np.load(data / "face_lfw" / "lfw_dlib.npz") as archive:
        return dict(archive)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps the copies of the tests' models out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_postgres():
    if not find_programs():
        absent = "PostgreSQL is not installed: no initdb on the PATH or in /usr/lib/postgresql"
        (pytest.fail if os.environ.get("VEILMATCH_NEED_POSTGRESQL") else pytest.skip)(absent)
    with running_postgres() as postgres:
        yield postgres


@pytest.fixture
def postgres(shared_postgres):
    """A running PostgreSQL, which the test may stop or set otherwise. Its databases go after it."""
    first = shared_postgres.process
    yield shared_postgres
    if shared_postgres.process is not first:
        shared_postgres.restart()
    shared_postgres.drop_databases()


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request):
    """Each kind of store in turn."""
    if request.param == "sqlite":
        return InSqlite()
    return InPostgres(request.getfixturevalue("postgres"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI, a test that has its data may not skip: that would hide lost coverage."""
    report = yield
    needs_data = "data" in getattr(item, "fixturenames", ())
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and needs_data and os.environ.get("CI") == "true" and DATA.is_dir():
        report.outcome = "failed"
        report.longrepr = f"skipped although {DATA} is present: {call.excinfo.value}"
    return report


@pytest.fixture(scope="session")
def cli():
    """Runs the command line in a new process. `env` adds to this process's environment."""

    def run(*args, env=None, **options):
        return subprocess.run(
            [sys.executable, "-m", "veilmatch", *map(str, args)],
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            check=False,
            **options,
        )

    return run
