"""The batched applications decide exactly as integers in the clear do."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from support import ROOT
from veilmatch import LimitError, ProtocolError, UsageError, fit_eigenfaces, mpc
from veilmatch.mpc.matching import (
    Eigenfaces,
    distance_bound,
    eigenfaces_bound,
    match_eigenfaces,
    match_vectors,
    ring_for,
)

PIXELS = 112 * 92


def between(client, server, **options):
    """The client's decisions. The server gets none."""
    decisions, nothing = mpc.run(
        lambda party: [client, server][party.index](party), **options
    ).value
    assert nothing is None
    return decisions


def vectors(probes, gallery, threshold, entries=(0, 255), **options):
    return between(
        lambda party: match_vectors(party, probes, entries=entries),
        lambda party: match_vectors(
            party, gallery, entries=entries, max_squared_distance=threshold
        ),
        **options,
    )


def faces(images, model, bits=64, **options):
    return between(
        lambda party: match_eigenfaces(party, images),
        lambda party: match_eigenfaces(party, model),
        bits=bits,
        **options,
    )


def distances(probes, gallery):
    """In Python's integers, which cannot overflow."""
    differences = np.asarray(probes, object)[:, None] - np.asarray(gallery, object)
    return (differences**2).sum(axis=2)


def test_a_vector_is_at_distance_zero_from_itself():
    assert vectors([[3, 4]], [[3, 4], [3, 5], [0, 0]], 0).tolist() == [[True, False, False]]


@pytest.mark.parametrize("triples", ["dealer", "ot", "silent", "rlwe"])
def test_the_threshold_is_inclusive_by_every_route(triples):
    generator = np.random.default_rng(0)
    probes, gallery = generator.integers(-127, 128, (3, 8)), generator.integers(-127, 128, (5, 8))
    plain = distances(probes, gallery)
    for threshold in [plain[1, 2] - 1, plain[1, 2]]:
        private = vectors(probes, gallery, threshold, (-127, 127), triples=triples)
        np.testing.assert_array_equal(private, plain <= threshold)


@pytest.mark.parametrize(("dim", "bits"), [(640, 32), (33_025, 32), (33_026, 64)])
def test_the_farthest_vectors_do_not_overflow(dim, bits):
    ends, bound = np.array([[0] * dim, [255] * dim]), distance_bound(dim)
    assert (distances(ends, ends).max(), ring_for(bound)) == (bound, bits)
    for threshold in [0, bound - 1, bound, 2**63 - 1]:
        private = vectors(ends, ends, threshold, bits=bits)
        np.testing.assert_array_equal(private, distances(ends, ends) <= threshold)


@pytest.mark.parametrize("mean", [0, 255])
def test_black_against_white_does_not_overflow_in_the_worst_basis(mean):
    ends = np.array([[0] * PIXELS, [255] * PIXELS])
    basis, bound = np.full((82, PIXELS), 127), eigenfaces_bound(PIXELS, 82)
    basis[::2] *= -1
    gallery = (ends - mean) @ basis.T
    assert distances(gallery, gallery).max() == bound
    for threshold in [0, bound - 1, bound]:
        model = Eigenfaces(np.full(PIXELS, mean), basis, gallery, threshold)
        np.testing.assert_array_equal(faces(ends, model), distances(gallery, gallery) <= threshold)


def test_a_ring_that_could_overflow_is_refused():
    images = np.zeros((1, PIXELS), int)
    for components, bits, words in [(1, 32, "use bits=64"), (83, 64, "fewer components")]:
        basis = np.ones((components, PIXELS), int)
        with pytest.raises(LimitError, match=words):
            faces(images, Eigenfaces(images[0], basis, images @ basis.T, 0), bits)


def test_more_images_than_one_batch_in_the_small_ring():
    generator = np.random.default_rng(1)
    images, basis = generator.integers(0, 256, (300, 1)), np.array([[127], [-90]])
    projected = (images - 17) @ basis.T
    plain = distances(projected, projected[:7])
    model = Eigenfaces(np.array([17]), basis, projected[:7], plain[299, 3])
    np.testing.assert_array_equal(faces(images, model, bits=32), plain <= plain[299, 3])


def test_orl_is_decided_exactly_as_in_the_clear(data, tmp_path):
    people = [data / "face_orl" / "orl" / f"s{person}" for person in range(1, 41)]
    known, asked = (
        [person / f"{number}.pgm" for person in people for number in numbers]
        for numbers in [range(1, 6), range(6, 11)]
    )
    fit_eigenfaces(known, tmp_path / "orl.eigenfaces", components=12)
    mean, *directions = np.load(tmp_path / "orl.eigenfaces").reshape(13, PIXELS)
    mean = np.rint(255 * mean).astype(int)
    basis = np.rint(127 * np.array(directions) / np.abs(directions).max()).astype(int)

    def pixels(path):
        with Image.open(path) as photo:
            return np.asarray(photo).ravel()

    images = np.array([*map(pixels, asked), [0] * PIXELS, [255] * PIXELS])
    gallery = (np.array(list(map(pixels, known))) - mean) @ basis.T
    plain = distances((images - mean) @ basis.T, gallery)
    threshold = np.sort(plain, axis=None)[800]
    assert threshold > 2**32
    private = faces(images, Eigenfaces(mean, basis, gallery, threshold))
    np.testing.assert_array_equal(private, plain <= threshold)
    assert private.sum() == 801


def test_bad_input_is_named():
    mean, basis = np.zeros(2, int), np.array([[1, -1]])
    model = Eigenfaces(mean, basis, [[255]], 5)
    assert repr(model) == "Eigenfaces()"
    for call, error, words in [
        (lambda: vectors([[256]], [[0]], 0), UsageError, "from 0 to 255"),
        (lambda: vectors([[1]], [[1]], -1), UsageError, "at least 0"),
        (lambda: vectors([[1]], [[1]], None), UsageError, "must give max_squared_distance"),
        (lambda: vectors([1], [[1]], 0), UsageError, "one vector a row"),
        (lambda: vectors([[1, 2]], [[1]], 0), ProtocolError, "2 entries .* server of 1"),
        (lambda: faces([[1, 2, 3]], model), ProtocolError, "3 pixels, and the server's 2"),
        (lambda: faces(model, model), UsageError, "the client may not"),
        (lambda: Eigenfaces(mean, basis, [[256]], 5), UsageError, "no image gives"),
        (lambda: Eigenfaces(mean, 128 * basis, [[0]], 5), UsageError, "from -127 to 127"),
        (lambda: Eigenfaces(mean, basis, [[0, 0]], 5), UsageError, "do not fit a basis"),
    ]:
        with pytest.raises(error, match=words):
            call()


def example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("name", "decisions"),
    [("fingercode", "1,600"), ("face_embeddings", "131,072"), ("eigenfaces", "40,000")],
)
def test_the_examples_run(data, name, decisions):
    done = example(name, data)
    assert done.returncode == 0, done.stderr
    assert f"all {decisions} private decisions equal those in the clear" in done.stdout


def test_an_example_without_its_data_says_what_it_needs(tmp_path):
    done = example("fingercode", tmp_path)
    assert (done.returncode, "fvc_fingercode.npz" in done.stderr) == (2, True)
