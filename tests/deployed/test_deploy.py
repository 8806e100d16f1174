"""A deployed gallery, as its operators and clients meet it: three real processes on loopback."""

import base64
import json
import math
import re
import shlex
import shutil
import signal
import stat
import struct
import tomllib

import numpy as np
import pytest

import veilmatch
from support import (
    CHECKSUM_BYTES,
    DIM,
    HEADER_BYTES,
    PATIENCE,
    ROOT,
    SERVERS,
    create,
    enroll,
    files,
    found,
    holders,
    refused,
    sample,
    samples,
)
from support.deployment import Deployment, eventually, set_keys
from support.metrics import Case, oracle_decisions, private_decisions
from veilmatch import Gallery, Sealer, Spec, admin, reference
from veilmatch._bench.trial import PARTIES, free_addresses

PEOPLE = ["alice", "bob", "bob/2", "carol"]


def deploy(folder, *flags):
    """A deployment of PEOPLE, not yet started. The embedded original is `folder / "gallery"`."""
    with create(folder / "gallery") as gallery:
        enroll(gallery, PEOPLE)
    return Deployment.of(folder / "gallery", folder / "out", *flags)


@pytest.fixture
def deployment(tmp_path):
    return deploy(tmp_path)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """For the tests that leave the gallery as they found it."""
    with deploy(tmp_path_factory.mktemp("running")) as deployment:
        yield deployment


def objects(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


# The same answers


def test_records_survive_deployment(running):
    with running.open() as gallery, Gallery.open(running.folder.parent / "gallery") as original:
        assert gallery.ids() == original.ids() == ["alice", "bob", "carol"]
        assert gallery.spec.as_dict() == original.spec.as_dict()
        assert found(gallery, [*PEOPLE, "stranger"]) == found(original, PEOPLE) == PEOPLE
        assert (original.info()["mode"], original.servers) == ("embedded", None)
        assert gallery.info()["mode"] == "deployed"
        assert gallery.info()["servers"] == gallery.servers == list(map(running.address, SERVERS))


def test_every_command_answers_as_on_an_embedded_gallery(cli, deployment, tmp_path):
    for name in ("alice", "dave", "erin"):
        np.save(tmp_path / name, sample(name))
    np.save(tmp_path / "many", [sample("bob/2"), np.zeros(DIM), sample("stranger")])
    with deployment:
        for status, command, *args in [
            (0, "enroll", "dave.npy"),
            (2, "enroll", "dave.npy", "erin.npy", "--json"),
            (2, "identify", "many.npy", "dave.npy", "--json"),
            (0, "verify", "alice", "alice.npy"),
            (1, "verify", "bob", "alice.npy"),
            (2, "verify", "nobody", "alice.npy", "--json"),
            (2, "remove", "bob", "nobody"),
            (0, "refresh"),
            (0, "list"),
        ]:
            embedded, deployed = (
                cli(command, path, *args, cwd=tmp_path) for path in ("gallery", deployment.client)
            )
            assert deployed.returncode == embedded.returncode == status, deployed.stderr
            assert (deployed.stdout, deployed.stderr) == (embedded.stdout, embedded.stderr)

        assert "is intact: 4 templates" in cli("check", deployment.client).stdout
        where = "deployed: A at {}, B at {}".format(*map(deployment.address, SERVERS))
        assert where in cli("info", deployment.client).stdout


def test_the_whole_api(deployment):
    with deployment, deployment.open() as gallery, deployment.open() as other:
        assert enroll(gallery, ["dave", "erin"]).enrolled == 2
        with pytest.raises(veilmatch.DuplicateIdError, match="dave"):
            enroll(gallery, ["frank", "dave"])
        enroll(gallery, ["dave/2"], append=True)
        enroll(gallery, ["bob/3"], replace=True)
        assert enroll(gallery, ["erin/2", "grace"], skip_existing=True).skipped == 1
        with pytest.raises(veilmatch.UnknownIdError, match="frank"):
            gallery.remove(["carol", "frank"])
        assert gallery.remove("alice") == 1

        kept = ["bob/3", "carol", "dave", "dave/2", "erin", "grace"]
        assert found(other, ["alice", "bob", "bob/2", "erin/2", "frank", *kept]) == kept
        assert sorted(other) == ["bob", "carol", "dave", "erin", "grace"]
        assert (len(other), "dave" in other, "alice" in other) == (5, True, False)
        assert other.verify("dave", sample("dave/2"))
        assert not other.verify("dave", sample("erin"))
        assert other.identify_many([]) == []
        cost = other.identify(sample("carol")).cost
        assert min(cost.client.online.bytes_sent, cost.server_b.online.bytes_sent) > 0
        other.check()

        assert gallery.remove(gallery.ids()) == len(kept)
        assert not other.identify(sample("carol"))


@pytest.mark.parametrize(
    ("metric", "ring_bits"),
    [
        ("cosine", 32),
        ("hamming", 32),
        ("inner-product", 32),
        ("euclidean", 32),
        ("mahalanobis", 64),
    ],
)
def test_every_metric_equals_the_oracle(tmp_path, metric, ring_bits):
    case = Case.deployable(metric, ring_bits, DIM, 200)
    with Gallery.create(tmp_path / "gallery", **case.options) as original:
        original.enroll(range(100), case.templates[:100])
        expected = oracle_decisions(original.spec, case.probes, case.templates)
    assert 0.2 < expected.mean() < 0.8
    with Deployment.of(tmp_path / "gallery", tmp_path / "out") as it, it.open() as gallery:
        gallery.enroll(range(100, 200), case.templates[100:])
        np.testing.assert_array_equal(private_decisions(gallery, case.probes, 200), expected)
        verified = [gallery.verify(row, case.probes[0]).match for row in range(95, 105)]
        assert verified == expected[0, 95:105].tolist()


def test_real_faces_are_found_as_the_oracle_finds_them(data, tmp_path):
    with np.load(data / "face_lfw" / "lfw_dlib.npz") as lfw:
        embeddings, labels = lfw["embeddings"], lfw["labels"]
    _, firsts = np.unique(labels, return_index=True)
    templates, probes = embeddings[firsts], np.delete(embeddings, firsts, axis=0)[::150]
    Gallery.create(tmp_path / "gallery", dim=128, metric="cosine", min_similarity=0.9258).close()
    with Deployment.of(tmp_path / "gallery", tmp_path / "out") as it, it.open() as gallery:
        gallery.enroll(range(len(templates)), templates)
        private = private_decisions(gallery, probes, len(templates))
        np.testing.assert_array_equal(private, oracle_decisions(gallery.spec, probes, templates))
    assert private.any(axis=1).mean() > 0.8


# Setting up


def test_deploy_says_what_to_do_next(cli, tmp_path):
    create(tmp_path / "g").close()
    done = cli("deploy", "g", "my trial", cwd=tmp_path)
    commands = [shlex.split(line) for line in done.stdout.splitlines() if line.startswith("  ")]
    assert [command[1] for command in commands] == ["serve", "serve", "serve", "info"]
    assert all((tmp_path / command[2]).is_file() for command in commands)
    assert "still holds both shares" in done.stderr
    addresses = list(map(Deployment(tmp_path / "my trial").address, PARTIES))
    assert addresses == ["127.0.0.1:7401", "127.0.0.1:7402", "127.0.0.1:7403"]

    before = files(tmp_path)
    assert refused(cli("deploy", "g", "my trial", cwd=tmp_path), "my trial")
    assert refused(cli("deploy", "missing", "out", cwd=tmp_path), "missing")
    assert refused(cli("deploy", "g", "out", "--dealer", "no-port", cwd=tmp_path), "no-port")
    assert files(tmp_path) == before


def test_only_their_owner_can_read_the_secrets(running):
    secrets = [running.client, *running.folder.glob("*/identity.pem")]
    secrets += [*running.folder.glob("*/seal.key"), *running.folder.glob("*/ledger.db")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in secrets] == [0o600] * 8


def guide(section):
    """The machine and the words of each command in a section of the deployment guide."""
    text = (ROOT / "docs/guide/deployment.md").read_text(encoding="utf-8")
    body = text.partition(f"\n## {section}\n")[2].partition("\n## ")[0].replace("\\\n", "")
    return re.findall(r"^([\w-]+)\$ veilmatch (.*)$", body, re.MULTILINE)


def private_key(pem):
    """The second line of a key in PEM: the first starts with a header that all keys share."""
    return re.search(r"PRIVATE KEY-----\s+\S+\s+(\S{16,})", pem)[1].encode()


def test_the_guide_s_production_path_moves_only_public_files(cli, tmp_path):
    machines = {name: tmp_path / "machines" / name for name in (*PARTIES, "app")}
    for machine in machines.values():
        machine.mkdir(parents=True)
    loopback = dict(zip(("7401", "7402", "7403"), free_addresses(), strict=True))
    post, fingerprints = {}, []

    for name, line in guide("Set up for production"):
        words = shlex.split(re.sub(r"\S+:(740\d)", lambda port: loopback[port[1]], line))
        for word in words:
            if re.fullmatch(r"[\w-]+\.(card|crt|toml)", word):
                if word not in post:
                    [original] = (tmp_path / "machines").rglob(word)
                    post[word] = original.read_bytes()
                (machines[name] / word).write_bytes(post[word])
        done = cli(*words, cwd=machines[name])
        assert done.returncode == 0, done.stderr
        fingerprints += re.findall(r"fingerprint:\n +(.+)", done.stdout)
    assert sorted(post) == ["client.crt", "deployment.toml", "server-a.card", "server-b.card"]
    assert fingerprints == fingerprints[:1] * 4

    for party in PARTIES:
        (tmp_path / party).symlink_to(machines[party] / party)
    client = machines["app"] / "door" / "client.toml"
    faces = samples(PEOPLE, 128)
    with Deployment(tmp_path) as deployment, deployment.open(client) as gallery:
        enroll(gallery, PEOPLE)
        assert found(gallery, [*PEOPLE, "stranger"]) == PEOPLE
        sealer = Sealer(machines["app"] / "deployment.toml")
        assert gallery.verify_sealed(
            "alice", sealer.seal(gallery.challenge("alice"), faces[0], id="alice")
        )

    secrets = {p: [private_key((tmp_path / p / "identity.pem").read_text())] for p in PARTIES}
    secrets["app"] = [private_key(tomllib.loads(client.read_text())["identity"])]
    # The dealer's manifest ends with its key, a few bytes of threshold and a hash.
    secrets["dealer"].append((deployment.data("dealer") / "manifest").read_bytes()[-60:-44])
    for server in SERVERS:
        secrets[server].append((tmp_path / server / "seal.key").read_bytes().strip())
        secrets[server] += [row.tobytes() for row in shares(deployment.data(server), 128)]
    for name, own in secrets.items():
        assert {path.split("/")[0] for path in holders(tmp_path / "machines", own)} == {name}


def test_the_sample_configs_serve(deployment):
    for party in PARTIES:
        text = (ROOT / "deploy" / f"{party}.toml").read_text()
        text = re.sub(r"^# (\w+ = )", r"\1", text, flags=re.MULTILINE)
        for port, owner in zip((7401, 7402, 7403), PARTIES, strict=True):
            text = re.sub(rf'"\S+:{port}"', f'"{deployment.address(owner)}"', text)
        assert "example.org" not in text
        assert tomllib.loads(text)["listen"] == deployment.address(party)
        deployment.config(party).write_text(text)
    with deployment, deployment.open() as gallery:
        assert found(gallery, PEOPLE) == PEOPLE


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda config: set_keys(config, budgett=5), "budgett"),
        (lambda config: set_keys(config, budget=-1), "line 1"),
        (lambda config: set_keys(config, stock="many"), "line 1"),
        (lambda config: set_keys(config, max_running=0), "from 1 to"),
        (lambda config: set_keys(config, listen="nowhere"), "address"),
        (lambda config: set_keys(config, role="server-c"), "server-c"),
        (lambda config: set_keys(config, role="server-b"), "server"),
        (lambda config: config.write_text("role ="), "config.toml"),
        (lambda config: config.write_bytes(b"\xff\xfe"), "config.toml"),
        (lambda config: config.unlink(), "config.toml"),
        (lambda config: config.with_name("identity.pem").write_text("?"), "identity.pem"),
        (lambda config: config.with_name("deployment.toml").unlink(), "not joined"),
    ],
)
def test_a_bad_config_is_one_clear_error(cli, running, tmp_path, change, cause):
    admin.backup(running.config("server-a"), tmp_path)
    change(tmp_path / "config.toml")
    done = cli("serve", tmp_path / "config.toml", timeout=PATIENCE)
    assert refused(done, cause), done.stderr


def test_a_bad_client_file_is_refused_without_being_quoted(running, tmp_path):
    text = running.client.read_text()
    key = private_key(tomllib.loads(text)["identity"]).decode()
    for broken in (f"retries = 1\n{text}", text[: text.index(key) + len(key)], "", text[1:]):
        (tmp_path / "client.toml").write_text(broken)
        with pytest.raises(veilmatch.ConfigError, match=r"client\.toml") as raised:
            Gallery.open(tmp_path / "client.toml")
        assert key not in str(raised.value)
    with pytest.raises(veilmatch.ConfigError):
        Gallery.open(running.config("server-a"))


def test_a_party_joins_only_a_deployment_that_names_it(running, tmp_path):
    admin.party_init(tmp_path / "a", "server-a", running.address("server-a"))
    with pytest.raises(veilmatch.ConfigError):
        admin.party_join(tmp_path / "a" / "config.toml", running.public)
    admin.party_init(tmp_path / "d", "dealer", running.address("dealer"))
    spec = Spec(dim=DIM, metric="cosine", min_similarity=0.9)
    for cards in ([], [tmp_path / "a" / "server-a.card"] * 2):
        with pytest.raises(veilmatch.ConfigError, match="card"):
            admin.party_found(tmp_path / "d" / "config.toml", cards, spec)
    assert not list(tmp_path.glob("*/data"))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: veilmatch.deploy("g", None),
        lambda: veilmatch.deploy("g", "out", dealer=7403),
        lambda: veilmatch.deploy("g", "out", secret_bound="no"),
        lambda: veilmatch.serve(None),
        lambda: admin.party_init("p", "dealer", "\ud800"),
        lambda: admin.party_found("c", None, None),
        lambda: admin.party_found("c", ["a", "b"], {"dim": 8}),
        lambda: admin.client_add("c", "crt", "door", [1]),
        lambda: admin.client_add("c", "crt", "door", "query", budget=-1),
        lambda: admin.client_revoke("c", 7),
    ],
)
def test_a_wrong_argument_is_a_usage_error(misuse):
    with pytest.raises(veilmatch.UsageError):
        misuse()


# Running


def test_a_folder_is_served_once(cli, running):
    done = cli("serve", running.config("server-b"), timeout=PATIENCE)
    assert refused(done, "server-b"), done.stderr


@pytest.mark.parametrize("by", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_a_party_cleanly(deployment, by):
    with deployment, deployment.open() as gallery:
        assert found(gallery, PEOPLE) == PEOPLE
        assert deployment.stop(by=by) == [0, 0, 0]
    for party in PARTIES:
        lines = map(json.loads, deployment.log(party).read_text().splitlines())
        assert "listening" in [line["message"] for line in lines]


def test_credentials_from_the_command_line(cli, running, tmp_path):
    client, config = tmp_path / "kiosk" / "client.toml", running.config("server-a")
    assert cli("client", "init", client.parent, running.public).returncode == 0
    set_keys(client, retry_seconds=0)
    add = (client.with_suffix(".crt"), "kiosk", "--role", "query", "--role", "enroll")
    assert refused(cli("client", "add", config, *add, "--role", "root"), "root")
    for server in SERVERS:
        assert cli("client", "add", running.config(server), *add, "--budget", 3).returncode == 0
    assert refused(cli("client", "add", config, add[0], "alias", *add[2:]), "kiosk")

    with running.open(client) as gallery:
        assert found(gallery, ["alice", "bob"]) == ["alice", "bob"]
        with pytest.raises(veilmatch.OverBudgetError):
            found(gallery, ["alice", "bob"])
        with pytest.raises(veilmatch.ForbiddenError, match="admin"):
            gallery.refresh()
        listed = {it["name"]: it for it in objects(cli("client", "list", config, "--json"))}
        assert sorted(listed["kiosk"]["roles"]) == ["enrol", "query"]
        assert (listed["kiosk"]["budget"], listed["kiosk"]["used"]) == (3, 2)

        assert refused(cli("client", "revoke", config, "nobody"), "nobody")
        assert cli("client", "revoke", config, "kiosk").returncode == 0
        with pytest.raises(veilmatch.UnauthenticatedError):
            gallery.verify("alice", sample("alice"))
    assert "kiosk: revoked; used 2 of 3;" in cli("client", "list", config).stdout


def test_unlock_lets_a_locked_id_verify_again(cli, deployment):
    deployment.configure(*SERVERS, max_failures=2)
    with deployment, deployment.open() as gallery:
        assert not any(gallery.verify("alice", sample("bob")) for _ in range(2))
        with pytest.raises(veilmatch.LockedError, match="alice"):
            gallery.verify("alice", sample("alice"))
        assert cli("unlock", deployment.client, "alice").returncode == 0
        assert gallery.verify("alice", sample("alice"))


def test_the_stock_fills_by_itself_and_is_bounded(deployment):
    deployment.configure("server-a", stock=3, max_stock=5)
    with deployment, deployment.open() as gallery:
        assert eventually(lambda: gallery.prepared == 3)
        enroll(gallery, ["dave"])
        assert found(gallery, ["dave", "stranger"]) == ["dave"]
        assert eventually(lambda: gallery.prepared == 3)
        gallery.prepare(2)
        with pytest.raises(veilmatch.LimitError, match="5 at most"):
            gallery.prepare(1)

        deployment.stop("dealer")
        for left in range(5, 0, -1):
            assert gallery.prepared == left
            assert gallery.identify(sample("dave")).ids == ["dave"]
        set_keys(deployment.client, retry_seconds=0)
        with pytest.raises(veilmatch.UnavailableError, match="dealer"):
            deployment.open().identify(sample("dave"))
        deployment.start("dealer")
        assert eventually(lambda: gallery.prepared == 3)


def varint(number):
    """A signed integer as it is stored."""
    rest = 2 * number if number >= 0 else -2 * number - 1
    septets = [rest >> shift & 127 for shift in range(0, rest.bit_length(), 7)]
    return bytes([*(septet | 128 for septet in septets[:-1]), septets[-1]])


@pytest.mark.parametrize(
    ("metric", "keyword", "bound"),
    [("cosine", "min_similarity", 0.0123456789), ("euclidean", "max_distance", 0.5323456789)],
)
def test_a_secret_bound_is_the_dealer_s_alone(cli, tmp_path, metric, keyword, bound):
    case = Case.deployable(metric, 32, DIM, 200)
    with Gallery.create(tmp_path / "gallery", **case.options | {keyword: bound}) as original:
        original.enroll(range(100), case.templates[:100])
        expected = oracle_decisions(original.spec, case.probes, case.templates)
    assert 0.1 < expected.mean() < 0.9

    deployment = Deployment.of(tmp_path / "gallery", tmp_path / "out", "--secret-bound")
    with deployment, deployment.open() as gallery:
        gallery.enroll(range(100, 200), case.templates[100:])
        np.testing.assert_array_equal(private_decisions(gallery, case.probes, 200), expected)
        verified = [gallery.verify(row, case.probes[0]).match for row in range(10)]
        assert verified == expected[0, :10].tolist()

        spec = gallery.spec
        assert (spec.secret_bound, spec.min_similarity, spec.max_distance) == (True, None, None)
        assert "secret bound" in repr(spec)
        assert "only the dealer knows" in cli("info", deployment.client).stdout
        with pytest.raises(veilmatch.UsageError, match="bound"):
            reference.decide(spec, case.probes[0], case.templates)
    if metric == "cosine":
        threshold = math.ceil(2 * bound * spec.scale**2)
    else:
        threshold = -math.floor((bound * spec.scale) ** 2)
    forms = [struct.pack("<d", bound), repr(bound).encode()]
    forms += [varint(threshold + rounding) for rounding in (0, 1)]
    # Random shares could hold so few bytes by chance.
    exposed = [path for path in holders(deployment.folder, forms) if not path.endswith(".seg")]
    assert exposed == ["dealer/data/manifest"]
    for text in (deployment.public.read_text(), deployment.client.read_text()):
        packed = base64.b64decode(re.search(r'gallery = "(.*)"', text)[1])
        assert not any(form in packed for form in forms)


def test_a_secret_bound_needs_a_known_range(cli, tmp_path):
    Gallery.create(
        tmp_path / "g", dim=DIM, metric="euclidean", max_distance=0.6, min_norm=1
    ).close()
    assert refused(cli("deploy", "g", "out", "--secret-bound", cwd=tmp_path), "--max-norm")
    assert files(tmp_path / "out") == {}


# Refresh, backup and restore


def shares(data, dim=DIM):
    """The entries of one server's 32-bit records, leaving out those that are erased."""
    segments = sorted((data / "shares").iterdir())
    words = np.concatenate([np.fromfile(path, "<u4", offset=HEADER_BYTES) for path in segments])
    rows = words.reshape(-1, dim + 1 + CHECKSUM_BYTES // 4)
    return rows[rows.any(axis=1), :dim]


def check_refresh(gallery, folder, a, b):
    twice = 2 * reference.quantize(gallery.spec, samples(PEOPLE)).astype("<u4")
    old_a, old_b = shares(a), shares(b)
    gallery.prepare(1)
    gallery.refresh()
    new_a, new_b = shares(a), shares(b)
    np.testing.assert_array_equal(old_a + old_b, twice)
    np.testing.assert_array_equal(new_a + new_b, twice)
    for mixed in (old_a + new_b, new_a + old_b):
        assert (mixed == twice).sum() <= 1
    assert holders(folder, [row.tobytes() for row in (*old_a, *old_b)]) == []

    assert gallery.ids() == ["alice", "bob", "carol"]
    assert found(gallery, [*PEOPLE, "stranger"]) == PEOPLE
    assert gallery.verify("bob", sample("bob/2"))
    assert gallery.remove("bob") == 2
    gallery.check()


def test_refresh_makes_an_old_share_useless(deployment):
    with deployment, deployment.open() as gallery:
        check_refresh(gallery, deployment.folder, *map(deployment.data, SERVERS))


def test_refresh_works_on_an_embedded_gallery(tmp_path):
    with create(tmp_path) as gallery:
        gallery.refresh()
        enroll(gallery, PEOPLE)
        check_refresh(gallery, tmp_path, *(tmp_path / server for server in SERVERS))


def test_backup_and_restore(cli, deployment, tmp_path):
    revoked = deployment.add_client("gone", ["query"])
    with deployment, deployment.open() as gallery:
        version = gallery.info()["version"]
        said = [cli("backup", deployment.config(p), tmp_path / p).stdout for p in PARTIES]
        assert [f"version {version} " in text for text in said] == [True, True, False]
        enroll(gallery, ["dave"])
        gallery.remove("alice")
        admin.client_revoke(deployment.config("server-b"), "gone")

        restore = ("restore", deployment.config("server-b"))
        assert refused(cli(*restore, tmp_path / "server-b"), "running")
        deployment.stop("server-b")
        assert refused(cli(*restore, tmp_path / "server-a"), "another party")
        assert f"version {version} " in cli(*restore, tmp_path / "server-b").stdout
        deployment.start("server-b")
        for use in (lambda: found(gallery, PEOPLE), lambda: enroll(gallery, ["erin"])):
            with pytest.raises(veilmatch.OutOfSyncError, match=r"(?i)server B.*restore"):
                use()

        deployment.stop("server-a")
        assert admin.restore(deployment.config("server-a"), tmp_path / "server-a") == version
        deployment.start("server-a")
        enroll(gallery, ["erin"])
        assert found(gallery, [*PEOPLE, "dave", "erin"]) == [*PEOPLE, "erin"]
        gallery.check()
        with pytest.raises(veilmatch.UnauthenticatedError):
            found(deployment.open(revoked), PEOPLE)


def test_backups_stand_in_for_lost_machines(deployment, tmp_path):
    with deployment, deployment.open() as gallery:
        enroll(gallery, ["dave"])
        for party in PARTIES:
            admin.backup(deployment.config(party), tmp_path / party)
        with pytest.raises(veilmatch.Error, match="dealer"):
            admin.backup(deployment.config("server-a"), tmp_path / "dealer")
    for party in PARTIES:
        shutil.rmtree(deployment.folder / party)
    with Deployment(tmp_path), deployment.open() as gallery:
        assert found(gallery, [*PEOPLE, "dave"]) == [*PEOPLE, "dave"]
