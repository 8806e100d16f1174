"""The private decision is the oracle's, and the oracle's is that of exact arithmetic."""

import math

import numpy as np
import pytest

import veilmatch
from support import HEADER_BYTES, SEGMENT_BYTES, SERVERS, segment
from support.metrics import (
    KINDS,
    SIMILARITIES,
    Case,
    every_kind,
    exact_decisions,
    float_scores,
    oracle_decisions,
    private_decisions,
    spec_options,
)
from veilmatch import Gallery, reference


@pytest.fixture
def configure():
    """`veilmatch.configure`, undone after the test."""
    before = Gallery.create(None, dim=1, metric="cosine", min_similarity=0).info()
    yield veilmatch.configure
    veilmatch.configure(before["kernel"], before["threads"])


@every_kind
@pytest.mark.parametrize("dim", [1, 2, 7, 33, 130])
def test_the_oracle_is_exact_and_within_the_rounding_bound_of_float(metric, ring_bits, dim):
    case = Case.draw(metric, ring_bits, dim, count=101)
    spec, oracle = veilmatch.Spec(**case.options), case.oracle()
    covariance = case.options.get("covariance")
    whitening = None if covariance is None else np.linalg.inv(np.linalg.cholesky(covariance))
    exact = exact_decisions(spec, case.probes, case.templates, whitening)
    np.testing.assert_array_equal(oracle, exact)

    similar = metric in SIMILARITIES
    margins = case.scores - spec.min_similarity if similar else spec.max_distance - case.scores
    # The stated bound allows for the longest vectors, and these are no longer than 1.
    clear = np.abs(margins) >= min(spec.rounding_bound, 1.01 * math.sqrt(dim) / spec.scale)
    assert clear.mean() > 0.9
    np.testing.assert_array_equal(oracle[clear], margins[clear] >= 0)


@every_kind
def test_dimensions_and_counts_that_are_no_multiple_of_a_vector(metric, ring_bits):
    rng = np.random.default_rng(KINDS.index((metric, ring_bits)))
    dims = [1, 2, 3, 5, 7, 9, 15, 17, 31, 33, 63, 65, 127, 129, 257, 515]
    counts = rng.permutation([1, 2, 3, 5, 7, 9, 15, 17, 31, 33, 63, 65, 127, 129, 255, 1001])
    for dim, count in zip(dims, counts.tolist(), strict=True):
        Case.draw(metric, ring_bits, dim, count, probes=11).check()


@every_kind
@pytest.mark.parametrize("count", [4095, 4096, 4097, 8195])
@pytest.mark.slow
def test_counts_around_a_chunk(metric, ring_bits, count):
    Case.draw(metric, ring_bits, 11, count, probes=3).check()


@every_kind
@pytest.mark.slow
def test_more_probes_than_one_pass_takes(metric, ring_bits):
    Case.draw(metric, ring_bits, 13, 43, probes=2 * 256 + 3).check()


@pytest.mark.slow
def test_more_scores_than_a_server_holds_at_once():
    Case.draw("cosine", 32, 3, 4 * 4096 + 5, probes=257).check()


@pytest.mark.parametrize(("metric", "ring_bits"), [k for k in KINDS if k[0] != "mahalanobis"])
@pytest.mark.parametrize("dim", [16_384, 65_536])
@pytest.mark.slow
def test_the_largest_dimensions(tmp_path, metric, ring_bits, dim):
    case = Case.draw(metric, ring_bits, dim, count=7, probes=3)
    case.check(tmp_path / "gallery")
    exact = exact_decisions(veilmatch.Spec(**case.options), case.probes[:1], case.templates)
    np.testing.assert_array_equal(case.oracle()[:1], exact)


@every_kind
@pytest.mark.parametrize(("probes", "prepared"), [(5, 0), (5, 2), (5, 5), (5, 7), (300, 270)])
@pytest.mark.slow
def test_prepared_unprepared_and_mixed_batches(metric, ring_bits, probes, prepared):
    case = Case.draw(metric, ring_bits, 19, 4099 if probes < 256 else 21, probes)
    gallery = case.enrolled()
    if prepared:
        gallery.prepare(prepared)
    np.testing.assert_array_equal(case.search(gallery), case.oracle())
    assert gallery.prepared == max(prepared - probes, 0)


@every_kind
@pytest.mark.parametrize("kernel", veilmatch.kernels())
def test_every_kernel_and_thread_count(configure, metric, ring_bits, kernel):
    # Three chunks, and enough bytes to be worth three threads.
    case = Case.draw(metric, ring_bits, 67, 2 * 4096 + 13, probes=2)
    oracle = case.oracle()
    configure(kernel)
    gallery = case.enrolled()
    for threads in (1, 3):
        configure(threads=threads)
        assert (gallery.info()["kernel"], gallery.info()["threads"]) == (kernel, threads)
        gallery.prepare(1)
        np.testing.assert_array_equal(case.search(gallery), oracle)


@pytest.mark.parametrize("ring_bits", [32, 64])
@pytest.mark.parametrize("kernel", veilmatch.kernels())
def test_what_one_kernel_stored_and_dealt_serves_every_other(
    configure, tmp_path, ring_bits, kernel
):
    case = Case.draw("euclidean", ring_bits, 45, 77)
    configure(kernel)
    gallery = case.enrolled(tmp_path / "gallery")
    for other in veilmatch.kernels():
        configure(kernel)
        gallery.prepare(2)
        configure(other)
        np.testing.assert_array_equal(case.search(gallery), case.oracle())


def with_squared_length(square, dim):
    """Integers whose squares add up to `square`."""
    entries = []
    for _ in range(dim):
        entries.append(math.isqrt(square))
        square -= entries[-1] ** 2
    assert square == 0
    return entries


def assert_decided(gallery, probe, templates, expected):
    """Repeats the templates, so that each score meets many masks."""
    assert reference.decide(gallery.spec, probe, templates).tolist() == expected
    count = 333 * len(templates)
    gallery.enroll(range(count), np.tile(templates, (333, 1)))
    assert private_decisions(gallery, [probe], count)[0].tolist() == 333 * expected
    assert [gallery.verify(row, probe).match for row in range(len(templates))] == expected


@pytest.mark.parametrize(("metric", "ring_bits"), [k for k in KINDS if k[0] in SIMILARITIES])
@pytest.mark.parametrize("bound", [-0.25, 0.0, 0.25])
def test_a_similarity_one_below_at_and_one_above_the_bound(metric, ring_bits, bound):
    gallery = Gallery.create(None, **spec_options(metric, ring_bits, 4, bound))
    spec, scale = gallery.spec, gallery.spec.scale
    # The last two entries bring each vector to length 1, and add nothing to the product.
    probe = np.array([0.5, 1 / scale, math.sqrt(0.75), 0])
    templates = np.array(
        [[2 * bound, step / scale, 0, math.sqrt(1 - 4 * bound**2)] for step in (-1, 0, 1)]
    )
    integers = reference.quantize(spec, np.vstack([probe, templates])).astype(np.int64)
    assert spec.ring_bits == ring_bits
    assert (integers[1:] @ integers[0] - int(bound * scale**2)).tolist() == [-1, 0, 1]
    assert_decided(gallery, probe, templates, [False, True, True])


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
@pytest.mark.parametrize("ring_bits", [32, 64])
def test_a_squared_distance_one_below_at_and_one_above_the_bound(metric, ring_bits):
    dim, whitening, matrix = 11, np.eye(11), {}
    if metric == "mahalanobis":
        whitening += np.eye(dim, k=1) / 4
        matrix["inverse_covariance"] = whitening.T @ whitening
    gallery = Gallery.create(None, **spec_options(metric, ring_bits, dim, 0.5, **matrix))
    spec, square = gallery.spec, int(gallery.spec.scale / 2) ** 2
    offsets = [[0] * dim, *(with_squared_length(square + step, dim) for step in (-1, 0, 1))]
    integers = np.arange(-5, 6) * 101 + offsets
    rows = np.linalg.solve(whitening, integers.T / spec.scale).T
    assert spec.ring_bits == ring_bits
    np.testing.assert_array_equal(reference.quantize(spec, rows), integers)
    assert_decided(gallery, rows[0], rows[1:], [True, True, False])


@pytest.mark.parametrize("dim", [1, 7, 8, 127, 128, 129])
def test_every_hamming_distance_at_the_lowest_a_middle_and_the_highest_bound(dim):
    probe = np.random.default_rng(dim).integers(2, size=dim)
    templates = np.tile(probe ^ np.tri(dim + 1, dim, -1, int), (9, 1))
    distances = np.tile(np.arange(dim + 1), 9)
    for bound in {0, dim // 2, dim - 1, dim}:
        gallery = Gallery.create(None, dim=dim, metric="hamming", max_distance=bound)
        gallery.enroll(range(len(templates)), templates)
        private = private_decisions(gallery, [probe], len(templates))[0]
        np.testing.assert_array_equal(private, distances <= bound)


@pytest.mark.parametrize("dim", [1, 3, 515])
@pytest.mark.parametrize(
    "options",
    [
        *({"metric": "cosine", "min_similarity": bound} for bound in (-0.999, 0, 0.999)),
        *({"metric": "inner-product", "min_similarity": bound} for bound in (-1, 0, 1)),
        *({"metric": "euclidean", "max_distance": bound} for bound in (0, 1)),
        *(
            {"metric": metric, name: share * norm**power, "max_norm": norm}
            for norm in (1, 1.41, 23_000, 2**30)
            for metric, name, power, shares in [
                ("inner-product", "min_similarity", 2, (-1, 1)),
                ("euclidean", "max_distance", 1, (0.125, 2)),
            ]
            for share in shares
        ),
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_the_longest_vectors_wrap_no_score(options, dim):
    gallery = Gallery.create(None, dim=dim, **options)
    axis, diagonal = np.eye(1, dim)[0], np.full(dim, dim**-0.5)
    rows = np.array([axis, -axis, diagonal, -diagonal]) * (gallery.spec.norm_limit or 1)
    if options["metric"] != "cosine":
        rows = np.vstack([rows, np.zeros(dim)])
    templates = np.tile(rows, (25, 1))
    gallery.enroll(range(len(templates)), templates)
    exact = exact_decisions(gallery.spec, rows, rows)
    np.testing.assert_array_equal(oracle_decisions(gallery.spec, rows, rows), exact)
    private = private_decisions(gallery, rows, len(templates))
    np.testing.assert_array_equal(private, np.tile(exact, 25))


@pytest.mark.parametrize(("bound", "expected"), [(1, [True, False, False]), (-1, [True] * 3)])
def test_cosine_at_1_matches_only_itself_and_at_minus_1_everyone(bound, expected):
    for probe, other in np.random.default_rng(0).normal(size=(8, 2, 29)):
        gallery = Gallery.create(None, dim=29, metric="cosine", min_similarity=bound)
        assert_decided(gallery, probe, np.array([4 * probe, other, -probe]), expected)


@pytest.mark.parametrize("given", ["covariance", "inverse_covariance"])
def test_mahalanobis_uses_the_whole_matrix(tmp_path, given):
    rng = np.random.default_rng(1)
    mixing = rng.normal(size=(9, 9))
    covariance = mixing @ mixing.T + np.eye(9) / 10
    probe, templates = rng.normal(size=9), rng.normal(size=(501, 9))
    distances = float_scores("mahalanobis", probe, templates, covariance)
    bound = distances.mean()
    diagonal_only = float_scores("mahalanobis", probe, templates, np.diag(covariance.diagonal()))
    assert ((diagonal_only <= bound) != (distances <= bound)).sum() > 100

    matrix = {given: covariance if given == "covariance" else np.linalg.inv(covariance)}
    with Gallery.create(tmp_path, dim=9, metric="mahalanobis", max_distance=bound, **matrix) as new:
        new.enroll(range(501), templates)
    with Gallery.open(tmp_path) as gallery:
        assert np.abs(distances - bound).min() > gallery.spec.rounding_bound
        private = private_decisions(gallery, [probe], 501)[0]
    np.testing.assert_array_equal(private, distances <= bound)


@pytest.mark.slow
def test_a_gallery_of_several_segments_with_removals_across_their_ends(tmp_path):
    case = Case.draw("euclidean", 64, 8191, count=2100, probes=3)
    oracle, gallery = case.oracle(), case.enrolled(tmp_path)
    capacity = SEGMENT_BYTES // gallery.spec.record_bytes
    sizes = [segment(tmp_path, SERVERS[0], number).stat().st_size for number in range(3)]
    counts = [capacity, capacity, 2100 - 2 * capacity]
    assert sizes == [HEADER_BYTES + count * gallery.spec.record_bytes for count in counts]
    present = np.ones(2100, bool)

    def check():
        for handle in (gallery, Gallery.open(tmp_path)):
            np.testing.assert_array_equal(case.search(handle), oracle & present)
        rows = np.flatnonzero(present)
        for end in np.searchsorted(rows, [capacity, 2 * capacity]):
            for row in rows[end - 1 : end + 1].tolist():
                assert [gallery.verify(row, p).match for p in case.probes] == list(oracle[:, row])

    check()
    across_the_first_end = range(capacity - 3, capacity + 2)
    the_rest_of_the_second = range(capacity + 2, 2 * capacity + 5)
    for rows in (across_the_first_end, the_rest_of_the_second):
        assert gallery.remove(rows) == len(rows)
        present[rows] = False
        check()
    gallery.enroll(across_the_first_end, case.templates[across_the_first_end])
    present[across_the_first_end] = True
    check()
    gallery.check()


@every_kind
@pytest.mark.parametrize("on_disk", [False, True], ids=["memory", "disk"])
def test_a_random_history_equals_a_dictionary(tmp_path, metric, ring_bits, on_disk):
    case = Case.draw(metric, ring_bits, 13, count=97, probes=4)
    oracle, rng = case.oracle(), np.random.default_rng([on_disk, KINDS.index((metric, ring_bits))])
    gallery = Gallery.create(tmp_path if on_disk else None, **case.options)
    model = {}  # The rows of `case.templates` that each id owns.
    steps = ["enroll", "append", "replace", "skip_existing", "remove", "prepare", "reopen"]

    for step in [*rng.permutation(steps * 8), "clear", "enroll"]:
        ids = [f"id-{number}" for number in rng.integers(25, size=rng.integers(1, 6))]
        rows, known = rng.integers(97, size=len(ids)), model.keys() & ids
        if step == "prepare":
            gallery.prepare(int(rng.integers(1, 9)))
        elif step == "reopen":
            gallery = Gallery.open(tmp_path) if on_disk else gallery
        elif step in ("remove", "clear"):
            if known != set(ids):
                with pytest.raises(veilmatch.UnknownIdError):
                    gallery.remove(ids)
            gone = sorted(known if step == "remove" else model)
            assert gallery.remove(gone) == sum(len(model.pop(id)) for id in gone)
        elif step == "enroll" and known:
            with pytest.raises(veilmatch.DuplicateIdError):
                gallery.enroll(ids, case.templates[rows])
        else:
            gallery.enroll(ids, case.templates[rows], **({} if step == "enroll" else {step: True}))
            if step == "replace":
                model = {id: owned for id, owned in model.items() if id not in known}
            for id, row in zip(ids, rows, strict=True):
                if not (step == "skip_existing" and id in known):
                    model.setdefault(id, []).append(row)

        assert (gallery.ids(), len(gallery)) == (list(model), len(model))
        assert gallery.info()["templates"] == sum(map(len, model.values()))
        for decisions, result in zip(oracle, gallery.identify_many(case.probes), strict=True):
            assert sorted(result.ids) == sorted(id for id in model if decisions[model[id]].any())
        for id in ids:
            assert (id in gallery) == (id in model)
            if id in model:
                assert gallery.verify(id, case.probes[0]).match == oracle[0, model[id]].any()
    gallery.check()


@pytest.mark.parametrize("rule", [{}, {"metric": "mahalanobis", "covariance": np.eye(2) / 100}])
def test_min_norm_refuses_what_is_shorter_after_any_whitening(rule):
    rule, unit = {"metric": "euclidean", **rule}, 0.1 if rule else 1
    gallery = Gallery.create(None, dim=2, max_distance=6, max_norm=9, min_norm=5, **rule)
    gallery.enroll("alice", np.array([3, 4]) * unit)
    assert gallery.verify("alice", np.array([0, 5]) * unit)
    for short in ([0, 0], [3, 3.99]):
        with pytest.raises(veilmatch.TemplateError, match="min_norm 5"):
            gallery.identify(np.array(short) * unit)
