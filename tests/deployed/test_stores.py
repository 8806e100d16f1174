"""What a deployed gallery asks of a store. Every test runs on SQLite and on PostgreSQL."""

import itertools
import random
import shutil
import time

import numpy as np
import pytest

import veilmatch
from support import DIM, SERVERS, create, enroll, found, sample, samples
from support.load import Writer, assert_nothing_is_lost, read, repeating
from support.metrics import Case, oracle_decisions, private_decisions
from support.serving import PEOPLE, Quick, deploy, deploy_copy, impatient
from veilmatch import Gallery, admin
from veilmatch._bench.trial import PARTIES, free_addresses

#: More than the rows that a store takes at once.
MANY = 20_000


@pytest.fixture
def deployment(store, tmp_path):
    return store.take(deploy(tmp_path, lease_seconds=1, max_failures=10**6))


def test_changes_are_kept_across_a_crash(store, deployment):
    with deployment, deployment.open() as gallery:
        enroll(gallery, ["dave", "dave/2", "erin"])
        with pytest.raises(veilmatch.DuplicateIdError, match="dave"):
            enroll(gallery, ["frank", "dave"])
        enroll(gallery, ["alice/2"], append=True)
        enroll(gallery, ["bob/2"], replace=True)
        assert gallery.remove(["carol", "erin"]) == 2
        deployment.revive(*SERVERS)
        kept = ["alice", "alice/2", "bob/2", "dave", "dave/2"]
        assert found(gallery, ["bob", "carol", "erin", "frank", *kept]) == kept
        assert gallery.identify(sample("dave/2"), reveal="count").count == 1
        assert gallery.verify("alice", sample("alice/2"))
        assert not gallery.verify("alice", sample("dave"))
        assert [len(store.records(deployment, server)) for server in SERVERS] == [len(kept)] * 2
        gallery.check()
        assert gallery.remove(gallery.ids()) == len(kept)
        assert found(gallery, kept) == []
        gallery.check()


def test_an_id_is_only_text(deployment):
    ids = ["'); DROP TABLE shares; --", '{a,"b"}', "\\N", "NULL", " a", "a ", "A", "é", "É"]
    ids += ["😀" * 256, "%", "$1"]
    with deployment, deployment.open() as gallery:
        gallery.enroll(ids, samples(ids))
        with deployment.open() as other:
            assert sorted(other.ids()) == sorted([*PEOPLE, *ids])
        assert all(gallery.verify(id, sample(id)) for id in ids)
        assert "a" not in gallery
        assert gallery.remove(ids) == len(ids)
        assert gallery.ids() == PEOPLE


def test_answers_equal_the_oracle(store, tmp_path):
    case = Case.deployable("euclidean", 32, DIM, 200)
    with Gallery.create(tmp_path / "gallery", **case.options) as original:
        original.enroll(range(100), case.templates[:100])
        expected = oracle_decisions(original.spec, case.probes, case.templates)
    assert 0.2 < expected.mean() < 0.8
    with (
        store.take(deploy_copy(tmp_path / "gallery", tmp_path / "out")) as it,
        it.open() as gallery,
    ):
        gallery.enroll(range(100, 200), case.templates[100:])
        np.testing.assert_array_equal(private_decisions(gallery, case.probes, 200), expected)
        verified = [gallery.verify(row, case.probes[0]).match for row in range(95, 105)]
        assert verified == expected[0, 95:105].tolist()


@pytest.mark.parametrize(
    "options", [{"precision": "compact"}, {"security": "malicious"}, {"dim": 5000}], ids=str
)
def test_records_of_every_size(store, tmp_path, options):
    options = {"dim": 512, "metric": "cosine", "min_similarity": 0.95} | options
    with Gallery.create(tmp_path / "gallery", **options) as original:
        enroll(original, PEOPLE)
    with (
        store.take(deploy_copy(tmp_path / "gallery", tmp_path / "out")) as it,
        it.open() as gallery,
    ):
        enroll(gallery, ["dave"])
        gallery.remove("bob")
        assert found(gallery, [*PEOPLE, "dave"]) == ["alice", "carol", "dave"]
        assert gallery.verify("dave", sample("dave", options["dim"]))


def test_a_gallery_of_many_pages_and_gaps(store, tmp_path):
    templates = np.random.default_rng(0).normal(size=(2 * MANY, DIM))
    create(tmp_path / "gallery").close()
    deployment = store.take(deploy_copy(tmp_path / "gallery", tmp_path / "out", stock=0))
    with deployment, deployment.open() as gallery:
        # Each id has two templates, far apart, and every other id goes.
        gallery.enroll([*range(MANY)] * 2, templates, trusted=True)
        assert gallery.remove(range(0, MANY, 2)) == MANY
        rows = [0, 1, 8191, 8192, 8193, MANY - 1, MANY, MANY + 1, 2 * MANY - 1]
        expected = [[str(row % MANY)] * (row % 2) for row in rows]
        assert [it.ids for it in gallery.identify_many(templates[rows])] == expected
        for server in SERVERS:
            admin.backup(deployment.config(server), tmp_path / server)
            deployment.kill(server)
            admin.restore(deployment.config(server), tmp_path / server)
        deployment.start(*SERVERS)
        deployment.wait()
        gallery.check()
        best = gallery.identify_many(templates[rows], reveal="best")
        assert [it.ids for it in best] == expected
        with deployment.open() as other:
            assert sorted(map(int, other.ids())) == list(range(1, MANY, 2))


def test_an_enrolment_that_is_turned_down_leaves_nothing(store, deployment):
    with deployment, deployment.open() as gallery:
        # The search for duplicates reads the staged records, whose slots the next enrolment gets.
        enrollment = gallery._handle.begin("refuse")
        enrollment.add(["ghost"], samples(["ghost"]))
        enrollment.add_unique(["spirit"], samples(["spirit"]), [True])
        enrollment.abort()
        enroll(gallery, ["dave"], unique=True)
        assert found(gallery, ["ghost", "spirit", "dave"]) == ["dave"]
        assert [len(store.records(deployment, server)) for server in SERVERS] == [4, 4]


def test_refresh_replaces_every_record(store, deployment):
    with deployment, deployment.open() as gallery:
        assert found(gallery, PEOPLE) == PEOPLE
        before = store.records(deployment, "server-b")
        gallery.refresh()
        after = store.records(deployment, "server-b")
        assert len(before) == len(after) == len(PEOPLE)
        assert not set(before) & set(after)
        assert found(gallery, [*PEOPLE, "stranger"]) == PEOPLE


def test_a_damaged_record_is_an_error_until_it_is_restored(store, deployment, tmp_path):
    config = deployment.config("server-b")
    with deployment, deployment.open() as gallery:
        assert found(gallery, PEOPLE) == PEOPLE
        admin.backup(config, tmp_path / "backup")
        store.damage(deployment, "server-b", PEOPLE.index("bob"))
        assert gallery.verify("alice", sample("alice"))
        for use in (
            lambda: gallery.verify("bob", sample("bob")),
            gallery.check,
            lambda: found(gallery, PEOPLE),
            lambda: admin.backup(config, tmp_path / "damaged"),
        ):
            with pytest.raises(veilmatch.CorruptionError, match="record 1 fails its checksum"):
                use()
        deployment.stop("server-b")
        admin.restore(config, tmp_path / "backup")
        deployment.start("server-b")
        assert found(gallery, PEOPLE) == PEOPLE


def test_a_restore_goes_back_and_a_bad_backup_changes_nothing(deployment, tmp_path):
    with deployment, deployment.open() as gallery:
        [version] = {admin.backup(deployment.config(it), tmp_path / it) for it in SERVERS}
        enroll(gallery, ["dave"])
        gallery.remove("alice")
        deployment.stop(*SERVERS)
        bad = shutil.copytree(tmp_path / "server-a", tmp_path / "bad")
        [segment] = bad.rglob("*.seg")
        segment.write_bytes(segment.read_bytes()[:-8] + bytes(8))
        with pytest.raises(veilmatch.CorruptionError, match="checksum"):
            admin.restore(deployment.config("server-a"), bad)
        deployment.start(*SERVERS)
        assert found(gallery, [*PEOPLE, "dave"]) == ["bob", "carol", "dave"]

        for server, answer in zip(SERVERS, [False, True], strict=True):
            deployment.stop(server)
            assert admin.restore(deployment.config(server), tmp_path / server) == version
            deployment.start(server)
            if not answer:
                with pytest.raises(veilmatch.OutOfSyncError, match="server A"):
                    found(gallery, PEOPLE)
        assert found(gallery, [*PEOPLE, "dave"]) == PEOPLE


def test_a_backup_beside_enrolments_is_whole(deployment, tmp_path):
    numbers, versions = itertools.count(), []
    with deployment, deployment.open() as gallery:
        with repeating(lambda: enroll(gallery, [f"new{next(numbers)}"])):
            while len(set(versions)) < 4:
                out = tmp_path / f"backup{len(versions)}"
                versions.append(admin.backup(deployment.config("server-a"), out))
        assert versions == sorted(versions)
        deployment.stop("server-a")
        assert admin.restore(deployment.config("server-a"), out) == versions[-1]


def test_a_new_server_starts_on_the_store_in_its_config(store, tmp_path):
    deployment = Quick(tmp_path)
    for party, address in zip(PARTIES, free_addresses(), strict=True):
        admin.party_init(tmp_path / party, party, address)
    cards = [tmp_path / server / f"{server}.card" for server in SERVERS]
    spec = veilmatch.Spec(dim=DIM, metric="cosine", min_similarity=0.95)
    admin.party_found(deployment.config("dealer"), cards, spec)
    shutil.copy(tmp_path / "dealer" / "deployment.toml", deployment.public)
    for server in SERVERS:
        deployment.configure(server, **store.new_settings())
        admin.party_join(deployment.config(server), deployment.public)
    client = deployment.add_client("door", ["query", "enrol"])
    with deployment, deployment.open(client) as gallery:
        assert found(gallery, PEOPLE) == []
        enroll(gallery, PEOPLE)
        assert found(gallery, PEOPLE) == PEOPLE
        assert len(store.records(deployment, "server-a")) == len(PEOPLE)


def test_servers_are_killed_under_load(store, deployment):
    chance = random.Random(0)
    with deployment, deployment.open() as patient, impatient(deployment) as hasty:
        writers = [Writer(patient, "patient"), Writer(hasty, "hasty")]
        with repeating(lambda: read(hasty), *(writer.step for writer in writers)):
            for server in SERVERS * 2:
                time.sleep(chance.uniform(0.1, 0.4))
                deployment.revive(server)
        assert_nothing_is_lost(store, deployment, writers)
