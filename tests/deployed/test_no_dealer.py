"""A gallery whose two servers make their own material, embedded and deployed."""

import json
import re
import shutil

import numpy as np
import pytest

import veilmatch
from support import (
    CHECKSUM_BYTES,
    DIM,
    HEADER_BYTES,
    ROOT,
    SERVERS,
    enroll,
    found,
    in_children,
    overwrite,
    records,
    sample,
    samples,
    segment,
)
from support.answers import EXPECTED, LINE, OWNERS, PLACES, PROBES, REVEALS, answer, fields
from support.deployment import eventually
from support.metrics import Case, every_kind, oracle_decisions, private_decisions
from support.serving import PEOPLE, Quick, assert_serves, impatient
from veilmatch import Gallery, Sealer, admin, reference
from veilmatch._bench import no_dealer
from veilmatch._bench.trial import free_addresses

FLAGS = ["--dim", DIM, "--metric", "cosine", "--min-similarity", 0.95, "--no-dealer"]


def create(path, **keywords):
    gallery = Gallery.create(
        path, dim=DIM, metric="cosine", min_similarity=0.95, dealer=False, **keywords
    )
    enroll(gallery, PEOPLE)
    return gallery


def deploy(gallery, out):
    a, b = free_addresses(2)
    admin.deploy(gallery, out, server_a=a, server_b=b)
    return Quick(out)


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def alone(case, **keywords):
    case.options |= {"dealer": False, **keywords}
    return case


@every_kind
def test_decisions_are_the_oracles(metric, ring_bits):
    case = alone(Case.draw(metric, ring_bits, 33, 131, probes=3))
    gallery, oracle = case.enrolled(), case.oracle()
    np.testing.assert_array_equal(case.search(gallery), oracle)
    assert [gallery.verify(7, probe).match for probe in case.probes] == oracle[:, 7].tolist()


def test_compact_decisions_are_the_oracles():
    case = alone(Case.draw("cosine", 32, 33, 131), precision="compact")
    case.ring_bits = 16
    np.testing.assert_array_equal(case.search(case.enrolled()), case.oracle())


def test_iris_decisions_are_the_oracles():
    rng = np.random.default_rng(0)
    codes = rng.choice(np.array([-1, -1, 0, 1, 1], np.int8), (9, 1024))
    turned = [
        np.roll(codes[row].reshape(16, -1, 4), by, axis=1) for row, by in enumerate([-2, 2, 3])
    ]
    probes = np.reshape(turned, (3, -1))
    gallery = Gallery.create(
        None, dim=1024, metric="masked-hamming", max_distance=0.3, max_shift=2, dealer=False
    )
    gallery.enroll(None, codes)
    gallery.prepare(1)
    oracle = oracle_decisions(gallery.spec, probes, codes)
    assert np.argwhere(oracle).tolist() == [[0, 0], [1, 1]]
    np.testing.assert_array_equal(private_decisions(gallery, probes, len(codes)), oracle)


def test_real_faces_are_decided_as_the_oracle_does():
    with np.load(ROOT / "python" / "veilmatch" / "data" / "london.npz") as faces:
        templates, probes = faces["neutral"], faces["smiling"][:8]
    gallery = Gallery.create(None, dim=128, metric="cosine", min_similarity=0.93, dealer=False)
    gallery.enroll(None, templates)
    oracle = oracle_decisions(gallery.spec, probes, templates)
    assert 0 < oracle.sum() < oracle.size
    np.testing.assert_array_equal(private_decisions(gallery, probes, len(templates)), oracle)


def test_a_mixed_batch_over_several_stretches_with_gaps():
    case = alone(Case.draw("cosine", 32, 3, 2 * 8192 + 70, probes=64))
    gallery, oracle = case.enrolled(), case.oracle()
    gallery.remove([5, 8200])
    oracle[:, [5, 8200]] = False
    gallery.prepare(3)
    np.testing.assert_array_equal(case.search(gallery), oracle)
    assert gallery.prepared == 0
    best = reference.best(gallery.spec, case.probes[0], case.templates)
    assert gallery.identify(case.probes[0], reveal="best").ids == [str(best)]


@pytest.fixture(scope="module", params=["embedded", "deployed"])
def line(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    with Gallery.create(folder / "embedded", **LINE, dealer=False) as gallery:
        gallery.enroll(OWNERS, np.array(PLACES)[:, None])
        if request.param == "embedded":
            yield gallery
            return
    with deploy(folder / "embedded", folder / "out") as deployment, deployment.open() as gallery:
        yield gallery


@pytest.mark.parametrize("reveal", REVEALS)
def test_each_answer_prepared_or_not(line, reveal):
    expected = [answer(reveal, *each) for each in EXPECTED.values()]
    line.prepare(2, reveal=reveal)
    assert list(map(fields, line.identify_many(PROBES, reveal=reveal))) == expected
    assert fields(line.identify(PROBES[2], reveal=reveal)) == expected[2]


def test_the_one_round_comparison_is_refused(line):
    with pytest.raises(veilmatch.UsageError, match="no dealer"):
        line.identify(PROBES[0], comparison="one-round")
    with pytest.raises(veilmatch.UsageError, match="no dealer"):
        line.prepare(comparison="one-round")


@pytest.mark.parametrize("reveal", REVEALS)
def test_an_empty_gallery_matches_nobody(reveal):
    gallery = Gallery.create(None, dim=2, metric="cosine", min_similarity=-1, dealer=False)
    gallery.prepare(1, reveal=reveal)
    assert not any(gallery.identify_many([[1, 0], [0, 1]], reveal=reveal))


def test_changes_keep_the_answers_right_and_drop_the_stock(tmp_path):
    gallery, everyone = create(tmp_path / "gallery"), [*PEOPLE, "dave", "erin"]
    report = gallery.enroll(["dave", "robert"], samples(["dave", "bob"]), unique=True)
    assert (report.enrolled, report.duplicates) == (1, ("robert",))
    enroll(gallery, ["erin"], trusted=True)
    gallery.remove("alice")
    gallery.prepare(1)
    gallery.refresh()
    assert gallery.prepared == 0
    gallery.check()
    assert found(Gallery.open(tmp_path / "gallery"), everyone) == everyone[1:]
    gallery.set_bound(min_similarity=-1)
    assert gallery.identify(sample("alice"), reveal="count").count == 4


def test_a_store_is_random_and_a_refresh_replaces_all_of_it(tmp_path):
    gallery = Gallery.create(tmp_path, dim=512, metric="hamming", max_distance=1, dealer=False)
    gallery.enroll(None, np.zeros((8, 512)))

    def shares():
        stores = (records(tmp_path, server, gallery.spec)[-8:] for server in SERVERS)
        return [store[:, :-CHECKSUM_BYTES].copy().view(np.uint32) for store in stores]

    before = shares()
    gallery.refresh()
    after = shares()
    assert not (before[0] + before[1]).any()
    assert not (after[0] + after[1]).any()
    for words in [*before, *after, before[0] + after[1]]:
        assert abs(np.unpackbits(words.view(np.uint8)).mean() - 0.5) < 0.01


@pytest.mark.parametrize("server", SERVERS)
def test_a_damaged_share_is_an_error_in_either_phase(tmp_path, server):
    gallery = create(tmp_path)
    gallery.prepare(1)
    overwrite(segment(tmp_path, server), HEADER_BYTES + 8, b"damage!!")
    with pytest.raises(veilmatch.CorruptionError):
        gallery.identify(sample("bob"))
    with pytest.raises(veilmatch.CorruptionError):
        gallery.prepare(1)


def test_a_server_of_another_gallery_is_refused(tmp_path):
    for name in ("one", "other"):
        create(tmp_path / name).close()
    shutil.rmtree(tmp_path / "one" / "server-b")
    shutil.copytree(tmp_path / "other" / "server-b", tmp_path / "one" / "server-b")
    with pytest.raises(veilmatch.Error, match="different galleries"):
        Gallery.open(tmp_path / "one")


def test_a_prepared_search_is_used_once_and_leaves_little_online():
    gallery = create(None)
    gallery.prepare(1)
    assert in_children(lambda: gallery.prepared) == [0]
    cost = gallery.identify(sample("bob")).cost
    assert gallery.prepared == 0
    assert cost.server_a.online.bytes_sent < 4000 < 100_000 < cost.server_a.offline.bytes_sent
    assert not any(
        figure for usage in cost.as_dict()["dealer"].values() for figure in usage.values()
    )


def test_the_command_line(cli, tmp_path):
    gallery, out = tmp_path / "gallery", tmp_path / "out"
    assert "with no dealer" in cli("init", gallery, *FLAGS).stdout
    assert names_in(gallery) == {*SERVERS, "locks"}
    np.savez(tmp_path / "people.npz", embeddings=samples(PEOPLE), ids=PEOPLE)
    assert cli("enroll", gallery, tmp_path / "people.npz", "--unique").returncode == 0
    lines = cli("identify", gallery, tmp_path / "people.npz", "--json").stdout.splitlines()
    assert [json.loads(line)["ids"] for line in lines] == [[name] for name in PEOPLE]
    assert json.loads(cli("info", gallery, "--json").stdout)["dealer"] is False

    for refused in [
        cli("init", tmp_path / "guarded", *FLAGS, "--security", "malicious"),
        cli("deploy", gallery, out, "--secret-bound"),
        cli("deploy", gallery, out, "--dealer", "127.0.0.1:7403"),
    ]:
        assert refused.returncode == 2
        assert re.search("needs a dealer|has none|has no dealer", refused.stderr)
    assert cli("deploy", gallery, out).stdout.count("veilmatch serve") == 2
    assert names_in(out) == {*SERVERS, "client.toml", "client.crt", "deployment.toml"}


@pytest.mark.parametrize(("founder", "other"), [SERVERS, SERVERS[::-1]])
def test_either_server_founds_a_deployment(tmp_path, founder, other):
    deployment, spec = Quick(tmp_path), create(None).spec
    for party, address in zip([*SERVERS, "dealer"], free_addresses(3), strict=True):
        admin.party_init(tmp_path / party, party, address)
    card, dealers = (tmp_path / party / f"{party}.card" for party in (other, "dealer"))
    with pytest.raises(veilmatch.Error, match="a server founds"):
        admin.party_found(deployment.config("dealer"), [card], spec)
    with pytest.raises(veilmatch.Error, match="no dealer"):
        admin.party_found(deployment.config(founder), [card, dealers], spec)

    fingerprint = admin.party_found(deployment.config(founder), [card], spec)
    public = tmp_path / founder / "deployment.toml"
    assert admin.party_join(deployment.config(other), public) == fingerprint
    with pytest.raises(veilmatch.Error, match="no dealer"):
        admin.trust(public, dealers)
    shutil.rmtree(tmp_path / "dealer")
    shutil.copy(public, deployment.public)
    with deployment, deployment.open(deployment.add_client("app", ["query", "enrol"])) as gallery:
        enroll(gallery, PEOPLE, unique=True)
        assert found(gallery, [*PEOPLE, "stranger"]) == PEOPLE


def test_a_deployment_is_looked_after_as_any_other(tmp_path):
    create(tmp_path / "embedded").close()
    with deploy(tmp_path / "embedded", tmp_path / "out") as deployment:
        gallery = impatient(deployment)
        assert eventually(lambda: gallery.prepared > 0)
        assert gallery.info()["dealer"] is False
        assert gallery.verify("bob", sample("bob"))
        envelope = Sealer(deployment.public).seal(gallery.challenge("bob"), sample("bob"), id="bob")
        assert gallery.verify_sealed("bob", envelope)

        for server in SERVERS:
            admin.backup(deployment.config(server), tmp_path / server)
        gallery.refresh()
        gallery.remove("bob")
        assert found(gallery, PEOPLE) == ["alice", "carol"]
        deployment.kill("server-b")
        with pytest.raises(veilmatch.UnavailableError):
            gallery.identify(sample("alice"))

        deployment.kill()
        for server in SERVERS:
            admin.restore(deployment.config(server), tmp_path / server)
        admin.party_rekey(deployment.config("server-b"))
        for file in (deployment.folder / "server-a" / "deployment.toml", deployment.client):
            admin.trust(file, deployment.folder / "server-b" / "server-b.card")
        deployment.revive()
        assert_serves(deployment)


def test_the_benchmark_reports_every_figure(cli):
    done = cli("bench", "no-dealer", "--records", 100, "--dim", 8, "--json")
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    assert {"total", "offline", "online", "online_with_dealer"} <= figures["ns_per_record"].keys()
    assert min(figures["bytes_per_record"].values()) > 0
    assert "TenSEAL" in "".join(no_dealer.render(figures))
