"""A model's default thresholds: a search's tightens as the gallery grows."""

import json
import logging

import numpy as np
import pytest

import veilmatch
from support.deployment import Deployment
from veilmatch import Gallery, Spec, _core, reference
from veilmatch._models.rates import measured

MODES = [{}, {"security": "malicious"}, {"dealer": False}]


def people(count, dim=128):
    rows = np.random.default_rng(0).normal(size=(count, dim))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def near(row, cosine):
    """A unit vector at this cosine from a unit `row`."""
    other = np.roll(row, 1) - (np.roll(row, 1) @ row) * row
    return cosine * row + np.sqrt(1 - cosine**2) * other / np.linalg.norm(other)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_search_tightens_with_the_gallery_and_a_verification_does_not(mode):
    gallery, rows = Gallery.create(None, model="dlib", **mode), people(3000)
    probe = near(rows[0], 0.955)
    gallery.enroll(range(100), rows[:100])
    assert (gallery.spec.min_similarity, gallery.identify(probe).ids) == (0.95, ["0"])

    gallery.enroll(range(100, 3000), rows[100:])
    gallery.prepare()
    assert 0.955 < gallery.spec.min_similarity < 0.97
    assert gallery.identify(probe).ids == []
    assert gallery.identify(near(rows[0], 0.97)).ids == ["0"]
    assert (gallery.spec.verify_min_similarity, gallery.verify(0, probe).match) == (0.95, True)
    assert not reference.decide(gallery.spec, probe, rows[:1])[0]
    assert not reference.decide(Spec(model="dlib"), probe, rows)[0]
    assert reference.decide(gallery.spec.for_verification(), probe, rows)[0]
    assert gallery.enroll("new", probe, unique=True).enrolled == 1

    gallery.remove(range(100, 3000))
    assert gallery.identify(probe).ids == ["0", "new"]


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_at_most_one_stranger_in_a_hundred_is_found_among_three_thousand(data, metric):
    lfw = np.load(data / "face_lfw" / "lfw_dlib.npz")
    firsts = lfw["embeddings"][np.unique(lfw["labels"], return_index=True)[1]]
    rows = firsts[np.random.default_rng(0).permutation(len(firsts))]
    gallery = Gallery.create(None, model="dlib", metric=metric)
    assert gallery.enroll(range(3000), rows[:3000]).warning is None
    found = [answer.match for answer in gallery.identify_many(rows[3000:], reveal="any")]
    assert np.mean(found) <= 0.01


def test_growth_past_the_measured_size_is_refused_until_a_bound_is_set(tmp_path):
    gallery = Gallery.create(tmp_path, model="dlib")
    most = gallery.spec.capacity
    rows = people(most + 1)
    gallery.enroll(range(most), rows[:most])
    with pytest.raises(veilmatch.LimitError, match="veilmatch bound GALLERY --min-similarity"):
        gallery.enroll("more", rows[most])
    assert (len(gallery), gallery.identify(rows[7]).ids) == (most, ["7"])
    gallery.enroll(7, rows[most], replace=True)
    gallery.refresh()

    gallery.set_bound(min_similarity=0.97, gallery_size=10_000)
    assert Gallery.open(tmp_path).enroll("more", rows[7]).enrolled == 1


def test_a_gallery_stored_with_no_schedule_keeps_its_bound_and_gains_the_limit():
    stored = _core.Spec(model="dlib", dim=128, metric="cosine", min_similarity=0.95)
    gallery, rows = Gallery(_core.Gallery.create(None, stored)), people(6000)
    assert "strangers may match" in gallery.enroll(range(3000), rows[:3000]).warning
    assert gallery.spec.min_similarity == 0.95
    with pytest.raises(veilmatch.LimitError, match="veilmatch bound"):
        gallery.enroll(range(3000, 6000), rows[3000:])
    gallery.set_bound(min_similarity=0.95)
    assert gallery.enroll(range(3000, 6000), rows[3000:]).enrolled == 3000
    chosen = Gallery.create(None, model="dlib", min_similarity=0.95)
    assert chosen.enroll(range(6000), rows).enrolled == 6000


def test_a_size_gets_the_one_bound_that_suits_it_if_one_is_known(caplog):
    spec = Spec(model="dlib", gallery_size=3000)
    assert (spec.min_similarity > 0.955, spec.verify_min_similarity) == (True, 0.95)
    assert spec.capacity is None
    large = Gallery.create(None, model="dlib", gallery_size=10**6).spec
    assert (large.gallery_size, large.capacity) == (10**6, Spec(model="dlib").capacity)
    assert "will take no more" in caplog.text


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_verification_can_be_set_apart_and_a_search_is_never_looser(mode, tmp_path):
    def passes(cosine):
        probe = near(row, cosine)
        with Gallery.open(tmp_path) as gallery:
            return gallery.identify(probe).match, gallery.verify("a", probe).match

    row, spec = people(1)[0], {"dim": 128, "metric": "cosine", **mode}
    gallery = Gallery.create(tmp_path, **spec, min_similarity=0.9, verify_min_similarity=0.8)
    gallery.enroll("a", row)
    assert [passes(at) for at in (0.75, 0.85, 0.92)] == [
        (False, False),
        (False, True),
        (True, True),
    ]
    gallery.set_bound(verify_min_similarity=0.95)
    assert [passes(0.92), passes(0.96)] == [(False, False), (True, True)]
    gallery.set_bound(min_similarity=0.7)
    assert passes(0.75) == (True, True)
    with pytest.raises(veilmatch.SpecError, match="looser than verify_min_similarity"):
        gallery.set_bound(min_similarity=0.7, verify_min_similarity=0.8)
    with pytest.raises(veilmatch.SpecError, match="takes verify_min_similarity"):
        Spec(dim=4, metric="inner-product", min_similarity=1, verify_max_distance=1)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_centred_decisions_equal_the_plaintext_until_a_bound_is_given(mode):
    rates = next(rates for rates in measured("ge2e") if rates.centre)
    centre, noise = np.array(rates.centre), people(15, 256)
    rows = centre + np.linspace(0.1, 0.9, 15)[:, None] * (noise + noise[0])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    gallery = Gallery.create(None, model="ge2e", **mode)
    gallery.enroll(None, rows)
    assert gallery.spec.centred

    scores, threshold = (rows - centre) @ (rows[3] - centre), gallery.spec._compiled.centred_score
    matches = scores >= threshold
    assert 0 < matches.sum() < len(rows)
    assert (matches != (rows @ rows[3] >= gallery.spec.min_similarity)).any()
    assert list(reference.decide(gallery.spec, rows[3], rows)) == list(matches)
    assert gallery.identify(rows[3]).ids == list(map(str, np.flatnonzero(matches)))
    assert [gallery.verify(id, rows[3]).match for id in range(15)] == list(scores >= rates.default)
    if "security" not in mode:
        assert gallery.identify(rows[3], reveal="best").ids == [str(scores.argmax())]

    gallery.set_bound(min_similarity=0.85)
    assert not gallery.spec.centred
    assert gallery.identify(rows[3]).ids == list(map(str, np.flatnonzero(rows @ rows[3] >= 0.85)))


def test_a_deployment_tightens_too_and_info_shows_both_bounds(cli, tmp_path):
    rows = people(3000)
    Gallery.create(tmp_path / "g", model="dlib").close()
    with Deployment.of(tmp_path / "g", tmp_path / "out") as deployment:
        with deployment.open() as gallery:
            gallery.enroll(None, rows, trusted=True)
            assert not gallery.identify(near(rows[0], 0.955)).match
            assert gallery.verify(0, near(rows[0], 0.955)).match
        facts = json.loads(cli("info", deployment.client, "--json").stdout)
        assert facts["min_similarity"] > facts["verify_min_similarity"] == 0.95
        assert 1 > facts["search_miss_rate"] > facts["verify_miss_rate"] > 0.2
        assert cli("info", deployment.client).stdout.count("to be missed") == 2


def test_an_unmeasured_model_says_so_when_its_gallery_is_made(cli, tmp_path, caplog):
    assert "have not been measured" in cli("init", tmp_path / "g", "--model", "arcface").stderr
    with caplog.at_level(logging.WARNING):
        Gallery.create(None, model="dlib")
        Gallery.create(None, model="arcface", min_similarity=0.5)
        assert not caplog.text
        assert Gallery.create(None, model="arcface").spec.min_similarity == 0.32
        assert "published bound" in caplog.text
