"""Spellings of an id that Unicode holds to be the same are one id, also in what 0.1.0 stored."""

import base64
import os
import shutil

import jwt
import pytest

import veilmatch
from support import SERVERS, create, enroll, holders, sample, samples, shim
from support.freezing import DIM, FROZEN, SPELLED
from support.serving import Quick, deploy, post_to_both, request_id
from veilmatch import Gallery, Sealer, admin, gate, login
from veilmatch._bench.trial import GateTrial

JOSE, DECOMPOSED = "Jos\u00e9", "Jose\u0301"
#: Whose each of `SPELLED` is.
OWNERS = [JOSE, "ann", JOSE, "Zo\u00eb", "Kim"]
IDS = list(dict.fromkeys(OWNERS))
TRACES = [JOSE.encode(), DECOMPOSED.encode()]


@pytest.fixture
def frozen(tmp_path):
    return shutil.copytree(FROZEN / "0.1.0" / "spellings", tmp_path / "frozen")


def assert_merged(gallery):
    assert (gallery.ids(), gallery.info()["ids"]) == (IDS, len(IDS))
    assert [found.ids for found in gallery.identify_many(samples(SPELLED))] == [
        [id] for id in OWNERS
    ]
    assert gallery.verify(JOSE, sample(SPELLED[0]))
    assert gallery.verify(DECOMPOSED, sample(SPELLED[2]))
    gallery.check()


def assert_removes_both(gallery):
    gallery.remove(DECOMPOSED)
    assert not any(gallery.identify_many(samples(SPELLED[0:3:2])))
    assert (gallery.ids(), gallery.info()["ids"]) == (IDS[1:], len(IDS) - 1)


def test_a_gallery_takes_either_spelling(tmp_path):
    with create(tmp_path / "gallery") as gallery:
        enroll(gallery, [f"{DECOMPOSED}/1"])
        with pytest.raises(veilmatch.DuplicateIdError):
            enroll(gallery, [f"{JOSE}/2"])
        for id in (JOSE, DECOMPOSED):
            assert id in gallery
            assert gallery.verify(id, sample(f"{DECOMPOSED}/1"))
        report = gallery.enroll(["Zo\u00eb", "Zoe\u0308"], samples(["zoe"] * 2), unique=True)
        assert (report.enrolled, report.duplicates) == (2, ())
        assert gallery.identify(sample("zoe"), reveal="count").count == 1
        assert gallery.ids() == [JOSE, "Zo\u00eb"]
        assert gallery.remove([DECOMPOSED, JOSE]) == 1


def test_sealed_probes_and_lockouts_take_either_spelling(tmp_path):
    with deploy(tmp_path, max_failures=2) as deployment, deployment.open() as gallery:
        enroll(gallery, [JOSE])
        sealer = Sealer(deployment.public)
        envelope = sealer.seal(gallery.challenge(DECOMPOSED), sample(JOSE), id=DECOMPOSED)
        assert gallery.verify_sealed(JOSE, envelope)

        # A back end without the library, which keeps to the spelling that it has.
        halves = post_to_both(deployment, "/v1/challenges", {"id": DECOMPOSED})
        challenge = "".join(half.json()["nonce"] for half in halves) + DECOMPOSED.encode().hex()
        envelope = base64.b64encode(sealer.seal(challenge, sample(JOSE), id=JOSE)).decode()
        body = {"id": DECOMPOSED, "envelope": envelope}
        replies = post_to_both(deployment, f"/v1/sealed/{request_id()}", body)
        assert [reply.json() for reply in replies] == [{"match": True}] * 2

        assert not any(gallery.verify(id, sample("stranger")) for id in (JOSE, DECOMPOSED))
        with pytest.raises(veilmatch.LockedError):
            gallery.verify(JOSE, sample(JOSE))


def test_a_stored_gallery_merges_its_spellings(frozen):
    folder = frozen / "gallery"
    assert all(holders(folder, [trace]) for trace in TRACES)
    with Gallery.open(folder) as gallery:
        assert_merged(gallery)
        assert_removes_both(gallery)
    assert holders(folder, TRACES) == []


def test_a_stored_gallery_on_a_full_disk_still_answers(frozen, tmp_path, cli):
    folder, env = frozen / "gallery", shim.build(tmp_path)
    before = (folder / "server-a/catalogue.db").read_bytes()
    shim.Plan.of(os.environ | env).arm(str(folder), 1, "full disk")
    done = cli("list", folder, env=env)
    assert (done.stdout.splitlines(), done.stderr) == (IDS, "")
    assert (folder / "server-a/catalogue.db").read_bytes() == before


def test_a_removal_of_one_spelling_that_was_cut_short_is_finished_as_it_was_begun(frozen):
    with Gallery.open(frozen / "cut-short") as gallery:
        assert (gallery.ids(), gallery.info()["ids"]) == (IDS, len(IDS))
        assert gallery.verify(JOSE, sample(SPELLED[0]))
        assert not gallery.verify(JOSE, sample(SPELLED[2]))
        assert_removes_both(gallery)


def test_a_stored_deployment_merges_them_on_either_store_and_after_a_restore(frozen, postgres):
    deployment = Quick(frozen / "deployment")
    admin.backup(deployment.config("server-a"), frozen / "saved")
    postgres.take(deployment, "server-b")
    with deployment, deployment.open() as gallery:
        assert_merged(gallery)
    admin.restore(deployment.config("server-a"), frozen / "saved")
    with deployment, deployment.open() as gallery:
        assert_merged(gallery)
        assert_removes_both(gallery)
    assert not any(holders(deployment.folder / server, TRACES) for server in SERVERS)


def test_a_stored_login_server_keeps_every_key_and_revokes_both_spellings(frozen):
    server = login.Server.open(frozen / "login")
    keys = [login.Key.open(frozen / f"login-{number}.key") for number in range(len(SPELLED))]
    assert (server.ids(), [key.id for key in keys]) == (IDS, OWNERS)
    tokens = [
        key.login(server, probe).token
        for key, probe in zip(keys, samples(SPELLED, DIM), strict=True)
    ]
    claims = [jwt.decode(token, options={"verify_signature": False}) for token in tokens]
    assert [each["sub"] for each in claims] == OWNERS
    with pytest.raises(veilmatch.DuplicateIdError):
        server.invite("Zo\u00eb")
    invitation, probe = (frozen / "login.invitation").read_text(), sample("noel", DIM)
    assert login.Key.enroll(server, "No\u00ebl", probe, invitation=invitation).login(server, probe)

    server.revoke(JOSE)
    for number in (0, 2):
        with pytest.raises(veilmatch.UnauthenticatedError):
            keys[number].login(server, sample(SPELLED[number], DIM))
    assert holders(frozen / "login", TRACES) == []


def test_a_stored_provider_keeps_every_device_and_revokes_both_spellings(frozen):
    provider = gate.Provider.open(frozen / "provider")
    door = provider.issue_terminal("door")
    devices = [gate.Device.open(frozen / f"gate-{number}.key") for number in range(len(SPELLED))]
    assert (provider.ids(), [device.id for device in devices]) == (sorted(IDS), OWNERS)
    matches = list(map(door.match, devices, samples(SPELLED, DIM)))
    assert [each.id for each in matches if each] == OWNERS
    with pytest.raises(veilmatch.DuplicateIdError):
        provider.invite("Zoe\u0308", frozen / "again.invitation")
    with GateTrial(frozen) as trial:
        trial.launch("provider", "serve", frozen / "provider", address="127.0.0.1:27484")
        noel = gate.Device.accept(frozen / "gate.invitation", sample("noel", DIM))
    assert door.match(noel, sample("noel", DIM)).id == "No\u00ebl"
    assert "No\u00ebl" in provider.ids()

    provider.revoke(DECOMPOSED)
    for number in (0, 2):
        with pytest.raises(veilmatch.UnauthenticatedError, match="revoked"):
            door.match(devices[number], sample(SPELLED[number], DIM))
    assert holders(frozen / "provider", TRACES) == []
