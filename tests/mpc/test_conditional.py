"""`mpc.cond_eval` and `mpc.cosine`."""

from fractions import Fraction

import numpy as np
import pytest

import veilmatch
from veilmatch import mpc

SECURITIES = pytest.mark.parametrize("security", ["semi-honest", "malicious"])


def reaches(x, y, bound):
    """Whether the cosine of integers reaches a fraction, with no rounding."""
    x, y = np.array(x, object), np.array(y, object)
    return (x @ y) * abs(x @ y) >= bound * abs(bound) * (x @ x) * (y @ y)


@SECURITIES
def test_cond_eval_is_and_or_or_in_one_round(security):
    rng = np.random.default_rng(0)
    conditions, values = rng.random((5, 40)) < 0.5, rng.integers(-3, 3, (5, 40))
    values[0, :2] = -(2**63), 2**63 - 1
    both = mpc.cond_eval(conditions, values, security=security)
    either = mpc.cond_eval(conditions, values, connective="or", security=security)
    assert np.array_equal(both.value, conditions & (values >= 0))
    assert np.array_equal(either.value, conditions | (values >= 0))
    assert both.cost.server_a.online.rounds == either.cost.server_b.online.rounds == 1
    assert mpc.cond_eval(True, 0, bits=2, security=security).value


@SECURITIES
@pytest.mark.parametrize("bound", [0.8, 0, -0.8, 1, -1, Fraction(1, 3)])
def test_the_cosine_of_integers_is_exact(security, bound):
    fraction = Fraction(str(bound))
    for y in [[3, 0], [9000, 1], [9000, -1], [-7, 0], [-9000, 1], [3, -4], [8, 6], [-8, -6]]:
        result = mpc.cosine([4, 3], y, bound, security=security)
        assert result.value == reaches([4, 3], y, fraction)
        assert result.cost.server_a.online.rounds == 2


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_may_have_any_length(dtype):
    limits = np.finfo(dtype)
    for length in (limits.tiny, 1, limits.max / 8):
        x, y = np.array([4, 3], dtype) * dtype(length), np.array([1, 0], dtype)
        assert (mpc.cosine(x, y, 0.799).value, mpc.cosine(x, y, 0.801).value) == (True, False)
    long = np.ones(65_536, dtype)
    assert mpc.cosine(long, long, 1).value


@SECURITIES
def test_real_voices_and_faces_are_decided_as_in_plaintext(data, security):
    with np.load(data / "voice_librispeech" / "voice_ge2e.npz") as archive:
        voices = archive["embeddings"]
    with np.load(data / "face_lfw" / "lfw_dlib.npz") as archive:
        faces = archive["embeddings"][archive["pairs"][::20]]
    for pairs, bound in [(zip(voices[:150], voices[3:], strict=False), "0.7184"), (faces, "0.91")]:
        decisions = []
        for x, y in pairs:
            integers = np.rint(x * 30_000).astype(int), np.rint(y * 500).astype(int)
            decisions.append(mpc.cosine(*integers, float(bound), security=security).value)
            assert decisions[-1] == reaches(*integers, Fraction(bound))
            margin = x @ y / np.linalg.norm(x) / np.linalg.norm(y) - float(bound)
            private = mpc.cosine(x, y, float(bound), security=security).value
            assert private == (margin > 0) or abs(margin) < 1e-4
        assert 0.2 < np.mean(decisions) < 0.8


def test_instances_cost_keys():
    def dealt(**options):
        return mpc.cosine([1, 2], [2, 1], 0.5, **options).cost.server_a.offline.bytes_received

    malicious = [dealt(security="malicious", instances=count) for count in (20, None, 48, 64)]
    assert dealt() < malicious[0] < malicious[1] == malicious[2] < malicious[3]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: mpc.cond_eval([1], [1, 2]), "Usage", r"shape \(1,\), and values \(2,\)"),
        (lambda: mpc.cond_eval([2], [1]), "Usage", "booleans"),
        (lambda: mpc.cond_eval([], []), "Usage", "empty"),
        (lambda: mpc.cond_eval([1], [0.5]), "Usage", "scale and round"),
        (lambda: mpc.cond_eval([1], [2**63]), "Usage", "does not fit 64 bits"),
        (lambda: mpc.cond_eval([1, 1], [-128, 128], bits=8), "Usage", "value 1 does not fit 8"),
        (lambda: mpc.cond_eval([1], [0], bits=65), "Usage", "from 2 to 64"),
        (lambda: mpc.cond_eval([1], [0], connective="xor"), "Usage", "and, or"),
        (lambda: mpc.cond_eval([1], [0], instances=40), "Usage", "only security"),
        (lambda: mpc.cond_eval(1, 0, security="malicious", instances=1), "Usage", "at least 2"),
        (lambda: mpc.cond_eval(1, 0, security="malicious", instances=65), "Usage", "at most 64"),
        (lambda: mpc.cond_eval(*np.ones((2, 10**6), int)), "Limit", "at most 500000 values"),
        (lambda: mpc.cosine([0.0, 0.0], [1, 2], 0.5), "Template", "x is zero"),
        (lambda: mpc.cosine([1, 2], [1, 2**40], 0.5), "Template", "y is too long"),
        (lambda: mpc.cosine([1, 2], [1, 2, 3], 0.5), "Template", "y has 3 entries, not 2"),
        (lambda: mpc.cosine([1, np.nan], [1, 2], 0.5), "Template", "not finite"),
        (lambda: mpc.cosine([[1, 2]], [1, 2], 0.5), "Template", "one vector"),
        (lambda: mpc.cosine(["a"], [1], 0.5), "Usage", "must hold integers"),
        (lambda: mpc.cosine([1], [1], 1.5), "Spec", "from -1 to 1"),
        (lambda: mpc.cosine([1], [1], np.nan), "Spec", "from -1 to 1"),
        (lambda: mpc.cosine(*np.ones((2, 70_000)), 0), "Limit", "at most 65536 entries"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(getattr(veilmatch, f"{error}Error"), match=words):
        call()
