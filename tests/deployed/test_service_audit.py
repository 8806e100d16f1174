"""The audit logs, and that no party's file holds an id once it is removed."""

import fcntl
import json
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest

import veilmatch
from support import DIM, SERVERS, gates, logins, sample
from support.freezing import FROZEN
from support.serving import Quick, deploy, post_to_both, request_id, sealed
from veilmatch import admin, gate, login
from veilmatch._bench.trial import GateTrial, LoginTrial, free_addresses

LEAVER, DECOMPOSED = "Zo\u00eb Leaverton", "Zoe\u0308 Leaverton"


def holders(folder, text="Leaverton"):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.name for path in files if text.encode() in path.read_bytes()}


def story(config, **filters):
    return [(entry.operation, entry.outcome) for entry in admin.audit(config, **filters)]


def frozen(name, tmp_path):
    return shutil.copytree(FROZEN / "0.1.0" / name, tmp_path / "frozen")


def test_a_removed_id_is_in_no_file_and_its_entries_are_still_found(tmp_path):
    with deploy(tmp_path, max_failures=2) as deployment, deployment.open() as gallery:
        gallery.enroll([LEAVER, "stayer"], [sample(LEAVER), sample("stayer")])
        assert gallery.verify(LEAVER, sample(LEAVER))
        body = sealed(deployment, gallery, LEAVER, "stranger")
        post_to_both(deployment, f"/v1/sealed/{request_id()}", body)
        post_to_both(deployment, "/v1/unlock", {"id": DECOMPOSED})
        assert not gallery.verify(LEAVER, sample("stranger"))
        assert "catalogue.db" in holders(deployment.folder)
        gallery.remove(LEAVER)
        with pytest.raises(veilmatch.UnknownIdError):
            gallery.verify(LEAVER, sample(LEAVER))
        assert holders(deployment.folder) == set()
        assert deployment.stop() == [0, 0, 0]
    assert holders(deployment.folder) == set()

    hashes = set()
    for config in map(deployment.config, SERVERS):
        assert story(config, id=DECOMPOSED) == [
            ("enroll", "ok"),
            ("verify", "match"),
            ("verify-sealed", "no-match"),
            ("unlock", "ok"),
            ("verify", "no-match"),
            ("remove", "ok"),
            ("verify", "unknown-id"),
        ]
        assert story(config, id="stayer") == [("enroll", "ok")]
        hashes |= {each for entry in admin.audit(config, id=LEAVER) for each in entry.id_hashes}
    assert len(hashes) == len(SERVERS)


def test_a_large_enrolment_is_logged_whole_and_an_abandoned_one_names_nobody(tmp_path):
    ids, rows = list(map(str, range(2500))), np.random.default_rng(0).normal(size=(2500, DIM))
    with deploy(tmp_path) as deployment, deployment.open() as gallery:
        undone = gallery._live.begin("refuse", False)
        undone.add(["undone"], rows[:1])
        undone.abort()
        gallery.enroll(ids, rows)
    config = deployment.config("server-b")
    lines = [entry for entry in admin.audit(config) if entry.operation == "enroll"]
    assert [entry.count for entry in lines] == [1000, 1000, 500]
    assert len({each for entry in lines for each in entry.id_hashes}) == len(ids)
    assert (story(config, id="2499"), story(config, id="undone")) == ([("enroll", "ok")], [])


def test_operators_actions_are_logged_under_their_names(tmp_path, postgres):
    deployment = deploy(tmp_path)
    config, start = deployment.config("server-a"), time.time()
    with deployment, deployment.open() as gallery:
        deployment.add_client("door", ["query"], budget=5, reveal="any")
        admin.client_revoke(config, "door")
        gallery.unlock("alice")
        gallery.set_bound(min_similarity=0.95)
        gallery.refresh()
        admin.backup(config, tmp_path / "saved")
        with pytest.raises(veilmatch.BusyError):
            admin.party_rekey(config)
    admin.restore(config, tmp_path / "saved")
    deployment.configure("server-a", database=postgres.new_database())
    admin.move(config, "postgresql")
    admin.party_rekey(config)
    admin.trust(deployment.folder / "dealer/deployment.toml", config.with_name("server-a.card"))

    steps = {"summary", "begin", "stage-refresh"}
    entries = [entry for entry in admin.audit(config, since=start) if entry.operation not in steps]
    assert [(entry.client, entry.operation, entry.outcome) for entry in entries] == [
        (None, "client-add", "ok"),
        (None, "client-revoke", "ok"),
        ("owner", "unlock", "ok"),
        ("owner", "bound", "ok"),
        ("owner", "refresh", "ok"),
        (None, "backup", "ok"),
        (None, "rekey", "busy"),
        (None, "restore", "ok"),
        (None, "move", "ok"),
        (None, "rekey", "ok"),
    ]
    assert entries[0].detail.startswith('"door" --role query --reveal any --budget 5; certificate ')
    assert story(deployment.config("dealer")) == [("trust", "ok")]


def test_the_command_filters_by_id_and_time_and_reads_rotated_logs(tmp_path, cli):
    with deploy(tmp_path) as deployment, deployment.open() as gallery:
        config = deployment.config("server-a")
        assert gallery.verify("alice", sample("alice"))
        config.with_name("audit.log").rename(config.with_name("audit.log.1"))
        assert not gallery.verify("alice", sample("bob"))
        assert gallery.verify("bob", sample("bob"))
        with config.with_name("audit.log").open("a") as log:
            log.write('{"time":17')

    def lines(*flags):
        done = cli("audit", config, *flags, env={"TZ": "Asia/Tokyo"})
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    first, second = map(json.loads, lines("--id", "alice", "--json"))
    assert (first["client"], first["outcome"], second["outcome"]) == ("owner", "match", "no-match")
    since = datetime.fromtimestamp(second["time"] - 0.0005, UTC)
    [line] = lines("--id", "alice", "--since", since.isoformat())
    assert line.endswith("+09:00  verify: no-match  by 'owner'  id 'alice'")
    assert story(config, since=since)[1:] == [("verify", "match"), ("unknown", "damaged")]
    assert len(lines("--since", "1d")) == len(story(config))
    assert lines("--since", "2999-01-01") == []
    for wrong in ([config, "--since", "soon"], [config, "--id", " "], [deployment.client]):
        done = cli("audit", *wrong)
        assert (done.returncode, done.stderr[:7], done.stdout) == (2, "error: ", "")


@pytest.mark.parametrize("crashed", [False, True])
def test_the_ledger_and_the_log_of_0_1_0_lose_their_ids_and_nothing_else(tmp_path, crashed):
    deployment = Quick(frozen("deployments/dealer", tmp_path))
    config = deployment.config("server-a")
    log, ledger = config.with_name("audit.log"), config.with_name("ledger.db")
    before = deployment.audit("server-a")
    old = {"client": "owner", "id": DECOMPOSED, "operation": "unlock", "outcome": "ok", "time": 1.5}
    line = json.dumps(old, separators=(",", ":"), ensure_ascii=False)
    rotated = line[: line.index("operation")] + line + "\n"
    log.with_name("audit.log.1").write_text(rotated)
    with closing(sqlite3.connect(ledger)) as db, db:
        db.execute("INSERT INTO failures VALUES (?, 4102444800, 5)", [DECOMPOSED])
    if crashed:
        # As if between the two logs: one is hashed, and the other has a draft.
        admin.client_list(config)
        log.with_name("audit.log.1").write_text(rotated)
        log.with_name("audit.log.1.new").write_text("{" * 10_000)
        with closing(sqlite3.connect(ledger)) as db, db:
            db.execute("UPDATE id_key SET covers_log = 0")

    with deployment, deployment.open() as gallery:
        assert holders(deployment.folder) == set()
        with pytest.raises(veilmatch.LockedError):
            gallery.verify("bob", np.ones(gallery.spec.dim))
        gallery.remove("bob")
        assert holders(deployment.folder, '"bob"') == set()
        assert b"bob" not in ledger.read_bytes()
    after = deployment.audit("server-a")[: len(before)]
    hashed = [entry.pop("id_hashes", None) is not None for entry in after]
    assert hashed == [entry.pop("id", None) is not None for entry in before]
    assert after == before
    assert story(config, id="bob")[:5] == [("verify", "no-match")] * 5
    assert story(config)[:2] == [("unknown", "damaged"), *story(config, id=LEAVER)]
    assert not list(log.parent.glob("*.new"))


def test_a_ledger_is_not_migrated_under_a_running_server(tmp_path):
    config = frozen("deployments/dealer/server-a", tmp_path) / "config.toml"
    with config.with_name("running.lock").open("w") as running:
        fcntl.flock(running, fcntl.LOCK_EX)
        with pytest.raises(veilmatch.BusyError, match=r"stop it first, .* upgraded"):
            admin.client_list(config)
        admin.backup(config, tmp_path / "saved")
    with closing(sqlite3.connect(tmp_path / "saved/ledger.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)


def test_a_revoked_login_is_in_no_file_and_its_entries_are_still_found(tmp_path, cli):
    server = logins.create(tmp_path, max_failures=1)
    with LoginTrial(tmp_path) as trial:
        remote = login.Remote(trial.client)
        key = login.Key.enroll(remote, LEAVER, logins.ALICE, invitation=server.invite(DECOMPOSED))
        assert not key.login(remote, logins.BOB)
        with pytest.raises(veilmatch.LockedError):
            key.login(remote, logins.ALICE)
        assert holders(tmp_path) == {"login.db"}
        server.revoke(DECOMPOSED)
        assert holders(tmp_path) == set()
        assert login.Key.enroll(server, LEAVER, logins.ALICE).login(remote, logins.ALICE)
    enrolment = [("invite", "ok"), ("enroll", "ok"), ("challenge", "ok")]
    assert story(tmp_path / "login", id=LEAVER) == [
        *enrolment,
        ("login", "no-match"),
        ("challenge", "locked"),
        ("revoke", "ok"),
        *enrolment,
        ("login", "match"),
    ]
    assert cli("audit", trial.config("login"), "--id", LEAVER).stdout.count("\n") == 10


def test_a_login_store_of_0_1_0_forgets_whom_it_revokes(tmp_path):
    folder = frozen("logins/cosine/login", tmp_path)
    server = login.Server.open(folder)
    assert [person.locked for person in server.people()] == [False, True]
    for id in ("alice", "carol"):
        server.revoke(id)
        assert holders(folder, id) == set()
    assert server.ids() == ["bob"]


def test_a_gate_s_provider_forgets_whom_it_revokes(tmp_path):
    [address], folder = free_addresses(1), tmp_path / "parties/provider"
    provider = gates.create(folder, address=address)
    provider.invite(LEAVER, tmp_path / "invitation")
    with GateTrial(folder.parent) as trial:
        trial.launch("provider", "serve", folder, address=address)
        gate.Device.accept(tmp_path / "invitation", gates.ALICE)
        assert holders(folder.parent) == {"register.db"}
        provider.revoke(LEAVER)
        assert holders(folder.parent) == set()
    assert story(folder, id=DECOMPOSED) == [("invite", "ok"), ("enroll", "ok"), ("revoke", "ok")]
