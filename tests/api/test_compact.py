"""Compact precision: a 16-bit ring, with decisions as exact as ever on coarser integers."""

import json

import numpy as np
import pytest

import veilmatch
from support import CHECKSUM_BYTES, HEADER_BYTES, SERVERS, overwrite, records, segment
from support.serving import deploy_copy
from veilmatch import Gallery, Spec, reference

COSINE = {"metric": "cosine", "min_similarity": 0.8}
RULES = {
    "cosine": COSINE,
    "inner-product": {"metric": "inner-product", "min_similarity": 0.8, "max_norm": 1},
    "euclidean": {"metric": "euclidean", "max_distance": 0.63, "max_norm": 1},
}


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def around(dim, count=300):
    """A unit probe, and unit templates from its opposite to itself."""
    generator = np.random.default_rng(dim)
    probe, others = unit(generator.normal(size=dim)), unit(generator.normal(size=(count, dim)))
    weights = np.linspace(-1, 1, count)[:, None]
    return probe, unit(weights * probe + (1 - abs(weights)) * others)


def filled(path, dim, rule=COSINE):
    probe, templates = around(dim)
    gallery = Gallery.create(path, dim=dim, precision="compact", **rule)
    gallery.enroll(None, templates)
    return gallery, probe, templates


def assert_as_the_oracle(gallery, spec, probe, templates):
    decisions = reference.decide(spec, probe, templates)
    ids = np.flatnonzero(decisions).astype(str).tolist()
    assert 0 < len(ids) < len(templates)
    for comparison in ("one-round", "lean"):
        found = {
            reveal: gallery.identify(probe, reveal=reveal, comparison=comparison)
            for reveal in ("ids", "any", "count", "best")
        }
        assert (found["ids"].ids, found["count"].count, found["any"].match) == (ids, len(ids), True)
        assert found["best"].ids == [str(reference.best(spec, probe, templates))]
    for row in (0, int(ids[0]) - 1, int(ids[0])):
        assert gallery.verify(row, probe).match == decisions[row]


@pytest.mark.parametrize("dim", [1, 3, 37, 128, 513])
@pytest.mark.parametrize("metric", RULES)
def test_every_answer_equals_the_oracle(metric, dim):
    gallery, probe, templates = filled(None, dim, RULES[metric])
    assert_as_the_oracle(gallery, gallery.spec, probe, templates)


@pytest.mark.parametrize("dim", [2, 37, 512, 2048, 4096, 7224])
def test_no_cosine_vector_that_passes_the_checks_is_short_enough_to_win(dim):
    spec = Spec(dim=dim, metric="cosine", min_similarity=0.3, precision="compact")
    (least, most), (probe, templates) = spec.squared_norms, around(dim)
    assert least > (spec.scale - 1.1) ** 2

    # Every entry but the first rounds towards zero, or is zero.
    generator, awkward = np.random.default_rng(0), [np.eye(dim)[0]]
    for fraction in (0.49, 0.3, 1.49, 0.99):
        entries = fraction * generator.choice([-1, 1], min(dim - 1, int(3000 / fraction**2)) // 2)
        first = np.sqrt(spec.scale**2 - entries @ entries)
        awkward.append(np.pad([first, *entries], (0, dim - 1 - len(entries))))
    vectors = np.concatenate([unit(np.array(awkward)), templates])
    integers = reference.quantize(spec, vectors).astype(np.int64)
    squares = (integers**2).sum(axis=1)
    assert (least <= squares.min(), squares.max() <= most) == (True, True)
    assert ((integers - vectors * spec.scale) ** 2).sum(axis=1).max() <= dim / 4
    assert np.mean((integers[5:] != np.rint(templates * spec.scale)).any(axis=1)) < 0.02

    cosines, short = templates @ probe, probe * np.sqrt(least)
    distances = ((integers[5:] - short) ** 2).sum(axis=1)
    scores = 1 - (distances - dim / 6) / (2 * spec.scale**2)
    assert np.median((scores - cosines)[abs(cosines) < 0.2]) < 1.5 / spec.scale


def test_hamming_distances_stay_exact():
    bits = np.tri(1025, 1024, -1)
    rule = {"dim": 1024, "metric": "hamming", "max_distance": 300}
    gallery = Gallery.create(None, precision="compact", **rule)
    gallery.enroll(None, bits)
    assert (gallery.spec.ring_bits, gallery.spec.rounding_bound) == (16, 0)
    assert gallery.identify(bits[0]).ids == list(map(str, range(301)))


@pytest.mark.parametrize("dim", [37, 512])
def test_a_record_is_half_the_size_but_for_its_checksum(tmp_path, dim):
    gallery, _, templates = filled(tmp_path, dim)
    compact, standard = gallery.spec.record_bytes, Spec(dim=dim, **COSINE).record_bytes
    assert 2 * (compact - CHECKSUM_BYTES) == standard - CHECKSUM_BYTES
    for server in SERVERS:
        assert segment(tmp_path, server).stat().st_size == HEADER_BYTES + len(templates) * compact


@pytest.mark.parametrize("server", SERVERS)
def test_damage_to_any_byte_of_a_record_is_an_error(tmp_path, server):
    # An odd dimension leaves the entries short of the checksum's word.
    gallery, probe, _ = filled(tmp_path, 7)
    record = records(tmp_path, server, gallery.spec)[5]
    for position, byte in enumerate(record, HEADER_BYTES + 5 * len(record)):
        overwrite(segment(tmp_path, server), position, bytes([byte ^ 0x80]))
        for use in (
            gallery.check,
            lambda: gallery.identify(probe),
            lambda: gallery.identify_many([probe] * 9, reveal="any"),
            lambda: gallery.verify(5, probe),
        ):
            with pytest.raises(veilmatch.CorruptionError, match="record 5 "):
                use()
        overwrite(segment(tmp_path, server), position, bytes([byte]))
    gallery.check()


def test_refreshing_and_reopening_change_no_answer(tmp_path):
    gallery, probe, templates = filled(tmp_path, 37)
    old = {record.tobytes() for record in records(tmp_path, "server-a", gallery.spec)}
    gallery.refresh()
    assert not old & {record.tobytes() for record in records(tmp_path, "server-a", gallery.spec)}
    reopened = Gallery.open(tmp_path)
    assert reopened.spec.precision == "compact"
    assert_as_the_oracle(reopened, gallery.spec, probe, templates)


@pytest.mark.parametrize("secret_bound", [False, True])
@pytest.mark.slow
def test_a_deployment_answers_alike(tmp_path, secret_bound):
    gallery, probe, templates = filled(tmp_path / "g", 37)
    deployment = deploy_copy(tmp_path / "g", tmp_path / "out", secret_bound=secret_bound)
    with deployment, deployment.open() as deployed:
        assert_as_the_oracle(deployed, gallery.spec, probe, templates)
        assert deployed.enroll("twin", probe, unique=True).duplicates == ("twin",)
        for id, match in [(0, False), (299, True)]:
            envelope = veilmatch.Sealer(deployment.public).seal(
                deployed.challenge(id), probe, id=id
            )
            assert deployed.verify_sealed(id, envelope).match == match


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"dim": 8192, **COSINE}, "dim is too large for compact"),
        ({"dim": 65536, "metric": "hamming", "max_distance": 9}, "dim is too large for compact"),
        ({"metric": "euclidean", "max_distance": 1}, "needs max_norm"),
        ({"metric": "inner-product", "min_similarity": 1}, "needs max_norm"),
        ({"metric": "euclidean", "max_distance": 1, "max_norm": 100}, "lost in rounding"),
        ({"precision": "half", **COSINE}, "standard.*compact"),
    ],
)
def test_what_16_bits_cannot_hold_is_refused(tmp_path, keywords, cause):
    with pytest.raises(veilmatch.SpecError, match=cause):
        Gallery.create(tmp_path / "g", **{"dim": 128, "precision": "compact"} | keywords)
    assert not (tmp_path / "g").exists()


def hard_to_round(dim, scale):
    """Unit vectors whose entries, but for one, all lie just short of or just past a half step."""
    vectors = []
    for nudge in (-1e-6, 1e-6):
        for steps in (0.5, np.floor(scale / np.sqrt(dim) - 0.5) + 0.5):
            rest = np.full(dim - 1, (steps + nudge) / scale)
            vectors.append([np.sqrt(1 - rest @ rest), *rest])
    turned = np.where(np.arange(dim) % 4, -1, 1) * vectors
    return np.concatenate([vectors, np.negative(vectors), turned])


@pytest.mark.parametrize("dim", [2, 128, 512])
@pytest.mark.parametrize("metric", RULES)
def test_no_decision_differs_from_floating_point_beyond_the_rounding_bound(metric, dim):
    gallery = Gallery.create(None, dim=dim, precision="compact", **RULES[metric])
    hard = hard_to_round(dim, gallery.spec.scale)
    rows = np.concatenate([hard, around(dim, 24)[1]])
    gallery.enroll(None, rows)
    distance, widest = metric == "euclidean", 0
    scores = np.linalg.norm(rows[:, None] - rows, axis=2) if distance else rows @ rows.T
    keyword, lowest = ("max_distance", 0.3) if distance else ("min_similarity", -1)
    for bound in np.linspace(lowest, 2 if distance else 1, 60):
        gallery.set_bound(**{keyword: bound})
        private = np.zeros_like(scores, bool)
        for decisions, found in zip(private, gallery.identify_many(rows), strict=True):
            decisions[list(map(int, found.ids))] = True
        changed = private != (scores <= bound if distance else scores >= bound)
        widest = max(widest, abs(scores - bound)[changed].max(initial=0))
    assert widest <= gallery.spec.rounding_bound
    if dim > 2:
        assert widest > gallery.spec.rounding_bound / 3, "these vectors should come near the bound"


def test_the_commands_print_the_rounding_bound(cli, tmp_path):
    flags = ["--dim", 128, "--metric", "cosine", "--min-similarity", 0.8, "--precision", "compact"]
    created = cli("init", tmp_path / "g", *flags)
    facts = json.loads(cli("info", tmp_path / "g", "--json").stdout)
    bound = Spec(dim=128, precision="compact", **COSINE).rounding_bound
    assert (facts["precision"], facts["ring_bits"], facts["rounding_bound"]) == (
        "compact",
        16,
        bound,
    )
    assert f"off by {bound:.3g} at worst" in created.stderr
    assert f"within {bound:.3g} of floating point" in cli("info", tmp_path / "g").stdout
