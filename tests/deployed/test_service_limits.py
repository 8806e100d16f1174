"""What a client may do and learn under default settings, and what ends a lockout or a challenge."""

import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pytest

import veilmatch
from support import SERVERS, enroll, found, sample
from support.serving import PEOPLE, assert_serves, deploy, post_to_both, problem, request_id, sealed
from veilmatch import ForbiddenError, LockedError, OverBudgetError, admin


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with deploy(tmp_path_factory.mktemp("service"), max_failures=2) as running:
        yield running


def in_ledgers(deployment, sql, *values):
    for server in SERVERS:
        with closing(sqlite3.connect(deployment.folder / server / "ledger.db")) as db, db:
            db.execute(sql, values)


def search(gallery, probes):
    return gallery.identify_many(np.tile(sample("alice"), (probes, 1)), reveal="any")


def lock(gallery, id):
    assert not any(gallery.verify(id, sample("stranger")) for _ in range(2))
    assert is_locked(gallery, id)


def is_locked(gallery, id):
    try:
        assert gallery.verify(id, sample(id))
    except LockedError:
        return True
    return False


def test_a_lockout_ends_with_its_enrolment_and_no_sooner(service):
    with service.open() as gallery:
        enroll(gallery, ["dave"])
        lock(gallery, "dave")
        with pytest.raises(veilmatch.UnknownIdError):
            gallery.remove(["dave", "nobody"])
        enroll(gallery, ["dave"], append=True)
        gallery.refresh()
        assert is_locked(gallery, "dave")

        enroll(gallery, ["dave"], replace=True)
        lock(gallery, "dave")
        gallery.remove("dave")
        with pytest.raises(veilmatch.UnknownIdError):
            gallery.verify("dave", sample("dave"))
        enroll(gallery, ["dave"])
        assert not is_locked(gallery, "dave")


def test_a_lockout_that_a_crash_left_behind_is_not_inherited(service):
    with service.open() as gallery:
        enroll(gallery, ["erin"])
        lock(gallery, "erin")
        in_ledgers(service, "CREATE TABLE saved AS SELECT * FROM lockouts")
        gallery.remove("erin")
        in_ledgers(service, "REPLACE INTO lockouts SELECT * FROM saved")
        enroll(gallery, ["erin"])
        assert not is_locked(gallery, "erin")


def test_a_new_client_has_1000_searches_and_the_refusal_says_how_to_get_more(service, cli):
    name = "Ann's $(desk)"
    client = service.add_client(name, ["query", "verify"], reveal="any")
    with service.open(client) as gallery:
        assert gallery.verify("alice", sample("alice"))
        assert all(search(gallery, 1000))
        with pytest.raises(OverBudgetError, match="0 of its budget of 1000 searches") as refusal:
            search(gallery, 1)
        assert gallery.verify("alice", sample("alice"))

        _, *command = shlex.split(re.search("`(.*)`", str(refusal.value))[1])
        for config in map(service.config, SERVERS):
            given = {"N": 1003, "CONFIG": config, "client.crt": client.with_name("client.crt")}
            assert cli(*(given.get(word, word) for word in command)).returncode == 0
            [raised] = [each for each in admin.client_list(config) if each.name == name]
            assert (raised.roles, raised.reveals) == (["query", "verify"], ["any"])
            assert (raised.used, raised.verified) == (1002, 2)
        assert all(search(gallery, 1))
        with pytest.raises(OverBudgetError, match="1003 probes"):
            gallery.verify("alice", sample("alice"))


def test_verifications_have_a_budget_of_their_own(service):
    with service.open(service.add_client("door", ["query"])) as gallery:
        assert gallery.verify("alice", sample("alice"))
        in_ledgers(service, "UPDATE clients SET used = 99999, verified = 99999 WHERE name = 'door'")
        assert gallery.verify("alice", sample("alice"))
        with pytest.raises(OverBudgetError, match="100000 verifications"):
            gallery.verify("alice", sample("alice"))
        assert found(gallery, PEOPLE) == PEOPLE


def test_an_admin_has_100000_probes_in_all(service):
    with service.open(service.add_client("boss", ["query", "admin"])) as gallery:
        assert all(search(gallery, 1))
        in_ledgers(service, "UPDATE clients SET used = 99999 WHERE name = 'boss'")
        assert all(search(gallery, 1))
        with pytest.raises(OverBudgetError, match="100000 probes"):
            gallery.verify("alice", sample("alice"))


@pytest.mark.parametrize("strict", SERVERS)
@pytest.mark.parametrize(
    ("roles", "reveal"),
    [(["verify"], None), (["query"], ["any"]), (["query", "verify"], ["any", "count"])],
)
def test_a_client_whose_answers_name_nobody_cannot_list_or_look_up_ids(
    service, strict, roles, reveal
):
    name = f"{strict}-{'-'.join(roles)}"
    client = service.add_client(name, ["query"])
    certificate = client.with_name("client.crt")
    admin.client_add(service.config(strict), certificate, name, roles, reveal=reveal)
    with service.open(client) as gallery:
        for call in (gallery.ids, lambda: "alice" in gallery, lambda: list(gallery)):
            with pytest.raises(ForbiddenError, match="may not list or look up ids"):
                call()
        for call in (gallery.prepare, gallery.check, lambda: gallery.remove("alice")):
            with pytest.raises(ForbiddenError):
                call()
        assert gallery.info()["ids"] >= len(PEOPLE)


def test_such_a_client_is_sent_no_ids(tmp_path):
    long_id = "x" * 1000
    with deploy(tmp_path) as deployment, deployment.open() as owner:
        enroll(owner, [long_id])
        client = deployment.add_client("counter", ["query", "verify"], reveal=["any", "count"])
        with deployment.open(client) as gallery:
            gallery.prepare(reveal="any")
            answers = [gallery.identify(sample("bob"), reveal=it) for it in ("any", "count")]
            answers.append(gallery.verify("bob", sample("bob")))
        with deployment.open(deployment.add_client("best", ["query"], reveal="best")) as gallery:
            answers.append(gallery.identify(sample("bob"), reveal="best"))
            assert long_id in gallery
    assert all(answers)
    received = [it.cost.client.online.bytes_received for it in answers]
    assert [size > len(long_id) for size in received] == [False, False, False, True]


def test_a_challenge_stays_spent_once_the_ledger_has_forgotten_its_request(tmp_path):
    with deploy(tmp_path, challenge_seconds=3600) as deployment, deployment.open() as gallery:
        route, body = f"/v1/sealed/{request_id()}", sealed(deployment, gallery, "alice", "alice")
        for _ in range(2):
            replies = post_to_both(deployment, route, body)
            assert [each.json() for each in replies] == [{"match": True}] * 2
        in_ledgers(deployment, "UPDATE requests SET time = time - 601")
        replies = post_to_both(deployment, route, body)
        assert list(map(problem, replies)) == [(400, "invalid-envelope")] * 2


def test_rekey_replaces_the_key_for_input_checks_and_no_restore_brings_it_back(tmp_path):
    deployment = deploy(tmp_path)
    config, manifest = deployment.config("server-b"), deployment.data("server-b") / "manifest"

    def key():
        """It is the end of the manifest, before the hash."""
        return manifest.read_bytes()[-64:-32]

    stolen = key()
    admin.backup(config, tmp_path / "saved")
    admin.restore(config, tmp_path / "saved")
    assert key() == stolen
    admin.party_rekey(config)
    current = key()
    admin.restore(config, tmp_path / "saved")
    assert key() == current != stolen
    shutil.rmtree(manifest.parent)
    admin.restore(config, tmp_path / "saved")
    assert key() != stolen

    others = [deployment.folder / party / "deployment.toml" for party in ("server-a", "dealer")]
    for file in (*others, deployment.client):
        admin.trust(file, config.with_name("server-b.card"))
    with deployment:
        assert_serves(deployment)


def test_no_file_with_a_private_key_passes_for_a_certificate(service, tmp_path):
    config = service.config("server-a")
    client = service.add_client("careless", [], servers=[])
    saved = {
        "long.toml": client.read_text() + "# padding\n" * 10_000,
        "marked.toml": "\ufeff" + client.read_text().replace("\n", "\r\n"),
        "cut.toml": client.read_text()[:-20],
        "key.pem": service.identity(client).read_text(),
    }
    for name, text in saved.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(veilmatch.ConfigError, match=r"secret .*; give .*client\.crt"):
            admin.client_add(config, tmp_path / name, "careless", "query")
    assert "careless" not in [each.name for each in admin.client_list(config)]


def test_a_client_is_not_told_where_a_server_s_database_is(tmp_path, postgres):
    deployment, url = deploy(tmp_path), postgres.new_database()
    deployment.configure("server-a", database=url)
    admin.move(deployment.config("server-a"), "postgresql")
    with deployment, deployment.open() as gallery:
        postgres.sql(url, "DROP TABLE shares")
        with pytest.raises(veilmatch.CorruptionError, match="database of server A") as refusal:
            gallery.verify("alice", sample("alice"))
    name = urlsplit(url).path
    assert name not in str(refusal.value)
    assert name in deployment.log("server-a").read_text()
