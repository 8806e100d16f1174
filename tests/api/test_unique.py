"""Enrolling only people who are not present under another id."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import veilmatch
from support import FORK, PATIENCE, SERVERS, in_children
from support.serving import deploy_copy, used
from veilmatch import Gallery, admin, reference


def on_a_line(path):
    """A gallery in which two places match if they are at most 2 apart."""
    return Gallery.create(
        path, dim=1, metric="euclidean", max_distance=2, min_norm=2, max_norm=2000
    )


def column(places):
    """Away from zero, which no deployment admits."""
    return np.array(places, float)[:, None] + 100


def add(gallery, ids, places, **options):
    """Enrols uniquely, and returns the ids of the rows left out."""
    before = gallery.info()["templates"]
    report = gallery.enroll(list(ids), column(places), unique=True, **options)
    assert report.enrolled + report.skipped + report.refused == len(places)
    if not options.get("replace"):
        assert gallery.info()["templates"] == before + report.enrolled
    return list(report.duplicates)


@pytest.fixture(scope="module")
def deployments(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unique")
    on_a_line(folder / "g").close()
    with (
        deploy_copy(folder / "g", folder / "open") as plain,
        deploy_copy(folder / "g", folder / "secret", secret_bound=True) as secret,
    ):
        yield {"deployed": plain, "secret bound": secret}


@pytest.fixture(params=["embedded", "deployed", "secret bound"])
def path(request, deployments, tmp_path):
    """Of an empty gallery."""
    if request.param == "embedded":
        on_a_line(tmp_path / "g").close()
        return tmp_path / "g"
    with deployments[request.param].open() as gallery:
        gallery.remove(gallery.ids())
    return deployments[request.param].client


@pytest.fixture
def gallery(path):
    with Gallery.open(path) as gallery:
        yield gallery


@pytest.mark.slow
def test_whoever_is_in_the_gallery_is_left_out_until_removed(gallery):
    assert add(gallery, "a", [0]) == []
    assert add(gallery, "bcd", [2, -3, 10]) == ["b"]
    version = gallery.info()["version"]
    assert add(gallery, "ef", [0, 10]) == ["e", "f"]
    assert (gallery.ids(), gallery.info()["version"]) == (list("acd"), version)
    gallery.remove("a")
    assert add(gallery, "b", [2]) == []
    assert gallery.identify(column([0])).ids == ["b"]


def test_the_first_of_a_batch_wins_and_a_refused_row_blocks_nobody(gallery):
    # Each matches its neighbours in the chain, and no others.
    assert add(gallery, "abcde", [0, 2, 4, 6, 8]) == ["b", "d"]
    assert add(gallery, "fg", [10, 12]) == ["f"]
    assert gallery.ids() == list("aceg")


def test_a_long_batch_equals_enrolling_one_by_one_in_the_clear(gallery):
    places = np.random.default_rng(0).integers(0, 500, 150)
    spec, kept = on_a_line(None).spec, [0]
    for row in range(1, len(places)):
        if not reference.decide(spec, column([places[row]]), column(places[kept])).any():
            kept.append(row)
    left_out = sorted(set(range(len(places))) - set(kept))
    # Some are like nobody but a person of an earlier pass.
    assert any(
        all(abs(places[row] - places[other]) > 2 for other in kept if other >= 64)
        for row in left_out
        if row >= 64
    )
    assert add(gallery, range(len(places)), places) == list(map(str, left_out))
    assert gallery.ids() == list(map(str, kept))


def test_a_person_is_taken_or_left_with_all_their_templates(gallery):
    assert add(gallery, "aab", [0, 1, 50]) == []
    assert add(gallery, "ccdcd", [20, 51, 20, 30, 21]) == ["c", "c", "c"]
    assert gallery.ids() == list("abd")
    # Their own templates are no duplicates of each other, even across passes.
    assert add(gallery, "e" * 70 + "f", [100] * 71) == ["f"]


def test_a_persons_templates_stay_together_at_the_end_of_a_pass(gallery):
    ids, places = [*range(63), "twin", "twin"], [*range(0, 630, 10), 1000, 0]
    assert add(gallery, ids, places) == ["twin", "twin"]


def test_an_id_may_match_itself_but_not_another(gallery):
    assert add(gallery, "ab", [0, 10]) == []
    with pytest.raises(veilmatch.DuplicateIdError):
        add(gallery, "a", [0])
    assert add(gallery, "abc", [1, 1, 11], skip_existing=True) == ["c"]
    assert add(gallery, "ab", [1, -1], append=True) == ["b"]
    assert add(gallery, "ab", [9, 12], replace=True) == ["a"]
    found = gallery.identify_many(column([-2, 3, 8, 14]))
    assert [each.ids for each in found] == [["a"], ["a"], [], ["b"]]


def test_duplicates_and_bad_rows_keep_their_places(gallery):
    assert add(gallery, "a", [0]) == []
    ids, places, errors = "baced\0fg", [np.nan, 30, 1, 10, 9999, 20, 11, 20], []
    assert add(gallery, ids, places, on_error=errors.append) == ["c", "f"]
    assert sorted((str(error).partition(" (id")[0], error.code) for error in errors) == [
        ("templates, row 0", "invalid-template"),
        ("templates, row 1", "duplicate-id"),
        ("templates, row 2", "not-unique"),
        ("templates, row 4", "invalid-template"),
        ("templates, row 5", "invalid-id"),
        ("templates, row 6", "not-unique"),
    ]
    assert isinstance(errors[-1], veilmatch.NotUniqueError)
    assert str(errors[-1]).startswith("templates, row 6 (id 'f'): this person is present already")
    assert gallery.ids() == list("aeg")


def test_the_command_names_each_duplicate_by_its_file(cli, tmp_path):
    on_a_line(tmp_path / "g").close()
    np.savez(tmp_path / "one.npz", embeddings=column([0, 10]), ids=["a", "b"])
    np.savez(tmp_path / "two.npz", embeddings=column([20, 11]), ids=["c", "d"])
    command = partial(cli, "enroll", "g", "one.npz", "two.npz", "--unique", cwd=tmp_path)

    done = command("--all-or-nothing")
    assert (done.returncode, done.stdout) == (2, "")
    assert "two.npz, row 1 (id 'd')" in done.stderr
    assert "note: nothing was enrolled" in done.stderr
    assert Gallery.open(tmp_path / "g").ids() == []

    done = command("--json")
    refusal, summary = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, refusal["error"]["code"]) == (2, "not-unique")
    assert refusal["error"]["message"].startswith("two.npz, row 1 (id 'd')")
    assert summary == {"enrolled": 3, "skipped": 0, "refused": 1, "duplicates": ["d"]}
    assert Gallery.open(tmp_path / "g").ids() == list("abc")


def test_whom_each_duplicate_matches_is_told_on_request(gallery):
    enroll = partial(gallery.enroll, unique=True, reveal="ids")
    assert enroll(list("ab"), column([0, 4])).duplicate_of == {}
    report = enroll(list("cdeffa"), column([2, 10, 11, 50, 5, 2]), append=True)
    assert report.duplicate_of == {"c": ["a", "b"], "e": ["d"], "f": ["b"], "a": ["b"]}
    assert gallery.enroll("g", column([0]), unique=True).duplicate_of is None
    with pytest.raises(veilmatch.UsageError, match="unique=True"):
        gallery.enroll("h", column([99]), reveal="ids")


def test_a_client_that_may_not_ask_for_ids_enrols_and_is_told_so(deployments):
    deployment = deployments["deployed"]
    client = deployment.add_client("blind", ["enrol", "query"])
    certificate, config = client.with_name("client.crt"), deployment.config("server-b")
    admin.client_add(config, certificate, "blind", ["enrol", "query"], reveal="any")
    with deployment.open(client) as gallery:
        gallery.remove(gallery.ids())
        report = gallery.enroll(list("ab"), column([0, 1]), unique=True, reveal="ids")
        assert (report.duplicates, report.duplicate_of, gallery.ids()) == (("b",), None, ["a"])
        assert "the enrolment is made" in report.warning


def test_the_command_lists_who_was_turned_away_and_whom_they_match(cli, tmp_path):
    on_a_line(tmp_path / "g").close()
    np.savez(tmp_path / "all.npz", embeddings=column([0, 10, 11, np.nan]), ids=list("abcd"))
    np.savez(tmp_path / "new.npz", embeddings=column([50]), ids=["e"])
    command = partial(cli, "enroll", "g", "--unique", "--skip-existing", cwd=tmp_path)

    done = command("all.npz", "gone.npz", "--reveal", "ids", "--json")
    *errors, summary = map(json.loads, done.stdout.splitlines())
    assert [(each["item"], each.get("id"), each["error"]["code"]) for each in errors] == [
        ("gone.npz", None, "invalid-source"),
        ("all.npz:3", "d", "invalid-template"),
        ("all.npz:2", "c", "not-unique"),
    ]
    assert summary["duplicate_of"] == {"c": ["b"]}
    assert command("all.npz", "--reveal", "ids").stdout.startswith("c: duplicate of b\n")
    assert json.loads(command("new.npz", "--json").stdout)["duplicates"] == []


@pytest.mark.parametrize("cause", [KeyboardInterrupt, veilmatch.UnavailableError])
def test_an_enrolment_that_is_cut_short_says_that_nothing_was_enrolled(gallery, cause):
    def stop(_):
        raise cause

    with pytest.raises(cause) as raised:
        add(gallery, "ab", [0, 1], on_error=stop)
    assert raised.value.__notes__[0].startswith("nothing was enrolled")
    assert gallery.ids() == []


@pytest.mark.parametrize("how", ["one handle", "threads", "processes"])
def test_of_simultaneous_enrolments_of_one_person_exactly_one_wins(path, gallery, how):
    people, rivals = range(0, 60, 10), "xyz"
    together = (FORK if how == "processes" else threading).Barrier(len(rivals), timeout=PATIENCE)

    def compete(rival):
        own, won = gallery if how == "one handle" else Gallery.open(path), []
        for place in people:
            together.wait()
            id = f"{rival}{place}"
            won += [id] * own.enroll(
                id, column([place + rivals.index(rival)]), unique=True
            ).enrolled
        return won

    if how == "processes":
        wins = in_children(*(partial(compete, rival) for rival in rivals))
    else:
        with ThreadPoolExecutor(len(rivals)) as pool:
            wins = list(pool.map(compete, rivals))
    winners = sorted((id for won in wins for id in won), key=lambda id: int(id[1:]))
    assert [int(id[1:]) for id in winners] == list(people)
    assert gallery.ids() == winners


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.slow
def test_it_takes_the_right_to_ask_for_any_and_is_charged(deployments, server):
    deployment, name = deployments["deployed"], f"desk-{server}"
    client = deployment.add_client(name, ["enrol", "query"])
    register = partial(
        admin.client_add, deployment.config(server), client.with_name("client.crt"), name
    )
    with deployment.open(client) as gallery:
        gallery.remove(gallery.ids())
        register("enrol")
        with pytest.raises(veilmatch.ForbiddenError, match=r"query role .* to enrol uniquely"):
            add(gallery, "a", [0])
        register(["enrol", "query"], reveal=["ids", "count", "best"])
        with pytest.raises(veilmatch.ForbiddenError, match="answer any to enrol uniquely"):
            add(gallery, "a", [0])

        register(["enrol", "query"], reveal="any", budget=4)
        assert add(gallery, "abc", [0, 1, 10]) == ["b"]
        assert used(deployment, name)[SERVERS.index(server)] == 3
        with pytest.raises(veilmatch.OverBudgetError):
            add(gallery, "de", [20, 30])
        # Leaving one id out of the search would tell whether that id is the match.
        for existing in ("append", "replace"):
            with pytest.raises(veilmatch.ForbiddenError, match="answer ids"):
                add(gallery, "a", [0], **{existing: True})
        assert gallery.ids() == ["a", "c"]
    assert "screen" in {entry["operation"] for entry in deployment.audit(server)}


@pytest.mark.parametrize("saved", [False, True])
def test_a_fingerprint_is_one_probe_and_one_duplicate(data, tmp_path, saved):
    """Its other rotations match prints that a search for it does not."""
    prints = sorted((data / "finger_fvc2002/img").glob("10[12]_*.png"))
    names = [path.stem for path in prints]
    gallery, searched = (
        Gallery.create(None, model="fingercode", min_similarity=0.88) for _ in "ab"
    )
    expected = []
    for name, path in zip(names, prints, strict=True):
        expected.append(name) if searched.identify(path).match else searched.enroll(name, path)
    if saved:
        veilmatch.embed(prints, ids=names, model="fingercode").save(tmp_path / "prints.npz")
        names, prints = None, tmp_path / "prints.npz"
    report = gallery.enroll(names, prints, unique=True)
    assert list(report.duplicates) == expected != []
    assert (report.refused, report.enrolled) == (len(expected), 7 * (16 - len(expected)))
