"""`Gallery`, `Spec` and the results, as a Python user meets them."""

import dataclasses
import json
import pickle
import re

import numpy as np
import pytest

import veilmatch
from veilmatch import Gallery, Spec, errors, reference

ROWS = np.eye(8)
COSINE = {"dim": 8, "metric": "cosine", "min_similarity": 0.9}
MAHALANOBIS = {"dim": 3, "metric": "mahalanobis", "max_distance": 2.0}
COVARIANCE = np.array([[4.0, 1.0, 0.5], [1.0, 2.0, -0.3], [0.5, -0.3, 1.0]])


@pytest.fixture
def gallery():
    with Gallery.create(None, **COSINE) as gallery:
        gallery.enroll(["alice", "bob", "alice"], ROWS[:3])
        yield gallery


def test_a_gallery_outlives_its_handle(tmp_path):
    with Gallery.create(tmp_path / "g", **COSINE) as created:
        created.enroll(["007", 7], ROWS[:2])
    with Gallery.open(tmp_path / "g") as opened:
        assert opened.identify(ROWS[1]).ids == ["7"]
        assert opened.spec.as_dict() == Spec(**COSINE).as_dict()
        opened.check()
    with pytest.raises(veilmatch.GalleryExistsError):
        Gallery.create(tmp_path / "g", **COSINE)
    with pytest.raises(veilmatch.GalleryNotFoundError):
        Gallery.open(tmp_path / "missing")


def test_a_gallery_is_a_collection_of_ids(gallery):
    assert list(gallery) == gallery.ids() == ["alice", "bob"]
    assert len(gallery) == 2
    assert "alice" in gallery
    assert not any(id in gallery for id in ("carol", "", "\ud800", "x" * 10_000, None, 1.5))
    assert json.loads(json.dumps(gallery.info()))["templates"] == 3


def test_results_are_truthy_only_on_a_match(gallery):
    hit, miss = gallery.identify_many(ROWS[[2, 5]])
    assert (bool(hit), hit.match, hit.ids, hit.count) == (True, True, ["alice"], 1)
    assert (bool(miss), miss.match, miss.ids, miss.count) == (False, False, [], 0)
    assert gallery.verify("alice", ROWS[2].tolist())
    assert not gallery.verify("bob", ROWS[2:3])
    assert gallery.identify_many([]) == []
    with pytest.raises(dataclasses.FrozenInstanceError):
        miss.ids = ["alice"]


def test_cost_is_by_party_and_phase(gallery):
    cost = gallery.identify(ROWS[0]).cost
    assert cost.client.online.bytes_sent > 0
    assert cost.dealer.offline.bytes_sent > 0
    assert cost.as_dict()["server_a"]["online"]["rounds"] == cost.server_a.online.rounds > 0
    assert re.search(r"server_b +online +[\d.]+ ms", str(cost))


def test_prepared_searches_are_spent_and_dropped(gallery):
    gallery.prepare(queries=3)
    gallery.identify(ROWS[0])
    assert gallery.prepared == 2
    gallery.remove("bob")
    assert gallery.prepared == 0


def test_remove_takes_whole_ids_and_is_all_or_nothing(gallery):
    with pytest.raises(veilmatch.UnknownIdError, match="carol"):
        gallery.remove(["bob", "carol"])
    assert gallery.remove("alice") == 2
    assert gallery.remove([]) == 0
    assert gallery.ids() == ["bob"]


def test_a_closed_gallery_says_so(gallery):
    gallery.close()
    assert "closed" in repr(gallery)
    for use in (len, list, Gallery.check, lambda g: g.identify(ROWS[0]), lambda g: "a" in g):
        with pytest.raises(veilmatch.UsageError, match="closed"):
            use(gallery)


@pytest.mark.parametrize(
    "probe",
    [
        None,
        1.0,
        {"a": 1},
        [],
        ROWS[:2],
        ROWS[0, :7],
        ROWS[None],
        [[1.0] * 8, [1.0]],
        ROWS[0].astype(complex),
        ROWS[0].astype(str),
        np.ma.masked_equal(ROWS[0], 1),
        [np.ma.masked_equal(ROWS[0], 1)],
        [10**400] * 8,
        np.zeros(8),
        np.full(8, np.nan),
    ],
)
def test_a_bad_probe_is_a_template_error(gallery, probe):
    with pytest.raises(veilmatch.TemplateError, match="probe"):
        gallery.identify(probe)
    with pytest.raises(veilmatch.TemplateError, match="probe"):
        gallery.verify("alice", probe)


def test_any_array_layout_will_do(gallery):
    unaligned = np.frombuffer(b"\0" + ROWS[1].tobytes(), offset=1)
    for probe in (ROWS[:, 1], ROWS[1].astype(">f2"), ROWS[1].astype(bool), unaligned):
        assert gallery.identify(probe).ids == ["bob"]


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda g: g.identify(ROWS[0], reveal="score"), errors.UsageError),
        (lambda g: g.identify("a\0b"), errors.SourceError),
        (lambda g: g.identify("missing.npy"), errors.SourceError),
        (lambda g: g.verify("carol", ROWS[0]), errors.UnknownIdError),
        (lambda g: g.verify("\ud800", ROWS[0]), errors.IdError),
        (lambda g: g.verify(None, ROWS[0]), errors.IdError),
        (lambda g: g.remove(b"bob"), errors.IdError),
        (lambda g: g.remove([True]), errors.IdError),
        (lambda g: g.prepare(-1), errors.UsageError),
        (lambda g: g.prepare(1.5), errors.UsageError),
        (lambda g: g.prepare(10**15), errors.LimitError),
        (lambda g: Gallery("staff"), errors.UsageError),
        (lambda g: Gallery.open(None), errors.UsageError),
        (lambda g: Gallery.open(""), errors.UsageError),
        (lambda g: Gallery.open("a\0b"), errors.UsageError),
        (lambda g: Gallery.open("\ud800"), errors.UsageError),
        (lambda g: Spec(**MAHALANOBIS | {"dim": 10**6}, covariance="unread"), errors.LimitError),
        (lambda g: reference.decide(g, ROWS[0], ROWS), errors.UsageError),
        (lambda g: veilmatch.configure(kernel="abacus"), errors.SettingError),
        (lambda g: veilmatch.configure(threads=-1), errors.SettingError),
        (lambda g: veilmatch.configure(threads=10**15), errors.SettingError),
    ],
)
def test_misuse_is_a_typed_error(gallery, misuse, error):
    with pytest.raises(error):
        misuse(gallery)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        *(("dim", dim) for dim in (0, -1, 10**30, 1.5, True, "8", None)),
        *(("metric", metric) for metric in ("l2", None, "\ud800")),
        *(("min_similarity", bound) for bound in ("0.9", None, np.nan, 1.5, 10**400, 1j)),
        ("max_distance", 1.0),
        ("covariance", np.eye(8)),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_spec_names_its_keyword_and_creates_nothing(tmp_path, keyword, value):
    with pytest.raises(veilmatch.SpecError, match=keyword):
        Gallery.create(tmp_path / "g", **COSINE | {keyword: value})
    assert not (tmp_path / "g").exists()


def test_a_spec_is_immutable_and_takes_numpy_scalars():
    spec = Spec(dim=np.int32(8), metric="cosine", min_similarity=np.float32(0.5))
    assert repr(spec) == "Spec(dim=8, metric='cosine', min_similarity=0.5)"
    assert np.array_equal(reference.quantize(spec, ROWS * 3), ROWS * spec.scale)
    with pytest.raises(AttributeError):
        spec.dim = 9


@pytest.mark.parametrize("keyword", ["covariance", "inverse_covariance"])
def test_mahalanobis_follows_the_textbook_formula(tmp_path, keyword):
    inverse = np.linalg.inv(COVARIANCE)
    np.save(tmp_path / "m.npy", COVARIANCE if keyword == "covariance" else inverse)
    spec = Spec(**MAHALANOBIS, **{keyword: tmp_path / "m.npy"})
    points = np.random.default_rng(2).normal(size=(300, 3)) * 2
    gaps = points - points[0]
    distances = np.sqrt(np.einsum("ij,jk,ik->i", gaps, inverse, gaps))
    clear = abs(distances - 2) > spec.rounding_bound
    assert clear.sum() > 290
    assert np.array_equal(reference.decide(spec, points[0], points)[clear], distances[clear] <= 2)


@pytest.mark.parametrize(
    ("matrices", "cause"),
    [
        ({}, "exactly one"),
        ({"covariance": COVARIANCE, "inverse_covariance": COVARIANCE}, "exactly one"),
        ({"covariance": np.eye(4)}, "3 by 3"),
        ({"covariance": COVARIANCE * np.nan}, "NaN"),
        ({"covariance": np.triu(COVARIANCE)}, "not symmetric"),
        ({"covariance": -COVARIANCE}, "not positive definite"),
        ({"covariance": np.outer([0.1, 0.7, 0.3], [0.1, 0.7, 0.3])}, "not positive definite"),
        ({"covariance": COVARIANCE.astype(complex)}, "complex"),
    ],
)
def test_a_bad_covariance_is_refused(matrices, cause):
    with pytest.raises(veilmatch.SpecError, match=cause):
        Spec(**MAHALANOBIS | matrices)


@pytest.mark.parametrize(
    "kind", [errors.Error, *errors.Error.__subclasses__(), errors.BusyError, errors.UnsettledError]
)
def test_errors_are_public_and_survive_pickling(kind):
    error = pickle.loads(pickle.dumps(errors._from_code(kind.code, "why")))
    assert (type(error), str(error)) == (kind, "why")
    assert getattr(veilmatch, kind.__name__) is kind


def test_every_public_name_resolves():
    assert all(hasattr(veilmatch, name) for name in veilmatch.__all__)
    assert "portable" in veilmatch.kernels()
