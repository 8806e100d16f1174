"""Real faces: the private decisions on Labeled Faces in the Wild are the plaintext ones."""

import numpy as np
import pytest

from support.scores import best_threshold, likeness
from veilmatch import Gallery, reference

COSINE = {"metric": "cosine"}
EUCLIDEAN_32 = {"metric": "euclidean", "max_norm": 2.0}
EUCLIDEAN_64 = {"metric": "euclidean"}


def all_likenesses(metric, probes, templates):
    """For each probe in turn, its likeness to every template."""
    templates = templates.astype(float)
    lengths = np.linalg.norm(templates, axis=1)
    for batch in np.array_split(probes.astype(float), 16):
        products, own = batch @ templates.T, np.linalg.norm(batch, axis=1, keepdims=True)
        if metric == "euclidean":
            yield from -np.sqrt(np.maximum(own**2 + lengths**2 - 2 * products, 0))
        else:
            yield from products / own / lengths


def create(path, options, threshold):
    cosine = options["metric"] == "cosine"
    bound = {"min_similarity": threshold} if cosine else {"max_distance": -threshold}
    return Gallery.create(path, dim=128, **options, **bound)


@pytest.mark.parametrize(
    ("options", "ring_bits"),
    [(COSINE, 32), (EUCLIDEAN_32, 32), (EUCLIDEAN_64, 64)],
    ids=["cosine", "euclidean-32", "euclidean-64"],
)
def test_every_pair_is_decided_as_in_plaintext(lfw, tmp_path, options, ring_bits):
    templates, probes = lfw["embeddings"][lfw["pairs"].T]
    same, folds = lfw["same"], lfw["folds"]
    scores = likeness(options["metric"], templates, probes)
    private, oracle, floating = {}, {}, {}

    for fold in np.unique(folds):
        threshold = best_threshold(scores[folds != fold], same[folds != fold])
        pairs = np.flatnonzero(folds == fold).tolist()
        with create(tmp_path / str(fold), options, threshold) as gallery:
            spec = gallery.spec
            assert spec.ring_bits == ring_bits
            gallery.enroll(pairs, templates[pairs])
            for pair in pairs:
                private[pair] = gallery.verify(pair, probes[pair]).match
                oracle[pair] = reference.decide(spec, probes[pair], templates[pair])[0]
                floating[pair] = scores[pair] >= threshold
                if abs(scores[pair] - threshold) > spec.rounding_bound:
                    assert private[pair] == floating[pair], pair

    assert len(private) == 6000
    assert private == oracle
    private_right = sum(private[pair] == same[pair] for pair in private)
    float_right = sum(floating[pair] == same[pair] for pair in floating)
    assert float_right / 6000 > 0.989
    assert abs(private_right - float_right) <= 3  # 0.05 points


@pytest.mark.parametrize(
    ("options", "threshold"), [(COSINE, 0.9258), (EUCLIDEAN_32, -0.55)], ids=["cosine", "euclidean"]
)
def test_every_search_finds_whom_the_oracle_finds(lfw, tmp_path, options, threshold):
    embeddings, labels = lfw["embeddings"], lfw["labels"]
    people, firsts = np.unique(labels, return_index=True)
    ids, templates = people.astype(str), embeddings[firsts]
    probes, owners = np.delete(embeddings, firsts, axis=0), np.delete(labels, firsts).astype(str)
    assert (len(templates), len(probes)) == (5749, 7484)

    with create(tmp_path / "lfw", options, threshold) as gallery:
        gallery.enroll(ids.tolist(), templates)
        private = [result.ids for result in gallery.identify_many(probes)]
        spec = gallery.spec

    scores = all_likenesses(spec.metric, probes, templates)
    for number, (probe, answer, row) in enumerate(zip(probes, private, scores, strict=True)):
        # The oracle is slow. It sees the whole gallery for some probes, and for the others everyone
        # who is not far on the wrong side of the bound. Nobody else may be found.
        asked = row >= min(threshold - 10 * spec.rounding_bound, row.max())
        asked |= number % 25 == 0
        assert answer == ids[asked][reference.decide(spec, probe, templates[asked])].tolist(), (
            number
        )

    hits = sum(owner in answer for owner, answer in zip(owners, private, strict=True))
    assert 0.85 < hits / len(probes) < 1
