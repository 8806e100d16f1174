"""What a careless or greedy user of a deployment must not be able to do."""

import base64
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import veilmatch
from support import SERVERS, create, enroll, found, overwrite, sample, segment
from support.deployment import Deployment
from veilmatch import Sealer, admin

PEOPLE = ["alice", "bob"]


@pytest.fixture
def deployment(tmp_path):
    enroll(create(tmp_path / "gallery"), PEOPLE)
    deployment = Deployment.of(tmp_path / "gallery", tmp_path / "out")
    deployment.configure(*SERVERS, stock=0, max_stock=8)
    with deployment:
        yield deployment


def relay(deployment, request, envelopes):
    def post(server, envelope):
        body = {"id": "alice", "envelope": base64.b64encode(envelope).decode()}
        route = f"/v1/sealed/{request}"
        return deployment.request(server, "POST", route, body, client=deployment.client).json()

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(post, SERVERS, envelopes))


def test_two_envelopes_sent_one_to_each_server_give_no_decision(deployment):
    sealer, challenge = Sealer(deployment.public), deployment.open().challenge("alice")
    envelopes = [sealer.seal(challenge, sample("stranger"), id="alice") for _ in SERVERS]
    answers = relay(deployment, secrets.token_hex(16), envelopes)
    assert [answer.get("code") for answer in answers] == ["protocol"] * 2


def test_a_device_refuses_a_challenge_for_somebody_else(deployment):
    challenge = deployment.open().challenge("bob")
    with pytest.raises(veilmatch.EnvelopeError, match="bob"):
        Sealer(deployment.public).seal(challenge, sample("alice"), id="alice")


def test_a_forgotten_answer_is_not_computed_again_for_another_gallery(deployment):
    gallery, request = deployment.open(), secrets.token_hex(16)
    envelope = Sealer(deployment.public).seal(gallery.challenge("alice"), sample("eve"), id="alice")
    assert relay(deployment, request, [envelope] * 2) == [{"match": False}] * 2
    gallery.enroll("alice", sample("eve"), replace=True)
    deployment.restart(*SERVERS)
    answers = relay(deployment, request, [envelope] * 2)
    assert [answer.get("code") for answer in answers] == ["conflict"] * 2


def test_the_verify_role_cannot_search(deployment):
    door = deployment.open(deployment.add_client("door", ["verify"]))
    envelope = Sealer(deployment.public).seal(door.challenge("bob"), sample("bob"), id="bob")
    assert door.verify_sealed("bob", envelope)
    assert door.verify("bob", sample("bob"))
    with pytest.raises(veilmatch.ForbiddenError):
        door.identify(sample("bob"))


def test_preparing_at_once_does_not_overfill_the_stock(deployment):
    gallery = deployment.open()
    with ThreadPoolExecutor(6) as pool:
        errors = [job.exception() for job in [pool.submit(gallery.prepare, 8) for _ in range(6)]]
    assert all(isinstance(error, veilmatch.LimitError | None) for error in errors), errors
    assert gallery.prepared == 8 * errors.count(None) <= 8


@pytest.mark.parametrize("damage", ["flip", "remove"])
def test_a_damaged_backup_replaces_nothing(deployment, tmp_path, damage):
    config, saved = deployment.config("server-a"), tmp_path / "saved"
    admin.backup(config, saved)
    shares = segment(saved, "data")
    if damage == "flip":
        overwrite(shares, 100, bytes([shares.read_bytes()[100] ^ 1]))
    else:
        shares.unlink()
    deployment.stop("server-a")
    with pytest.raises(veilmatch.CorruptionError):
        admin.restore(config, saved)
    deployment.start("server-a")
    assert found(deployment.open(), PEOPLE) == PEOPLE


def test_a_backup_cannot_go_where_a_restore_would_delete_it(deployment):
    with pytest.raises(veilmatch.UsageError, match="inside data"):
        admin.backup(deployment.config("server-a"), deployment.data("server-a") / "saved")


def test_replaced_keys_shut_the_old_ones_out(deployment, cli, tmp_path):
    own, thief = deployment.folder / "server-a", tmp_path / "stolen.pem"
    shutil.copy(own / "identity.pem", thief)
    old_sealer = Sealer(deployment.public)
    assert "is running" in cli("party", "rekey", own / "config.toml").stderr
    deployment.stop()
    fingerprints = {cli("party", "rekey", own / "config.toml").stdout.split()[-1]}
    others = [deployment.folder / party / "deployment.toml" for party in ("server-b", "dealer")]
    for file in [*others, deployment.client, deployment.public]:
        fingerprints.add(cli("party", "trust", file, own / "server-a.card").stdout.split()[-1])
    assert len(fingerprints) == 1
    deployment.start()

    gallery = deployment.open()
    assert found(gallery, PEOPLE) == PEOPLE
    envelope = old_sealer.seal(gallery.challenge("bob"), sample("bob"), id="bob")
    with pytest.raises(veilmatch.EnvelopeError):
        gallery.verify_sealed("bob", envelope)
    connection = deployment.connect("dealer", thief)
    connection.request("POST", f"/v1/links/{secrets.token_hex(16)}", b"")
    assert connection.getresponse().status == 401
    connection.close()


def test_a_deployment_s_folder_is_not_mistaken_for_a_damaged_gallery(deployment):
    with pytest.raises(veilmatch.GalleryNotFoundError, match=r"client\.toml"):
        veilmatch.Gallery.open(deployment.folder)


def test_a_party_s_folder_is_not_mistaken_for_a_gallery(deployment):
    with pytest.raises(veilmatch.GalleryNotFoundError, match="give a client's client"):
        veilmatch.Gallery.open(deployment.folder / "server-a")


def test_a_folder_whose_name_looks_like_a_uri_is_a_folder(deployment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    admin.backup(deployment.config("server-a"), "file:copy")
    assert "owner" in [client.name for client in admin.client_list("file:copy/config.toml")]
    admin.party_init("file:new", "server-a", "127.0.0.1:1")
    assert admin.client_list("file:new/config.toml") == []
    server = veilmatch.login.Server.create("file:login", dim=8, min_similarity=0.9)
    assert server.ids() == []
