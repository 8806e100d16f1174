"""A gallery on PostgreSQL: reaching the database, refusing the wrong one, and losing it."""

import random
import re
import shutil
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import veilmatch
from support import PATIENCE, ROOT, SERVERS, enroll, files, found, holders, refused, sample, samples
from support.deployment import eventually, set_keys
from support.load import Writer, assert_nothing_is_lost, read, repeating
from support.outages import Gate, refusal
from support.postgres import PASSWORD, USER, certify
from support.serving import PEOPLE, assert_serves, deploy, impatient
from support.stores import InPostgres
from veilmatch import admin
from veilmatch._bench.trial import free_addresses

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

WRITERS = "FROM pg_stat_activity WHERE application_name LIKE 'veilmatch writer%'"


@pytest.fixture
def deployment(postgres, tmp_path):
    deployment = deploy(tmp_path, lease_seconds=1, max_failures=10**6)
    postgres.take(deployment)
    yield deployment
    for server in SERVERS:
        if deployment.log(server).exists():
            assert PASSWORD not in deployment.log(server).read_text()


def hurry(deployment, server):
    """Has a server wait one second for its database."""
    deployment.configure(server, database=deployment.database(server) + "?timeout=1")


# Reaching it


def test_a_wrong_url_is_one_clear_error(cli, postgres, deployment):
    url, config = deployment.database("server-a"), deployment.config("server-a")
    [nowhere] = free_addresses(1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        silent = f"127.0.0.1:{mute.getsockname()[1]}"
        for wrong, cause in [
            (url.replace(postgres.address, nowhere), "Connection refused"),
            (url.replace(postgres.address, silent) + "?timeout=1", "did not answer within 1 s"),
            (url.replace(PASSWORD, PASSWORD + "2"), "password authentication failed"),
            (url.replace(f":{PASSWORD}", ""), "password missing"),
            (url + "x", "does not exist"),
            (postgres.new_database(), "holds no gallery"),
            (postgres.new_database("ENCODING LATIN1 TEMPLATE template0"), "UTF8"),
            (deployment.database("server-b"), "belongs to server B"),
            (url.replace("postgresql", "mysql"), "postgresql://USER@HOST:PORT/NAME"),
            (url.replace(PASSWORD, f"a@{PASSWORD}"), "percent-encoded"),
            (url + "?sslmode=require", "database_ca_file"),
        ]:
            set_keys(config, database=wrong)
            assert cause in refusal(config)
    done = cli("serve", config, timeout=PATIENCE)
    assert refused(done, "database_ca_file")
    assert PASSWORD not in done.stderr


def test_a_misplaced_password_is_not_repeated(cli, deployment):
    url, config = deployment.database("server-a"), deployment.config("server-a")
    original, bare = config.read_text(), url.replace(f":{PASSWORD}", "")
    for settings, cause in [
        ({"database": bare, "database_password_file": PASSWORD}, "database_password_file"),
        ({"database_password": PASSWORD}, "unknown field"),
        ({"database": f"{bare}&password={PASSWORD}"}, "parameters come after ?"),
        ({"database": [url]}, "line 1"),
        ({"database_password_file": "seal.key"}, "not both"),
    ]:
        config.write_text(original)
        set_keys(config, **settings)
        assert cause in refusal(config)
    config.write_text(original.replace(f'{url}"', url))
    assert "line 1" in refusal(config)
    done = cli("move", config, "--to", url)
    assert refused(done, "the URL goes in its config")
    assert PASSWORD not in done.stderr
    deployment.configure("dealer", database=url)
    assert "the dealer has no store" in refusal(deployment.config("dealer"))


def test_tls_is_verified_and_never_given_up(postgres, deployment, tmp_path):
    url, config = deployment.database("server-a"), deployment.config("server-a")
    certify(tmp_path)
    for wrong, ca, cause in [
        (url, tmp_path / "ca.pem", "invalid peer certificate"),
        (url.replace("127.0.0.1", "localhost"), postgres.ca, "not valid for name"),
        (url, config, "holds no certificate"),
        (url + "?sslmode=disable", postgres.ca, "contradicts"),
    ]:
        set_keys(config, database=wrong, database_ca_file=str(ca))
        assert cause in refusal(config)
    set_keys(config, database=url)
    postgres.restart(ssl="off")
    assert "server does not support TLS" in refusal(config)


def test_the_guide_s_setup_serves(postgres, tmp_path):
    page = (ROOT / "docs/guide/postgresql.md").read_text(encoding="utf-8")
    setup, settings = (
        re.search(rf"```{it}\n(.*?)```", page, re.DOTALL)[1] for it in ("sql", "toml")
    )
    postgres.sql(None, *setup.splitlines(), "ALTER USER veilmatch_a PASSWORD 'p@ss/ word?'")
    deployment = deploy(tmp_path)
    config = deployment.config("server-a")
    config.write_text(
        settings.replace("db.example.org:5432", postgres.address) + config.read_text()
    )
    config.with_name("database.password").write_text("p@ss/ word?\n")
    shutil.copy(postgres.ca, config.with_name("database-ca.pem"))
    admin.move(config, "postgresql")
    # The other server goes by the Unix socket, into a schema that was made for it.
    url = postgres.new_database()
    name = url.rpartition("/")[2]
    postgres.sql(url, f"ALTER DATABASE {name} OWNER TO postgres")
    postgres.sql(url, f"CREATE SCHEMA veilmatch AUTHORIZATION {USER}")
    by_socket = f"postgresql://{USER}@/{name}?host={postgres.folder}&port={postgres.port}"
    deployment.configure("server-b", database=by_socket)
    admin.move(deployment.config("server-b"), "postgresql")
    with deployment:
        assert_serves(deployment)
        sql = "SELECT DISTINCT version FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
        assert postgres.sql(None, f"{sql} WHERE usename = 'veilmatch_a'") == ["TLSv1.3"]


# Refusing it


def test_an_unknown_schema_is_refused_and_left_alone(postgres, deployment, tmp_path):
    url, config = deployment.database("server-a"), deployment.config("server-a")
    admin.backup(config, tmp_path / "backup")
    assert postgres.sql(url, "SELECT version FROM migrations") == ["1"]
    for change, cause in [
        ("INSERT INTO migrations VALUES (2)", "schema version 2.*upgrade"),
        ("DELETE FROM migrations", "unknown to this program"),
        ("DROP TABLE migrations", "unknown to this program"),
    ]:
        postgres.sql(url, change)
        assert re.search(cause, refusal(config))
        with pytest.raises(veilmatch.FormatError, match=cause):
            admin.restore(config, tmp_path / "backup")
        with pytest.raises(veilmatch.FormatError, match=cause):
            admin.move(config, "sqlite")
    assert postgres.sql(url, "SELECT count(*) FROM shares") == ["3"]


def test_another_gallery_s_database_is_refused_and_left_alone(deployment, tmp_path):
    other = deploy(tmp_path / "other")
    config = other.config("server-a")
    admin.backup(config, tmp_path / "backup")
    set_keys(config, database=deployment.database("server-a"))
    before = files(other.data("server-a"))
    for use in (
        lambda: admin.move(config, "postgresql"),
        lambda: admin.move(config, "postgresql", keep_database=True),
        lambda: admin.restore(config, tmp_path / "backup"),
    ):
        with pytest.raises(veilmatch.OutOfSyncError, match="another gallery"):
            use()
    assert files(other.data("server-a")) == before
    with deployment:
        assert_serves(deployment)


def test_commits_are_durable_whatever_the_defaults(postgres, deployment):
    postgres.restart(fsync="off")
    assert "turn fsync on" in refusal(deployment.config("server-a"))
    # Left to itself, it would now write its log only every ten seconds.
    postgres.restart(synchronous_commit="off", wal_writer_delay="10s")
    with deployment, deployment.open() as gallery:
        enroll(gallery, ["dave"])
        postgres.kill()
        postgres.start()
        assert found(gallery, ["dave"]) == ["dave"]


def test_commits_stay_durable_when_the_defaults_change_under_a_server(postgres, deployment):
    postgres.restart(wal_writer_delay="10s")
    with deployment, deployment.open() as gallery:
        try:
            postgres.sql(
                None, "ALTER SYSTEM SET synchronous_commit = off", "SELECT pg_reload_conf()"
            )
            assert eventually(lambda: postgres.sql(None, "SHOW synchronous_commit") == ["off"])
            enroll(gallery, ["dave"])
            postgres.kill()
            postgres.start()
        finally:
            postgres.sql(None, "ALTER SYSTEM RESET synchronous_commit")
        assert found(gallery, ["dave"]) == ["dave"]


def test_a_database_has_one_writer(postgres, deployment, tmp_path):
    hurry(deployment, "server-b")
    twin = shutil.copytree(deployment.folder / "server-b", tmp_path / "twin") / "config.toml"
    with deployment, impatient(deployment) as gallery:
        for _ in range(2):
            assert "another server process is writing" in refusal(twin)
            with pytest.raises(veilmatch.BusyError, match="another server process"):
                admin.move(twin, "sqlite")
            postgres.restart()
            assert eventually(lambda: postgres.sql(None, f"SELECT count(*) {WRITERS}") == ["2"])
        assert found(gallery, PEOPLE) == PEOPLE


def test_a_server_that_was_replaced_meanwhile_stays_out(deployment, tmp_path):
    twin = shutil.copytree(deployment.folder / "server-b", tmp_path / "twin") / "config.toml"
    with Gate(deployment, "server-b") as gate, deployment, impatient(deployment) as gallery:
        gate.shut = True
        # The twin gets the database, and only then finds its port taken.
        assert "cannot listen" in refusal(twin)
        gate.shut = False
        with pytest.raises(veilmatch.OutOfSyncError, match="another process"):
            enroll(gallery, ["dave"])
        deployment.revive("server-b")
        assert found(gallery, [*PEOPLE, "dave"]) == PEOPLE


def test_damaged_tables_are_an_error(postgres, deployment, tmp_path):
    with deployment, deployment.open() as gallery:
        admin.backup(deployment.config("server-a"), tmp_path / "backup")
        for damage in [
            "DELETE FROM shares WHERE slot = 2",
            "UPDATE shares SET record = 'short' WHERE slot = 2",
            "DELETE FROM templates WHERE slot = 2",
            "UPDATE runs SET len = -1",
            "UPDATE notes SET value = 'x' WHERE name = 'state'",
            "DROP TABLE shares",
        ]:
            assert found(gallery, PEOPLE) == PEOPLE
            postgres.sql(deployment.database("server-a"), damage)
            for use in (gallery.check, lambda: gallery.verify("carol", sample("carol"))):
                with pytest.raises(veilmatch.CorruptionError):
                    use()
            deployment.kill("server-a")
            admin.restore(deployment.config("server-a"), tmp_path / "backup")
            deployment.start("server-a")
        gallery.check()


# Losing it


def test_it_restarts_during_searches_and_enrolments(postgres, deployment):
    chance, answered = random.Random(0), []
    with deployment, deployment.open() as patient, impatient(deployment) as hasty:
        writers = [Writer(patient, "patient"), Writer(hasty, "hasty")]
        readers = [lambda: read(patient), lambda: answered.append(read(hasty))]
        with repeating(*readers, *(writer.step for writer in writers)):
            for stop in [postgres.stop, postgres.kill] * 3:
                done = sum(writer.acknowledged for writer in writers)
                assert eventually(lambda done=done: sum(it.acknowledged for it in writers) > done)
                time.sleep(chance.uniform(0, 0.2))
                stop()
                seen = len(answered)
                assert eventually(lambda seen=seen: False in answered[seen:])
                postgres.start()
        assert any(answered)
        assert_nothing_is_lost(InPostgres(postgres), deployment, writers)


def test_a_long_enrolment_outlasts_a_restart(postgres, deployment):
    deployment.configure(*SERVERS, lease_seconds=PATIENCE)
    with deployment, deployment.open() as gallery:
        enrollment = gallery._handle.begin("refuse")
        for name in ("dave", "erin"):
            enrollment.add([name], samples([name]))
            postgres.kill()
            postgres.start()
        enrollment.commit()
        assert found(gallery, ["dave", "erin"]) == ["dave", "erin"]


def test_an_enrolment_whose_records_were_lost_is_not_made(postgres, deployment):
    deployment.configure(*SERVERS, lease_seconds=PATIENCE)
    with deployment, deployment.open() as gallery:
        enrollment = gallery._handle.begin("refuse")
        enrollment.add(["dave"], samples(["dave"]))
        postgres.sql(deployment.database("server-a"), "DELETE FROM shares WHERE slot = 3")
        with pytest.raises(veilmatch.UnsettledError, match="lost part of this enrolment"):
            enrollment.commit()
        assert found(gallery, [*PEOPLE, "dave"]) == PEOPLE


@pytest.mark.parametrize("server", SERVERS)
def test_a_change_is_whole_or_absent_wherever_the_connection_is_cut(postgres, deployment, server):
    deployment.configure("server-a", stock=0)
    with Gate(deployment, server) as gate, deployment, deployment.open() as gallery:
        present = "alice"
        for step in gate.cuts():
            name = f"alice/{step}"
            try:
                made = bool(enroll(gallery, [name], replace=True))
            except veilmatch.UnavailableError:
                made = False
            gate.spare()
            assert found(gallery, [present, name]) == [name if made else present]
            present = name if made else present
        gallery.check()
        assert eventually(lambda: len(InPostgres(postgres).records(deployment, server)) == 3)


def test_a_commit_that_was_given_up_cannot_land_later(postgres, deployment):
    url = deployment.database("server-a")
    hurry(deployment, "server-a")
    postgres.sql(
        url,
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_sleep(5); RETURN NULL; END'",
        "CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON changes INITIALLY DEFERRED"
        " FOR EACH ROW EXECUTE FUNCTION stall()",
    )
    with deployment, deployment.open() as gallery:
        with pytest.raises(veilmatch.UnavailableError):
            enroll(gallery, ["dave"])
        # This waits for any commit that is still under way.
        postgres.sql(url, "DROP TRIGGER stall ON changes")
        assert postgres.sql(url, "SELECT count(*) FROM changes") == ["1"]
        enroll(gallery, ["erin"])
        assert found(gallery, ["dave", "erin"]) == ["erin"]


def test_a_frozen_database_is_an_error_for_all_who_wait(postgres, deployment):
    for server in SERVERS:
        hurry(deployment, server)
    together = threading.Barrier(8)

    def wait_for_error(_):
        together.wait()
        with pytest.raises(veilmatch.UnavailableError, match="did not answer within 1 s"):
            found(gallery, PEOPLE)

    with deployment, impatient(deployment) as gallery:
        with postgres.frozen(), ThreadPoolExecutor(together.parties) as pool:
            list(pool.map(wait_for_error, range(together.parties)))
            for server in SERVERS:
                assert eventually(
                    lambda s=server: deployment.request(s, "GET", "/readyz").status == 503
                )
        deployment.wait()
        assert_serves(deployment)


# What stays in it


def test_searches_read_the_database_once_and_verifications_every_time(postgres, deployment):
    with deployment, deployment.open() as gallery:
        assert found(gallery, PEOPLE) == PEOPLE
        postgres.sql(deployment.database("server-a"), "DELETE FROM shares WHERE slot = 0")
        enroll(gallery, ["dave"])
        gallery.remove("bob")
        assert found(gallery, [*PEOPLE, "dave"]) == ["alice", "carol", "dave"]
        with pytest.raises(veilmatch.CorruptionError, match="record 0 is missing"):
            gallery.verify("alice", sample("alice"))


def table_files(postgres, url):
    """The folder of a database's tables, once all changes are written there."""
    [oid] = postgres.sql(url, "SELECT oid FROM pg_database WHERE datname = current_database()")
    postgres.sql(url, "CHECKPOINT")
    return postgres.data / "base" / oid


def is_scrubbed(postgres, url):
    return not postgres.sql(url, "SELECT name FROM notes WHERE name = 'unscrubbed'")


def test_a_removed_id_leaves_the_tables_files_once_no_backup_can_see_it(postgres, deployment):
    url, names = deployment.database("server-b"), [f"person-{number:04}." for number in range(2000)]
    with deployment, deployment.open() as gallery:
        enroll(gallery, names)
        gallery.remove(names[0])
        eventually(lambda: is_scrubbed(postgres, url))
        assert not holders(table_files(postgres, url), [names[0].encode()])

        with postgres.snapshot(url):
            gallery.remove(names[1])
            gallery.remove(names[2])
            assert not is_scrubbed(postgres, url)
            assert holders(table_files(postgres, url), [names[1].encode()])
        eventually(lambda: is_scrubbed(postgres, url))
        assert not holders(table_files(postgres, url), [name.encode() for name in names[:3]])
        assert found(gallery, names[:5]) == names[3:5]
        gallery.check()


def test_a_removed_record_leaves_the_tables_files_at_a_full_vacuum(postgres, deployment):
    url = deployment.database("server-b")
    postgres.restart(log_statement="all")
    with deployment, deployment.open() as gallery:
        enroll(gallery, ["someone-forgotten"])
        record = InPostgres(postgres).records(deployment, "server-b")[-1]
        postgres.sql(url, "ANALYZE")
        gallery.remove("someone-forgotten")
    tables, traces = table_files(postgres, url), [record[:32], b"someone-forgotten"]
    assert holders(tables, traces)
    postgres.sql(url, "VACUUM FULL veilmatch.shares, veilmatch.templates", "CHECKPOINT")
    assert not holders(tables, traces)
    assert record[:32].hex() not in postgres.log.read_text()


def test_postgresql_s_own_backup_serves(postgres, deployment, tmp_path):
    url = postgres.new_database()
    postgres.client("pg_dump", deployment.database("server-a"), "-Fc", "-f", tmp_path / "dump")
    postgres.client("pg_restore", url, tmp_path / "dump")
    deployment.configure("server-a", database=url)
    with deployment:
        assert_serves(deployment)
