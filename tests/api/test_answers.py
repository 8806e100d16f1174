"""The four answers and both comparisons, from Python and the command line."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import veilmatch
from support import PATIENCE, SERVERS
from support.answers import COMPARISONS, EXPECTED, PROBES, REVEALS, answer, fields, on_a_line
from support.serving import deploy_copy, used
from veilmatch import Gallery, admin, reference


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    on_a_line(folder / "embedded").close()
    with deploy_copy(folder / "embedded", folder / "out") as deployment:
        yield deployment


@pytest.fixture(scope="module", params=["embedded", "deployed", "secret bound"])
def path(request, deployment, tmp_path_factory):
    embedded = deployment.folder.with_name("embedded")
    if request.param == "secret bound":
        with deploy_copy(
            embedded, tmp_path_factory.mktemp("secret") / "out", secret_bound=True
        ) as own:
            yield own.client
    else:
        yield embedded if request.param == "embedded" else deployment.client


@pytest.mark.parametrize("comparison", COMPARISONS)
@pytest.mark.parametrize("reveal", REVEALS)
def test_each_answer_tells_what_was_asked_and_no_more(path, reveal, comparison):
    query = {"reveal": reveal, "comparison": comparison}
    expected = [answer(reveal, *each) for each in EXPECTED.values()]
    with Gallery.open(path) as gallery:
        assert [fields(gallery.identify(probe, **query)) for probe in PROBES] == expected
        gallery.prepare(2, **query)
        # More than one pass, of which the first is prepared in part.
        found = gallery.identify_many(np.tile(PROBES, (8, 1)), **query)
        assert list(map(fields, found)) == expected * 8
        assert gallery.identify_many(np.empty((0, 1)), **query) == []


@pytest.mark.parametrize(
    ("reveal", "comparison"), list(zip(REVEALS, ["lean", "one-round"] * 2, strict=True))
)
def test_json_has_only_the_fields_of_the_answer(cli, path, tmp_path, reveal, comparison):
    np.save(source := tmp_path / "probes.npy", PROBES)
    done = cli("identify", path, source, "--reveal", reveal, "--comparison", comparison, "--json")
    assert done.returncode == 0, done.stderr
    expected = []
    for row, each in enumerate(EXPECTED.values()):
        match, ids, count = answer(reveal, *each)
        rest = {"any": {}, "count": {"count": count}}.get(reveal, {"ids": ids})
        expected.append({"probe": f"{source}:{row}", "match": match, **rest})
    assert list(map(json.loads, done.stdout.splitlines())) == expected


@pytest.mark.parametrize(
    ("reveal", "told"), [("any", "match"), ("count", "match: 2 ids"), ("best", "match: cy")]
)
def test_text_has_only_the_answer(cli, tmp_path, reveal, told):
    on_a_line(tmp_path / "g").close()
    np.save(tmp_path / "p.npy", [[15], [18]])
    done = cli("identify", "g", "p.npy", "--reveal", reveal, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, f"p.npy:0: {told}\np.npy:1: no match\n")


@pytest.mark.parametrize("comparison", ["one-round", "lean"])
def test_answers_follow_removals_down_to_an_empty_gallery(comparison):
    gallery = on_a_line(None)
    for leaving, ids, closest in [
        (["bo"], ["ann", "cy"], "ann"),
        (["ann", "di"], ["cy"], "cy"),
        (["cy"], [], None),
    ]:
        gallery.remove(leaving)
        for reveal in REVEALS:
            found = gallery.identify([13], reveal=reveal, comparison=comparison)
            assert fields(found) == answer(reveal, ids, closest)


def test_prepared_material_serves_only_its_own_kind_of_search():
    gallery = on_a_line(None)
    gallery.prepare(2, reveal="best", comparison="lean")
    assert gallery.identify([15], reveal="best", comparison="one-round").ids == ["cy"]
    assert gallery.identify([15], reveal="count", comparison="lean").count == 2
    assert gallery.prepared == 2
    assert gallery.identify([15], reveal="best", comparison="lean").ids == ["cy"]
    assert gallery.prepared == 1


@pytest.mark.slow
def test_the_comparison_follows_the_size_and_the_link(tmp_path):
    def rounds(gallery):
        costs = (gallery.identify([11], comparison=way).cost for way in COMPARISONS)
        return [cost.server_a.online.rounds for cost in costs]

    gallery = on_a_line(tmp_path / "g")
    auto, few, many = rounds(gallery)
    assert auto == few < many
    gallery.enroll(None, np.full((5000, 1), 30))
    assert rounds(gallery) == [many, few, many]
    for latency, mbit, chosen in [(100, 1000, few), (100, 1, many)]:
        link = {"link_latency_ms": latency, "link_mbit": mbit}
        with (
            deploy_copy(tmp_path / "g", tmp_path / str(mbit), **link) as far,
            far.open() as deployed,
        ):
            assert rounds(deployed) == [chosen, few, many]


@pytest.mark.parametrize(
    ("option", "hint"),
    [
        ({"reveal": "score"}, "best"),
        ({"reveal": None}, "best"),
        ({"reveal": ["ids"]}, "best"),
        ({"comparison": "fast"}, "lean"),
        ({"comparison": 1}, "lean"),
    ],
)
def test_a_bad_option_is_refused_with_the_choices(option, hint):
    gallery = on_a_line(None)
    for call, argument in [
        (gallery.identify, [10]),
        (gallery.identify_many, np.empty((0, 1))),
        (gallery.prepare, 1),
    ]:
        with pytest.raises(veilmatch.UsageError, match=f"{next(iter(option))}.*{hint}"):
            call(argument, **option)


@pytest.mark.parametrize("flag", ["--reveal", "--comparison"])
def test_a_bad_flag_is_refused_before_any_source_is_read(cli, tmp_path, flag):
    on_a_line(tmp_path).close()
    done = cli("identify", tmp_path, "missing.npy", flag, "score", "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (2, "usage")


def restrict(deployment, client, server, reveal, roles="query"):
    certificate, name = client.with_name("client.crt"), client.parent.name
    admin.client_add(deployment.config(server), certificate, name, roles, reveal=reveal)


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("allowed", REVEALS)
def test_either_server_can_forbid_an_answer(deployment, server, allowed):
    client = deployment.add_client(f"{allowed}-{server}", ["query"])
    restrict(deployment, client, server, allowed)
    with deployment.open(client) as gallery:
        for reveal in set(REVEALS) - {allowed}:
            cause = f"needs the answer {reveal} .* server {server[-1].upper()} .* only {allowed}"
            with pytest.raises(veilmatch.ForbiddenError, match=cause):
                gallery.identify([15], reveal=reveal)
            with pytest.raises(veilmatch.ForbiddenError, match=cause):
                gallery.prepare(reveal=reveal)
        assert fields(gallery.identify([15], reveal=allowed)) == answer(allowed, *EXPECTED[15])


def test_verifying_takes_the_answer_ids_or_its_own_role(cli, deployment):
    client = deployment.add_client("counter", ["query"])
    config, certificate = deployment.config("server-b"), client.with_name("client.crt")
    flags = ["--role", "query", "--reveal", "any", "--reveal", "count"]
    assert cli("client", "add", config, certificate, "counter", *flags).returncode == 0
    assert "counter: query; may ask for any, count;" in cli("client", "list", config).stdout
    with deployment.open(client) as gallery:
        with pytest.raises(veilmatch.ForbiddenError, match="needs the answer ids to verify"):
            gallery.verify("cy", [15])
        with pytest.raises(veilmatch.ForbiddenError, match="needs the answer ids to verify"):
            gallery.challenge("cy")
        restrict(deployment, client, "server-b", "any", ["query", "verify"])
        assert gallery.verify("cy", [15])
    for bad in ("score", []):
        with pytest.raises(veilmatch.Error, match="ids, any, count or best"):
            restrict(deployment, client, "server-b", bad)


def test_a_batch_beyond_the_budget_is_refused_and_each_answer_is_audited(deployment):
    with deployment.open(deployment.add_client("thrifty", ["query"], budget=8)) as gallery:
        with pytest.raises(veilmatch.OverBudgetError, match=r"has 8 of .* asked for 9"):
            gallery.identify_many(PROBES, reveal="any")
        assert gallery.identify_many([]) == []
        assert used(deployment, "thrifty") == [0, 0]
        for reveal in REVEALS:
            assert all(gallery.identify_many(PROBES[:2], reveal=reveal))
        assert used(deployment, "thrifty") == [8, 8]
    served = [
        (entry["operation"], entry["count"])
        for entry in deployment.audit("server-b")
        if (entry["client"], entry["outcome"]) == ("thrifty", "ok") and "count" in entry
    ]
    names = ["identify", "identify-any", "identify-count", "identify-best"]
    assert served == [(name, 2) for name in names]


@pytest.mark.parametrize("deployed", [False, True], ids=["embedded", "deployed"])
@pytest.mark.slow
def test_threads_that_share_a_pass_each_get_their_own_answer(tmp_path, deployed):
    generator = np.random.default_rng(0)
    # Clusters of five templates, which belong to two or three ids.
    templates = generator.normal(size=(600, 128)).repeat(5, axis=0)
    templates += 0.3 * generator.normal(size=templates.shape)
    owners = (np.arange(len(templates)) // 2).astype(str)
    gallery = Gallery.create(tmp_path / "g", dim=128, metric="cosine", min_similarity=0.91)
    gallery.enroll(owners, templates)
    # Smaller galleries are not worth sharing a pass over.
    assert gallery.spec.record_bytes * len(templates) > 1 << 20

    probes = templates[::50] + 0.2 * generator.normal(size=(60, 128))
    probes[::4] *= -1
    truths = []
    for probe in probes:
        ids = owners[reference.decide(gallery.spec, probe, templates)].tolist()
        closest = reference.best(gallery.spec, probe, templates)
        truths.append((list(dict.fromkeys(ids)), None if closest is None else owners[closest]))
    assert {len(ids) for ids, _ in truths} >= {0, 1, 2, 3}

    queries = list(itertools.product(REVEALS, COMPARISONS))
    together = threading.Barrier(len(queries), timeout=PATIENCE)

    def search(gallery, number):
        reveal, comparison = queries[number]
        together.wait()
        for turn in range(8):
            rows = (7 * number + 5 * turn + np.arange(1 + (number + turn) % 3)) % len(probes)
            found = gallery.identify_many(probes[rows], reveal=reveal, comparison=comparison)
            assert list(map(fields, found)) == [answer(reveal, *truths[row]) for row in rows]

    def crowd(gallery):
        with ThreadPoolExecutor(len(queries)) as pool:
            list(pool.map(search, itertools.repeat(gallery), range(len(queries))))

    if deployed:
        with (
            deploy_copy(tmp_path / "g", tmp_path / "out") as deployment,
            deployment.open() as remote,
        ):
            crowd(remote)
    else:
        crowd(gallery)


def test_best_gives_the_plaintext_rank_1_on_lfw(data):
    with np.load(data / "face_lfw" / "lfw_dlib.npz") as archive:
        embeddings, labels = archive["embeddings"], archive["labels"].astype(str)
    firsts = np.unique(labels, return_index=True)[1]
    ids, templates = labels[firsts], embeddings[firsts]
    probes, owners = np.delete(embeddings, firsts, axis=0), np.delete(labels, firsts)
    gallery = Gallery.create(None, dim=128, metric="cosine", min_similarity=-1)
    gallery.enroll(ids, templates)

    found = np.concatenate([each.ids for each in gallery.identify_many(probes, reveal="best")])
    assert len(found) == 7484
    assert np.mean(found == owners) == pytest.approx(0.8895, abs=0.001)
    sample = [reference.best(gallery.spec, probe, templates) for probe in probes[::50]]
    assert found[::50].tolist() == ids[sample].tolist()
