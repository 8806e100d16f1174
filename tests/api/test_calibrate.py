"""Calibration against the published figures of real data, and against the plaintext oracle."""

import math
import tracemalloc

import numpy as np
import pytest

import veilmatch
from veilmatch import calibrate, iris
from veilmatch._calibration import confidence

SIMILARITIES = ("cosine", "inner-product")


def crowd(people, each, dim=16, noise=0.5, seed=0):
    random = np.random.default_rng(seed)
    ids = random.permutation(np.repeat(np.arange(people), each))
    return random.normal(size=(people, dim))[ids] + noise * random.normal(size=(len(ids), dim)), ids


def load(path, rows=None):
    with np.load(path) as file:
        return file["embeddings"][:rows], file["labels"][:rows]


def oracle_rates(rows, ids, metric, bound, **options):
    """The FMR and FNMR of a gallery with this bound, from one decision for each pair."""
    keyword = "min_similarity" if metric in SIMILARITIES else "max_distance"
    spec = veilmatch.Spec(dim=rows.shape[1], metric=metric, **{keyword: bound}, **options)
    matches = np.array([veilmatch.reference.decide(spec, row, rows) for row in rows])
    same = ids[:, None] == ids
    return matches[~same].mean(), 1 - matches[same & ~np.eye(len(ids), dtype=bool)].mean()


def assert_as_a_gallery(rows, ids, metric, **options):
    result = calibrate(rows, ids, metric=metric, gallery_size=1, target_fpir=0.1, **options)
    assert result.operating_points
    for point in (result, *result.operating_points):
        expected = oracle_rates(rows, ids, metric, point.bound, **options)
        assert (point.fmr, point.fnmr) == pytest.approx(expected, abs=1e-12)
    at_equal = oracle_rates(rows, ids, metric, result.eer_bound, **options)
    assert min(at_equal) - 1e-12 <= result.eer <= max(at_equal) + 1e-12
    return result


@pytest.mark.parametrize(
    ("path", "rows", "pairs", "at_equal", "at_one_in_1000"),
    [
        ("face_orl/orl_dlib.npz", None, (1800, 78000), (0.9278, 0.0032), (0.9348, 0.0150)),
        ("face_london/london_dlib.npz", None, (102, 20604), (0.9571, 0), (0.9334, 0)),
        ("voice_librispeech/voice_ge2e.npz", 100, (450, 4500), (0.7184, 0.0043), (0.7304, 0.0178)),
        ("voice_librispeech/voice_ge2e.npz", 351, (450, 60975), (0.7427, 0.0159), (0.8077, 0.1311)),
        ("voice_librispeech/clips_ge2e.npz", 60, (150, 1620), (0.6876, 0.0086), (0.7414, 0.0467)),
        ("finger_fvc2002/fvc_fingercode.npz", 80, (280, 2880), (0.9162, 0.1836), (0.9537, 0.4286)),
    ],
)
def test_the_data_sets_own_figures(data, path, rows, pairs, at_equal, at_one_in_1000):
    result = calibrate(*load(data / path, rows), metric="cosine")
    assert (result.genuine_pairs, result.impostor_pairs) == pairs

    def rates_beside(bound):
        near = np.abs(result.curve.bounds - bound) < 1.5e-4
        return result.curve.fmr[near], result.curve.fnmr[near]

    # Their equal error rate is the mean of the two rates at a bound, not the curves' crossing.
    assert np.abs(np.mean(rates_beside(at_equal[0]), axis=0) - at_equal[1]).min() < 3e-4
    assert result.eer == pytest.approx(at_equal[1], abs=0.002)
    # Their bound for 0.1% is an interpolated quantile, which may let one more pair through.
    fmr, fnmr = rates_beside(at_one_in_1000[0])
    assert np.abs(fmr - 1e-3).min() <= 1 / pairs[1]
    assert np.abs(fnmr - at_one_in_1000[1]).min() < 1e-4


def test_the_published_bounds_among_lfws_first_photos(data):
    rows, ids = load(data / "face_lfw/lfw_dlib.npz")
    firsts = np.unique(ids, return_index=True)[1]
    chosen = [*firsts, np.setdiff1d(np.arange(len(ids)), firsts)[0]]
    result = calibrate(rows[chosen], ids[chosen], model="dlib", gallery_size=100)
    for rate, bound in ((1e-3, 0.9258), (1e-4, 0.9409), (1e-5, 0.9530)):
        point = next(point for point in result.operating_points if point.fmr <= rate)
        assert point.bound == pytest.approx(bound, abs=2e-4)
    assert result.supported
    assert 0.9409 < result.bound < 0.9430


def test_all_of_lfw_in_little_memory_and_the_bound_holds_for_other_people(data):
    rows, ids = load(data / "face_lfw/lfw_dlib.npz")
    tracemalloc.start()
    try:
        whole = calibrate(rows, ids, model="dlib", gallery_size=1000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert whole.genuine_pairs + whole.impostor_pairs == math.comb(13_233, 2)
    # One byte for each pair would be more.
    assert peak < 85e6

    half = calibrate(rows[ids % 2 == 0], ids[ids % 2 == 0], model="dlib", gallery_size=100)
    others = rows[ids % 2 == 1][np.unique(ids[ids % 2 == 1], return_index=True)[1]]
    others /= np.linalg.norm(others, axis=1, keepdims=True)
    galleries, strangers = others[:1400], others[1400:]
    hits = (strangers @ galleries.T >= half.bound).reshape(len(strangers), 14, 100).any(axis=2)
    assert 0.002 < hits.mean() <= 0.01


@pytest.mark.parametrize("metric", ["cosine", "inner-product", "euclidean"])
@pytest.mark.parametrize("integers", [False, True])
def test_rates_are_a_gallerys_even_with_ties(metric, integers):
    rows, ids = crowd(25, 3)
    assert assert_as_a_gallery(rows.round() if integers else rows, ids, metric).supported


def test_hamming_counts_a_tie_as_a_match():
    rows, ids = crowd(25, 3, dim=48)
    result = assert_as_a_gallery(rows > 0, ids, "hamming")
    assert result.min_similarity is None
    assert result.max_distance == int(result.bound)


def test_mahalanobis():
    rows, ids = crowd(25, 3)
    mixing = np.random.default_rng(1).normal(size=(16, 16))
    result = assert_as_a_gallery(rows @ mixing, ids, "mahalanobis", covariance=mixing.T @ mixing)
    assert result.bound == pytest.approx(assert_as_a_gallery(rows, ids, "euclidean").bound, 1e-3)


def test_iris_codes_with_shifts_and_too_little_overlap():
    random = np.random.default_rng(2)
    ids = np.repeat(np.arange(10), 3)
    codes = random.random((10, 16, 16, 2, 2)) < 0.5
    rows = []
    for at, id in enumerate(ids):
        code = np.roll(codes[id], at % 3 * 2, axis=1) ^ (random.random(codes[id].shape) < 0.1)
        usable = random.random(code.shape) < (0.15 if at % 7 == 0 else 0.8)
        rows.append(np.where(code, 1, -1) * usable)
    rows = np.reshape(rows, (30, -1))
    rates = [
        assert_as_a_gallery(rows, ids, "masked-hamming", **{"min_overlap": 64} | options).fnmr
        for options in ({}, {"min_overlap": 125}, {"max_shift": 2}, {"max_shift": 0})
    ]
    assert rates[0] == 0 < min(rates[1:3])
    assert rates[3] > 0.8


def test_plain_bits_are_not_taken_for_iris_templates():
    bits = np.random.default_rng(0).random((4, 16, 200, 2, 2)) < 0.5
    with pytest.raises(veilmatch.TemplateError, match=r"row 0.*only 0 and 1"):
        calibrate(bits.reshape(4, -1), [0, 0, 1, 1], model="iris-mpc")
    result = calibrate(
        [iris.template(code, code | True) for code in bits], [0, 0, 1, 1], model="iris-mpc"
    )
    assert 0.47 < result.eer_bound < 0.5


def test_pairs_that_cross_tiles_count_once():
    rows, ids = crowd(26, 45, noise=1)
    result = calibrate(rows, ids, metric="euclidean")
    first, second = np.triu_indices(len(ids), 1)
    distances = np.linalg.norm(rows[first] - rows[second], axis=1)
    same = ids[first] == ids[second]
    assert (result.genuine_pairs, result.impostor_pairs) == (same.sum(), (~same).sum())
    for point in result.operating_points:
        assert point.false_matches == (distances[~same] <= point.bound).sum()
        assert point.fnmr == pytest.approx((distances[same] > point.bound).mean())
    closest = np.where(same, np.inf, distances).argmin()
    named = " ".join(result.closest_impostors)
    assert f"row {first[closest]} " in named
    assert f"row {second[closest]} " in named


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origin_do_not_matter(scale, offset):
    rows, ids = crowd(25, 3)
    plain = calibrate(rows, ids, metric="euclidean")
    moved = calibrate(rows * scale + offset, ids, metric="euclidean")
    assert moved.bound == pytest.approx(plain.bound * scale, rel=1e-4)
    assert moved.eer == pytest.approx(plain.eer)


def test_one_wild_row_does_not_coarsen_the_bound():
    rows, ids = crowd(25, 3)
    plain = calibrate(rows, ids, metric="euclidean")
    wild = calibrate([*rows, rows[0] * 1e7], [*ids, 99], metric="euclidean")
    assert wild.bound == pytest.approx(plain.bound, rel=1e-3)


def test_a_larger_gallery_gets_a_stricter_bound_as_far_as_the_people_reach():
    rows, ids = crowd(300, 2)
    results = [calibrate(rows, ids, metric="cosine", gallery_size=n) for n in (1, 10, 10**9)]
    assert [result.supported for result in results] == [True, True, False]
    assert results[0].bound < results[1].bound < results[2].bound
    assert results[1].target_fmr == pytest.approx(1 - 0.99**0.1)
    assert results[1].fmr < results[1].fmr_limit <= results[1].target_fmr

    beyond = results[2]
    assert beyond.false_matches == 0
    assert beyond.fmr_limit == pytest.approx(3 / math.comb(300, 2))
    needed = beyond.people_needed
    assert math.comb(needed - 1, 2) < 3 / beyond.target_fmr <= math.comb(needed, 2)
    assert f"at least {needed:,} people" in beyond.warnings[0]
    assert f"a gallery of {beyond.largest_gallery} at most" in beyond.warnings[0]
    for extra, supported in ((0, True), (1, False)):
        size = beyond.largest_gallery + extra
        assert calibrate(rows, ids, metric="cosine", gallery_size=size).supported is supported


def test_many_samples_of_few_people_show_nothing_more():
    result = calibrate(*crowd(5, 100, noise=0.05), metric="cosine", gallery_size=1)
    assert result.impostor_pairs == 100_000
    assert (result.supported, result.largest_gallery, result.fmr_limit) == (False, 0, 0.3)
    assert (result.fmr, result.fnmr, result.eer) == (0, 0, 0)
    # It lies well inside the gap between the two kinds of pair.
    clean = result.curve.bounds[(result.curve.fmr == 0) & (result.curve.fnmr == 0)]
    assert result.bound == pytest.approx(clean.mean(), abs=1e-4)


def test_the_confidence_limit_holds_when_some_people_resemble_many():
    """Under inner products, people with long vectors draw most of the false matches."""
    random = np.random.default_rng(3)

    def draw(people):
        return random.normal(size=(people, 8)) * random.lognormal(0, 0.35, (people, 1))

    def sampled(people):
        return people + 0.1 * random.normal(size=people.shape)

    population = np.sort((sampled(draw(400_000)) * sampled(draw(400_000))).sum(axis=1))
    chosen, counted = [], []
    for _ in range(40):
        rows = sampled(np.repeat(draw(80), 3, axis=0))
        ids = np.repeat(np.arange(80), 3)
        result = calibrate(rows, ids, metric="inner-product", gallery_size=1, target_fpir=0.02)
        chosen.append(result.bound)
        counted.append(next(p.bound for p in result.operating_points if p.fmr <= 0.02))

    def share_that_miss(bounds):
        return np.mean(1 - np.searchsorted(population, bounds) / len(population) > 0.02)

    assert share_that_miss(chosen) <= 0.1
    assert share_that_miss(counted) > 0.3


def test_the_limit_is_poissons_when_people_are_alike():
    for matches, limit in ((0, 2.996), (1, 4.744), (10, 16.962), (100, 118.079)):
        rate = matches / math.comb(256, 2)
        found = confidence.upper_limit(rate, np.zeros(256))
        assert found * math.comb(256, 2) == pytest.approx(limit, rel=0.005)


def test_a_part_of_the_samples_is_stated_and_keeps_both_kinds_of_pair():
    rows, ids = crowd(1000, 1)
    rows, ids = np.vstack([rows, rows[:3] + 0.1]), [*ids, *ids[:3]]
    result = calibrate(rows, ids, metric="cosine", max_samples=50)
    assert (result.samples, result.people, result.genuine_pairs) == (50, 47, 3)
    assert result.gallery_size == 1000
    assert "a random 50 of the 1,003 samples" in result.warnings[0]
    assert result == calibrate(rows, ids, metric="cosine", max_samples=50)


def test_duplicates():
    rows, ids = crowd(60, 2)
    clean = calibrate(rows, ids, metric="cosine", gallery_size=1)
    twice = calibrate([*rows, *rows[:5]], [*ids, *ids[:5]], metric="cosine", gallery_size=1)
    assert (twice.genuine_pairs, twice.fnmr) == (60, clean.fnmr)
    assert "left out 5 exact duplicates" in twice.warnings[0]

    clash = calibrate([*rows, rows[7]], [*ids, "x"], metric="cosine", gallery_size=6)
    assert "under another id" in clash.warnings[0]
    assert "row 7 " in clash.warnings[0]
    assert "even the strictest accepts 1 impostor pair" in clash.warnings[1]
    assert not clash.supported


@pytest.mark.parametrize(
    ("metric", "value", "words"),
    [("cosine", np.nan, "NaN"), ("cosine", 0, "zero vector"), ("euclidean", 1e200, "too large")],
)
def test_a_bad_row_is_named_and_the_rest_go_on(metric, value, words):
    rows, ids = crowd(10, 3)
    rows[4] = value
    with pytest.raises(veilmatch.TemplateError, match=f"row 4 .*{words}"):
        calibrate(rows, ids, metric=metric)
    errors = []
    assert calibrate(rows, ids, metric=metric, on_error=errors.append).samples == 29
    assert len(errors) == 1


ROWS = crowd(3, 2)[0]
PAIRED = [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("rows", "ids", "options", "words"),
    [
        (ROWS, None, {}, "no labels but their numbers"),
        (ROWS, list("abcdef"), {}, "no genuine pairs"),
        (ROWS, list("aaaaaa"), {}, "no impostor pairs"),
        (ROWS[PAIRED], PAIRED, {}, "are exact duplicates"),
        (ROWS, [0, 0], {}, "2 ids for 6 rows"),
        (ROWS[:0], [], {}, "no usable samples"),
        (np.outer(range(1, 7), ROWS[0]), PAIRED, {}, "no bound tells these people apart"),
        (ROWS, PAIRED, {"metric": None}, "a model or a metric"),
        (ROWS, PAIRED, {"metric": "l2"}, "must be one of"),
        (ROWS, PAIRED, {"metric": "hamming"}, "not a bit"),
        (ROWS, PAIRED, {"metric": "mahalanobis"}, "covariance"),
        (ROWS, PAIRED, {"model": "dlib"}, "dimension"),
        (ROWS, PAIRED, {"max_shift": 1}, "max_shift"),
        (ROWS, PAIRED, {"gallery_size": 0}, "at least 1"),
        (ROWS, PAIRED, {"max_samples": 2}, "at least 8"),
        (ROWS, PAIRED, {"target_fpir": 1}, "such as 0.01"),
        (ROWS, PAIRED, {"target_fpir": math.nan}, "such as 0.01"),
    ],
)
def test_what_cannot_be_calibrated_says_why(rows, ids, options, words):
    with pytest.raises(veilmatch.Error, match=words):
        calibrate(rows, ids, **{"metric": "cosine"} | options)
