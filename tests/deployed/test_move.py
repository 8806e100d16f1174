"""Moving a stopped server between SQLite and PostgreSQL."""

import itertools
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import veilmatch
from support import SEGMENT_BYTES, create, enroll, files, found, refused, shim
from support.deployment import set_keys
from support.outages import Gate, refusal
from support.serving import PEOPLE, assert_serves, deploy, deploy_copy, impatient
from support.stores import InPostgres, InSqlite
from veilmatch import admin

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD and /proc")

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'veilmatch'"


@pytest.fixture
def deployment(postgres, tmp_path):
    """On SQLite, but server A's config names an empty database."""
    deployment = deploy(tmp_path, lease_seconds=1)
    deployment.configure("server-a", database=postgres.new_database())
    return deployment


def forget_database(config):
    lines = config.read_text().splitlines(keepends=True)
    config.write_text("".join(line for line in lines if not line.startswith("database")))


def test_there_and_back(cli, postgres, deployment):
    config, url = deployment.config("server-a"), deployment.database("server-a")
    assert "veilmatch move CONFIG --to postgresql" in refusal(config)
    for _ in range(2):
        done = cli("move", config, "--to", "postgresql")
        assert done.stdout == "The server has version 1 of the gallery in PostgreSQL.\n"
    assert sorted(files(deployment.data("server-a"))) == ["in-postgresql", "manifest"]
    with deployment, deployment.open() as gallery:
        enroll(gallery, ["dave"])
        gallery.remove(["bob", "dave"])
        assert refused(cli("move", config, "--to", "sqlite"), "running")

    forget_database(config)
    assert "is in PostgreSQL; set `database`" in refusal(config)
    assert refused(cli("move", config, "--to", "sqlite"), "set `database`")
    set_keys(config, database=url)
    done = cli("move", config, "--to", "sqlite")
    assert "version 3 of the gallery in its folder" in done.stdout
    assert "take the database keys out" in done.stderr
    assert postgres.sql(url, TABLES) == []
    forget_database(config)
    with deployment, deployment.open() as gallery:
        enroll(gallery, ["erin"])
        assert found(gallery, [*PEOPLE, "dave", "erin"]) == ["alice", "carol", "erin"]
        gallery.check()
    assert refused(cli("move", deployment.config("dealer"), "--to", "sqlite"), "dealer")


def test_gaps_of_whole_segments_are_moved(postgres, tmp_path):
    dim = 16384
    with create(tmp_path / "gallery", dim) as original:
        capacity = SEGMENT_BYTES // original.spec.record_bytes
        filler = np.ones((capacity, dim), np.float32)
        original.enroll(["filler"] * capacity, filler, trusted=True)
        enroll(original, ["alice"])
        original.enroll(["filler"] * capacity, filler, trusted=True, append=True)
        original.remove("filler")
    deployment = deploy_copy(tmp_path / "gallery", tmp_path / "out")
    before = files(deployment.data("server-a") / "shares")
    assert list(before) == ["00000001.seg", "00000002.seg"]
    postgres.take(deployment, "server-a")
    admin.move(deployment.config("server-a"), "sqlite")
    assert files(deployment.data("server-a") / "shares") == before


def test_a_change_that_only_the_other_server_has_committed_is_moved(postgres, deployment):
    postgres.take(deployment, "server-b")
    config, url = deployment.config("server-b"), deployment.database("server-b")
    forget_database(deployment.config("server-a"))
    postgres.sql(url, "ALTER TABLE changes ADD CHECK (false) NOT VALID")
    with (
        deployment,
        impatient(deployment) as gallery,
        pytest.raises(veilmatch.Error, match="whole"),
    ):
        enroll(gallery, ["alice/2"], replace=True)
    assert [admin.move(config, to) for to in ("sqlite", "postgresql")] == [1, 1]
    with deployment, deployment.open() as gallery:
        assert found(gallery, ["alice", "alice/2"]) == ["alice/2"]


def test_a_damaged_store_is_not_moved(postgres, deployment):
    config, data = deployment.config("server-a"), deployment.data("server-a")
    [segment] = data.rglob("*.seg")
    intact = segment.read_bytes()
    InSqlite().damage(deployment, "server-a", 1)
    before = files(data)
    with pytest.raises(veilmatch.CorruptionError, match="record 1"):
        admin.move(config, "postgresql")
    assert files(data) == before

    segment.write_bytes(intact)
    admin.move(config, "postgresql")
    before = files(data)
    InPostgres(postgres).damage(deployment, "server-a", 2)
    with pytest.raises(veilmatch.CorruptionError, match="record 2"):
        admin.move(config, "sqlite")
    assert files(data) == before
    assert len(InPostgres(postgres).records(deployment, "server-a")) == len(PEOPLE)


def test_a_copy_that_differs_is_not_used(postgres, deployment):
    postgres.sql(
        deployment.database("server-a"),
        "CREATE FUNCTION public.garble() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN NEW.id = upper(NEW.id); RETURN NEW; END'",
        """CREATE FUNCTION public.arm() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN
           CREATE OR REPLACE TRIGGER garble BEFORE INSERT ON veilmatch.templates
           FOR EACH ROW EXECUTE FUNCTION public.garble(); END'""",
        "CREATE EVENT TRIGGER arm ON ddl_command_end WHEN TAG IN ('ALTER TABLE')"
        " EXECUTE FUNCTION public.arm()",
    )
    before = files(deployment.data("server-a"))
    with pytest.raises(veilmatch.StorageError, match="differs from the original"):
        admin.move(deployment.config("server-a"), "postgresql")
    assert files(deployment.data("server-a")) == before
    assert postgres.sql(deployment.database("server-a"), TABLES) == []


def test_an_old_backup_takes_up_the_database_only_when_told_to(deployment, tmp_path):
    config = deployment.config("server-a")
    with pytest.raises(veilmatch.ConfigError, match="holds no gallery"):
        admin.move(config, "postgresql", keep_database=True)
    admin.move(config, "postgresql")
    admin.backup(config, tmp_path / "backup")
    with deployment, deployment.open() as gallery:
        enroll(gallery, ["dave"])
    lost = config.parent.rename(tmp_path / "lost")
    shutil.copytree(tmp_path / "backup", config.parent)
    with pytest.raises(veilmatch.UsageError, match="holds no shares"):
        admin.restore(config, lost)
    with pytest.raises(veilmatch.OutOfSyncError, match=r"version 2.*version 1.*--keep-database"):
        admin.move(config, "postgresql")
    assert admin.move(config, "postgresql", keep_database=True) == 2
    with deployment, deployment.open() as gallery:
        assert found(gallery, [*PEOPLE, "dave"]) == [*PEOPLE, "dave"]


def test_an_older_or_damaged_database_never_takes_the_folders_place(postgres, deployment, tmp_path):
    config = deployment.config("server-a")
    url, local = deployment.database("server-a"), tmp_path / "local"
    shutil.copytree(config.parent, local)
    admin.move(config, "postgresql")
    shutil.rmtree(config.parent)
    shutil.copytree(local, config.parent)
    postgres.sql(
        url, "UPDATE veilmatch.shares SET record = set_bit(record, 0, 1 - get_bit(record, 0))"
    )
    with pytest.raises(veilmatch.CorruptionError, match="checksum"):
        admin.move(config, "postgresql", keep_database=True)

    forget_database(config)
    with deployment, deployment.open() as gallery:
        enroll(gallery, ["dave"])
    set_keys(config, database=url)
    for keep in (False, True):
        with pytest.raises(veilmatch.OutOfSyncError, match=r"older .*; give an empty database$"):
            admin.move(config, "postgresql", keep_database=keep)
    forget_database(config)
    with deployment, deployment.open() as gallery:
        assert found(gallery, [*PEOPLE, "dave"]) == [*PEOPLE, "dave"]


def test_a_server_can_join_again_once_its_url_is_mended(postgres, deployment):
    config, url = deployment.config("server-a"), deployment.database("server-a")
    shutil.rmtree(deployment.data("server-a"))
    set_keys(config, database=url + "x")
    with pytest.raises(veilmatch.ConfigError, match="does not exist"):
        admin.party_join(config, deployment.public)
    set_keys(config, database=url)
    admin.party_join(config, deployment.public)
    assert "shares" in postgres.sql(url, TABLES)


def finish(deployment, step, to, records):
    """After a move that was cut short, goes on or turns back, and ends where the move began."""
    config = deployment.config("server-a")
    back = {"sqlite": "postgresql", "postgresql": "sqlite"}[to]
    for store in [to, back] if step % 2 else [back]:
        assert admin.move(config, store) == 1
        if store == "sqlite":
            assert InSqlite().records(deployment, "server-a") == records
        else:
            assert sorted(files(deployment.data("server-a"))) == ["in-postgresql", "manifest"]


@pytest.mark.parametrize("to", ["postgresql", "sqlite"])
def test_a_move_may_be_killed_at_any_write(deployment, tmp_path, to):
    config, records = deployment.config("server-a"), InSqlite().records(deployment, "server-a")
    if to == "sqlite":
        admin.move(config, "postgresql")
    env = shim.build(tmp_path)
    plan = shim.Plan.of(env)
    # One process forks each move, as starting Python would take most of the time.
    script = """
import os, sys, veilmatch.admin
for _ in sys.stdin:
    if not (child := os.fork()):
        veilmatch.admin.move(*sys.argv[1:])
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
    env |= {"PYTHONPATH": ":".join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", script, config, to], env=env, **pipes) as mover:
        for step in itertools.count(1):
            plan.arm(f"{config.parent}/", step, "torn write")
            print(file=mover.stdin)
            status = int(mover.stdout.readline())
            if not plan.disarm():
                break
            assert status == -signal.SIGKILL
            finish(deployment, step, to, records)
    assert (status, step > 10) == (0, True)
    admin.move(config, "postgresql")
    with deployment:
        assert_serves(deployment)


@pytest.mark.parametrize("to", ["postgresql", "sqlite"])
def test_a_move_may_lose_its_connection_at_any_point(deployment, to):
    config, records = deployment.config("server-a"), InSqlite().records(deployment, "server-a")
    if to == "sqlite":
        admin.move(config, "postgresql")
    with Gate(deployment, "server-a") as gate:
        for step in gate.cuts():
            with suppress(veilmatch.UnavailableError):
                admin.move(config, to)
            gate.spare()
            finish(deployment, step, to, records)
        admin.move(config, "postgresql")
        with deployment:
            assert_serves(deployment)


def test_a_server_does_not_start_in_the_middle_of_a_move(postgres, deployment):
    config, url = deployment.config("server-a"), deployment.database("server-a")
    admin.move(config, "postgresql")
    postgres.sql(url, "CREATE VIEW public.in_the_way AS SELECT FROM shares")
    with pytest.raises(veilmatch.StorageError, match="depend"):
        admin.move(config, "sqlite")
    forget_database(config)
    assert "run `veilmatch move` again" in refusal(config)
    set_keys(config, database=url)
    postgres.sql(url, "DROP VIEW public.in_the_way")
    admin.move(config, "sqlite")
    forget_database(config)
    with deployment:
        assert_serves(deployment)
