"""Changing a gallery's bound, with nobody enrolled again."""

import numpy as np
import pytest

import veilmatch
from support import SERVERS, segment
from support.deployment import Deployment
from veilmatch import Gallery, reference

LINE = np.array([[10.0], [11.0], [12.0], [13.0]])


def on_a_line(path):
    gallery = Gallery.create(
        path, dim=1, metric="euclidean", max_distance=1, min_norm=4, max_norm=16
    )
    gallery.enroll(list("abcd"), LINE)
    return gallery


@pytest.mark.parametrize(
    ("spec", "keyword", "bounds"),
    [
        ({"metric": "cosine"}, "min_similarity", [0.5, 0.9, 1.0, -1.0, 0.0]),
        ({"metric": "cosine", "precision": "compact"}, "min_similarity", [0.5, 1.0, -1.0, 0.2]),
        ({"metric": "inner-product"}, "min_similarity", [3, 1000, -2, 0]),
        ({"metric": "euclidean"}, "max_distance", [3, 0, 2, 5000]),
        ({"metric": "euclidean", "max_norm": 8}, "max_distance", [3, 0, 4, 16]),
        ({"metric": "mahalanobis", "covariance": np.eye(64) + 1}, "max_distance", [4, 3, 50]),
        ({"metric": "hamming"}, "max_distance", [10, 0, 64, 14]),
        ({"metric": "masked-hamming", "min_overlap": 1}, "max_distance", [0.2, 0.0, 0.25, 1.0]),
    ],
)
def test_decisions_follow_each_new_bound(spec, keyword, bounds):
    templates = (np.random.default_rng(0).random((200, 64)) < 0.12) * 1.0
    templates[:, 0] = 1
    if spec["metric"] == "masked-hamming":
        templates = 2 * templates - 1
    gallery = Gallery.create(None, dim=64, **spec, **{keyword: bounds[0]})
    gallery.enroll(None, templates)
    scale, counts = gallery.spec.scale, set()
    for bound in bounds:
        gallery.prepare()
        gallery.set_bound(**{keyword: bound})
        assert (getattr(gallery.spec, keyword), gallery.spec.scale) == (bound, scale)
        fresh = veilmatch.Spec(dim=64, **spec, **{keyword: bound})
        expected = np.flatnonzero(reference.decide(fresh, templates[0], templates))
        assert gallery.identify(templates[0]).ids == list(map(str, expected)), bound
        assert gallery.verify(1, templates[0]).match == (1 in expected)
        counts.add(len(expected))
    assert len(counts) >= 3


@pytest.mark.parametrize("bounds", [[0.9, 1.0, 0.7], [1.0, 0.7, 0.9, 1.0]])
def test_a_cosine_bound_of_one_can_come_and_go(bounds):
    """That bound alone is decided as a distance."""
    gallery = Gallery.create(None, dim=2, metric="cosine", min_similarity=bounds[0])
    gallery.enroll(["same", "near"], [[1, 0], [0.8, 0.6]])
    for bound in bounds[1:]:
        gallery.set_bound(min_similarity=bound)
        assert gallery.identify([1, 0]).ids == ["same", "near"][: 1 + (bound < 0.8)]
        assert gallery.verify("near", [1, 0]).match == (bound < 0.8)


def test_it_lasts_reaches_other_handles_and_touches_no_share(tmp_path):
    gallery = on_a_line(tmp_path)
    other = Gallery.open(tmp_path)
    other.prepare()
    shares = [segment(tmp_path, server).read_bytes() for server in SERVERS]
    gallery.set_bound(max_distance=2, gallery_size=500)

    assert other.identify([10]).ids == ["a", "b", "c"]
    assert [segment(tmp_path, server).read_bytes() for server in SERVERS] == shares
    other.enroll("e", [8])
    other.refresh()
    reopened = Gallery.open(tmp_path)
    assert (reopened.spec.max_distance, reopened.spec.gallery_size) == (2, 500)
    assert reopened.identify([10]).ids == ["a", "b", "c", "e"]


@pytest.mark.parametrize(
    ("bound", "cause"),
    [
        ({}, "needs a bound"),
        ({"min_similarity": 0.5}, "takes max_distance"),
        ({"max_distance": float("nan")}, "must be from"),
        ({"max_distance": 33}, "everyone would match"),
    ],
)
def test_a_bad_bound_changes_nothing(bound, cause):
    gallery = on_a_line(None)
    with pytest.raises(veilmatch.SpecError, match=cause):
        gallery.set_bound(**bound)
    assert (gallery.identify([10]).ids, gallery.spec.max_distance) == (["a", "b"], 1)


def test_it_takes_an_administrator_of_both_servers(cli, tmp_path):
    on_a_line(tmp_path / "g").close()
    with Deployment.of(tmp_path / "g", tmp_path / "out") as deployment:
        client = deployment.add_client("half", ["query", "import"])
        certificate = client.with_name("client.crt")
        config = deployment.config("server-a")
        veilmatch.admin.client_add(config, certificate, "half", ["query", "admin"])
        with deployment.open(client) as gallery:
            with pytest.raises(veilmatch.ForbiddenError, match="admin role on server B"):
                gallery.set_bound(max_distance=3)
            assert gallery.identify([10]).ids == ["a", "b"]

            assert cli("bound", deployment.client, "--max-distance", 0).returncode == 0
            deployment.restart()
            deployment.wait()
            assert (gallery.identify([10]).ids, gallery.spec.max_distance) == (["a"], 0)
        assert "bound" in {entry["operation"] for entry in deployment.audit("server-b")}


def test_a_secret_bound_and_a_changed_one_exclude_each_other(cli, tmp_path):
    gallery = on_a_line(tmp_path / "g")
    with (
        Deployment.of(tmp_path / "g", tmp_path / "out", "--secret-bound") as deployment,
        deployment.open() as deployed,
    ):
        with pytest.raises(veilmatch.UsageError, match="dealer's secret"):
            deployed.set_bound(max_distance=2)
        assert deployed.identify([10]).ids == ["a", "b"]
    gallery.set_bound(max_distance=2)
    done = cli("deploy", tmp_path / "g", tmp_path / "later", "--secret-bound")
    assert (done.returncode, "can be no secret" in done.stderr) == (2, True)
