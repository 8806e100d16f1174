"""Arithmetic on shares, with all parties in this process."""

import copy
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from support import in_children
from veilmatch import Cost, LimitError, ProtocolError, UnavailableError, UsageError, mpc

ROUTES = ["dealer", "ot", "silent", "rlwe"]
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def random(shape, bits=32, seed=0):
    return np.random.default_rng(seed).integers(0, 2**bits, shape, dtype=f"u{bits // 8}")


def shared(party, values, owner=0):
    return party.share(values if party.index == owner else None, owner=owner)


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("triples", ROUTES)
def test_every_route_multiplies_exactly(triples, bits):
    a, b = random((5, 7), bits, 1), random((7, 3), bits, 2)
    result = mpc.matmul(a, b, triples=triples, bits=bits)
    np.testing.assert_array_equal(result.value, a @ b, strict=True)
    cost = result.cost
    assert isinstance(cost, Cost)
    assert cost.server_a.online.bytes_sent == cost.server_b.online.bytes_received
    assert (cost.dealer.offline.bytes_sent > 0) == (triples == "dealer")


@SEEDED
@given(st.data(), st.sampled_from(["u4", "i4", "u8", "i8"]), st.integers(2, 4))
def test_products_wrap_as_numpy_does(data, kind, parties):
    rows, inner, columns = (data.draw(st.integers(1, 9)) for _ in range(3))
    a, b = (data.draw(arrays(kind, shape)) for shape in [(rows, inner), (inner, columns)])
    options = {"bits": 8 * a.itemsize, "parties": parties}
    np.testing.assert_array_equal(mpc.matmul(a, b, **options).value, a @ b, strict=True)
    np.testing.assert_array_equal(mpc.matmul(a[0], b, **options).value, a[0] @ b, strict=True)
    np.testing.assert_array_equal(mpc.outer(a[0], b[0], **options).value, np.outer(a[0], b[0]))
    assert mpc.dot(a[0], b[:, 0], **options).value == (a @ b)[0, 0]


@SEEDED
@given(st.data(), st.sampled_from(["i4", "i8"]), st.integers(2, 3))
def test_linear_operations_wrap_and_send_nothing(data, kind, parties):
    shapes = [(2, 3), (2, 3), (3,), (3, 4), (5, 2)]
    x, y, row, right, left = (data.draw(arrays(kind, shape)) for shape in shapes)

    def formula(x, y):
        return (left @ (row - (x + y) * row + 3 * -x - (y - 7)) @ right).T

    def program(party):
        inputs, before = (shared(party, x), shared(party, y, 1)), party.cost
        result = formula(*inputs)
        assert party.cost == before
        return party.reveal(result)

    for value in mpc.run(program, parties=parties, bits=8 * x.itemsize).value:
        np.testing.assert_array_equal(value, formula(x, y), strict=True)


def test_lists_views_and_foreign_byte_order_are_taken():
    a = np.arange(-12, 12).reshape(4, 6)
    assert mpc.matmul([[1, -2]], [[3], [4]]).value.tolist() == [[-5]]
    assert mpc.dot([True, True], [5, 6]).value == 11
    product = mpc.matmul(a[::2, ::-1].astype(">i2"), a.T).value
    np.testing.assert_array_equal(product, a[::2, ::-1] @ a.T)


def test_a_sum_hides_its_summands_and_reaches_one_party():
    def program(party):
        total = party.sum([10**party.index] * 4)
        assert not (total.summand() == 10**party.index).all()
        return party.reveal(total, to=1)

    result = mpc.run(program, parties=3)
    assert [value is None for value in result.value] == [True, False, True]
    assert result.value[1].tolist() == [[111] * 4]
    assert result.cost.others[0].online.rounds == 1
    assert "party 2" in str(result.cost)


def test_a_product_takes_one_round_and_the_bytes_of_its_factors():
    def program(party):
        triple, a, b = party.triple(20, 300, 30), random((20, 300)), random((300, 30))
        assert triple.nbytes == a.nbytes + b.nbytes + 4 * 20 * 30
        party.matmul(party.sum(a), party.sum(b), triple)
        return party.cost.online, a.nbytes + b.nbytes

    for online, factors in mpc.run(program, parties=2).value:
        assert online.rounds == 1
        assert factors < online.bytes_sent < factors + 200


def offline_bytes(triples, *shape):
    cost = mpc.run(lambda party: party.triple(*shape), triples=triples).cost.server_a.offline
    return cost.bytes_sent + cost.bytes_received


def test_traffic_is_within_the_papers_and_silent_traffic_is_sublinear():
    assert offline_bytes("ot", 256, 1, 256) <= 0.55 * 16.26 * 2**20
    assert offline_bytes("silent", 16, 1, 16_384) < 3 * offline_bytes("silent", 16, 1, 2048)


@pytest.mark.parametrize("triples", ["dealer", "ot"])
def test_a_stock_is_made_before_the_inner_dimension_is_known(triples):
    def program(party):
        stock = party.stock(3, 20, 4, products=3)
        for inner in [11, 1, 6]:
            a, b = random((3, inner)), random((inner, 4), seed=1)
            factors, offline = (shared(party, a), shared(party, b, 1)), party.cost.offline
            product = party.matmul(*factors, stock)
            assert party.cost.offline == offline
            np.testing.assert_array_equal(party.reveal(product, signed=False), a @ b)
        with pytest.raises(UsageError, match="inner indices left"):
            party.matmul(*factors, stock)

    mpc.run(program, triples=triples)


def test_a_used_triple_or_slice_cannot_be_taken_again():
    def program(party):
        whole = party.triple(5, 1, 7)
        first, rest = whole.split(2, 3)
        assert (first.shape, rest.shape) == ((2, 1, 3), (3, 1, 4))
        a, b = shared(party, [1, 2]), shared(party, [3, 4, 5], 1)
        for part in [first, rest]:
            assert party.reveal(party.outer(a, b, part)).tolist() == [[3, 4, 5], [6, 8, 10]]
        for used in [whole, first, rest]:
            assert used.used
            for again in [
                lambda t: party.outer(a, b, t),
                lambda t: t.split(1, 1),
                mpc.Triple.shares,
            ]:
                with pytest.raises(UsageError, match="has been used or split"):
                    again(used)

    mpc.run(program)


def test_neither_threads_nor_copies_nor_a_fork_use_a_triple_twice():
    def program(party):
        triple, one = party.triple(2, 1, 2), party.sum([1])
        for duplicate in [copy.copy, copy.deepcopy, pickle.dumps]:
            with pytest.raises(UsageError, match="cannot be copied"):
                duplicate(triple)
        return party, triple, one

    (_, triple, _), _ = mpc.run(program).value
    with ThreadPoolExecutor(8) as pool:
        splits = [pool.submit(triple.split, 1, 1) for _ in range(8)]
    assert sum(split.exception() is None for split in splits) == 1

    def forking(party):
        _, triple, one = program(party)

        def child():
            with pytest.raises(UsageError, match="forked"):
                party.matmul(one, one, triple)

        if party.index == 0:
            in_children(child)
        return party.reveal(party.matmul(one, one, triple)).item()

    assert mpc.run(forking).value == [4, 4]


def test_a_refused_call_spares_the_session_and_the_triple():
    (stranger, old), _ = mpc.run(lambda party: (party.sum([1]), party.triple(2, 3, 2))).value

    def program(party):
        a, triple = shared(party, np.ones((2, 3), int)), party.triple(2, 3, 2)
        for call, words in [
            (lambda: party.matmul(a, a, triple), "cannot multiply 2 x 3 by 2 x 3"),
            (lambda: party.matmul(a.T, a, triple), "too small for 3 x 2 by 2 x 3"),
            (lambda: party.matmul(a, a.T, old), "another party or another session"),
            (lambda: party.matmul(a, stranger), "another party or another session"),
            (lambda: party.matmul(a, np.ones((3, 2), int)), "expected a Share"),
            (lambda: party.matmul_private([[1]], (1, 1, 1), triple), "for shared factors"),
            (lambda: party.matmul_private([[1]], (2, 3, 2)), "and gave 1 x 1"),
            (lambda: party.dot(a, a), "not a vector"),
            (lambda: party.share([1], owner=1 - party.index), "no other party may"),
            (lambda: party.reveal(a, to=2), "from 0 to 1"),
            (lambda: party.reveal_non_negative(a, bits=33), "from 2 to 32"),
            (lambda: party.triple(1, 0, 1), "inner must be at least 1"),
            (lambda: triple.split(2, 1), "leaves one part empty"),
            (lambda: a + a.T, "differ in shape"),
            (lambda: a + stranger, "another party or another session"),
            (lambda: a * [1, 2], "does not fit"),
            (lambda: a * a, "public factor"),
            (lambda: bool(a), "reveal it first"),
        ]:
            with pytest.raises(UsageError, match=words):
                call()
        assert not old.used
        with pytest.raises(LimitError, match="in blocks"):
            party.triple(2**62, 2**62, 1)
        with pytest.raises(LimitError, match="1 to 256 products"):
            party.stock(1, 1, 1, products=257)
        with pytest.raises(LimitError, match="for fewer products"):
            party.stock(4096, 4096, 4096, products=16)
        return party.reveal(party.matmul(a, a.T, triple)).tolist()

    assert mpc.run(program).value == [[[3, 3], [3, 3]]] * 2


def test_a_product_too_long_to_encrypt_spares_the_session():
    def program(party):
        with pytest.raises(LimitError, match="at most 2097152"):
            party.triple(1, 2**21 + 1, 1)
        return party.reveal(party.sum([3]) @ party.sum([4])).item()

    assert mpc.run(program, triples="rlwe").value == [48, 48]


@pytest.mark.parametrize(
    ("a", "b", "options", "words"),
    [
        (np.ones((2, 3), int), np.ones((2, 3), int), {}, r"\(2, 3\) and \(2, 3\)"),
        ([[0.5]], [[1]], {}, "scale and round"),
        ([[2**32]], [[1]], {}, "does not fit 32 bits"),
        ([[1]], [[2**70]], {"bits": 64}, "at most 64 bits"),
        ([[1], [1, 2]], [[1]], {}, "rows of one length"),
        ([], [], {}, "a is empty"),
        (1, [[1]], {}, "a vector or a matrix"),
        ([[1]], [[1]], {"bits": 16}, "32 or 64"),
        ([[1]], [[1]], {"triples": "beaver"}, "dealer, ot, silent, rlwe"),
        ([[1]], [[1]], {"triples": "ot", "parties": 3}, "3 need a dealer"),
        ([[1]], [[1]], {"parties": 1}, "at least 2"),
    ],
)
def test_bad_input_is_named(a, b, options, words):
    with pytest.raises(UsageError, match=words):
        mpc.matmul(a, b, **options)


def swapped_triples(party):
    triples, one = [party.triple(1, 1, 1) for _ in range(2)], party.sum([1])
    party.matmul(one, one, triples[party.index])


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda party: party.triple(2, 3, 4 + party.index), "3 x 4, and party 1 to .* 3 x 5"),
        (lambda party: party.reveal(party.sum([1] * (1 + party.index))), "1 x 1 .* 1 x 2"),
        (lambda party: party.reveal(party.sum([1]), to=party.index), "party 0, .* party 1$"),
        (lambda party: party.reveal(party.sum([1]) * party.index), "public values"),
        (swapped_triples, "different shares, triples"),
    ],
)
def test_parties_that_differ_get_an_error_and_no_result(program, words):
    with pytest.raises(ProtocolError, match=words):
        mpc.run(program)


def test_the_error_of_a_party_that_fails_is_raised_and_the_others_see_it_leave():
    seen = []

    def program(party):
        if party.index == 2:
            raise KeyError("mine")
        try:
            party.triple(1, 1, 1)
        except UnavailableError as error:
            seen.append(str(error))
            raise

    with pytest.raises(KeyError, match="mine"):
        mpc.run(program, parties=3)
    assert len(seen) == 2
    assert all("has left" in message for message in seen)


def endless(party):
    while True:
        party.reveal(party.sum([1]))


def assert_no_party_runs():
    for thread in threading.enumerate():
        if thread.name.startswith("veilmatch-party"):
            thread.join(60)
            assert not thread.is_alive()


def test_ctrl_c_stops_all_parties():
    def program(party):
        if party.index == 0:
            os.kill(os.getpid(), signal.SIGINT)
        endless(party)

    with pytest.raises(KeyboardInterrupt):
        mpc.run(program, triples="ot")
    assert_no_party_runs()


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_ctrl_c_while_the_parties_start_leaves_none_running(monkeypatch, threads):
    submit, futures = ThreadPoolExecutor.submit, []

    def interrupted(*arguments):
        futures.append(submit(*arguments))
        if len(futures) == threads:
            raise KeyboardInterrupt
        return futures[-1]

    monkeypatch.setattr(ThreadPoolExecutor, "submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mpc.run(endless)
    assert_no_party_runs()


def test_more_signs_than_one_stretch():
    values = np.random.default_rng(3).integers(-100, 100, (1025, 1027))
    result = mpc.run(lambda party: party.reveal_non_negative(shared(party, values), bits=8))
    for signs in result.value:
        np.testing.assert_array_equal(signs, values >= 0)
