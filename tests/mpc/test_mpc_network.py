"""Each party alone, over TLS on loopback."""

import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import pytest

from support import PATIENCE, ROOT
from veilmatch import (
    ConfigError,
    ProtocolError,
    UnauthenticatedError,
    UnavailableError,
    UsageError,
    mpc,
)
from veilmatch._bench.trial import free_addresses

NAMES = ["alice", "bob", "carol", "dealer"]


@pytest.fixture
def contacts(tmp_path, monkeypatch):
    """Each name's contact. Its key is NAME.key."""
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        mpc.create_identity(f"{name}.key", f"{name}.crt")
    addresses = free_addresses(len(NAMES))
    return [mpc.Contact(at, f"{name}.crt") for at, name in zip(addresses, NAMES, strict=True)]


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [pool.submit(job) for job in jobs]


@contextmanager
def python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            yield child
        finally:
            child.kill()


def test_the_guide_runs_in_three_processes(contacts):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guide/mpc.md").read_text(), re.DOTALL)
    (script,) = (block for block in blocks if "mpc.connect" in block)
    for address, contact in zip(re.findall(r"127\.0\.0\.1:\d+", script), contacts, strict=False):
        script = script.replace(address, contact.address)
    with ExitStack() as stack:
        children = [
            stack.enter_context(python(script, name)) for name in ["bob", "alice", "dealer"]
        ]
        outputs = [child.communicate(timeout=PATIENCE) for child in children]
    assert outputs == [(b"None\n", b""), (b"[[32]]\n", b""), (b"", b"")]


@pytest.mark.parametrize(
    ("triples", "parties"), [("dealer", 3), ("ot", 2), ("silent", 2), ("rlwe", 2)]
)
def test_products_are_exact_and_the_last_message_arrives(contacts, triples, parties):
    roster, dealer = contacts[:parties], contacts[-1] if triples == "dealer" else None
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-(2**63), 2**63, shape) for shape in [(3, 5), (5, 9)])
    # More than the connection's window, sent by a party that then leaves at once.
    wide = np.ones((9, 400_000), np.int8)

    def play(name):
        with mpc.connect(f"{name}.key", roster, dealer=dealer, triples=triples, bits=64) as party:
            assert party.index == NAMES.index(name)
            left, right = (
                party.share(own if party.index == owner else None, owner=owner)
                for owner, own in enumerate([a, b])
            )
            return party.reveal(left @ right @ wide, to=1 if triples == "ot" else 0)

    jobs = [partial(play, name) for name in NAMES[:parties]]
    if dealer:
        jobs.append(lambda: mpc.serve_dealer("dealer.key", roster, dealer=dealer) and None)
    (product,) = (value for job in together(*jobs) if (value := job.result()) is not None)
    np.testing.assert_array_equal(product, a @ b @ wide)


@pytest.mark.parametrize("other", [{"triples": "ot", "bits": 64}, {"triples": "rlwe"}])
def test_different_parameters_are_named_to_both(contacts, other):
    for job in together(
        partial(mpc.connect, "alice.key", contacts[:2], triples="ot"),
        partial(mpc.connect, "bob.key", contacts[:2], **other),
    ):
        with pytest.raises(ProtocolError, match="32 bits with ot triples"):
            job.result()


@pytest.mark.parametrize(("fate", "index"), [("SIGKILL", 0), ("SIGKILL", 1), ("SIGSTOP", 1)])
def test_a_peer_that_dies_or_freezes_is_an_error(contacts, fate, index):
    script = f"""
import signal
from veilmatch import mpc
party = mpc.connect("{NAMES[index]}.key", {[tuple(each) for each in contacts[:2]]}, triples="ot")
party.reveal(party.sum([1]))
signal.pause()
"""
    key = f"{NAMES[1 - index]}.key"
    with python(script) as peer, mpc.connect(key, contacts[:2], triples="ot") as party:
        assert party.reveal(party.sum([1])).item() == 2
        peer.send_signal(getattr(signal, fate))
        with pytest.raises(UnavailableError, match=f"party {index} has left"):
            party.triple(4, 4, 4)
        with pytest.raises(UsageError, match="ended at an error"):
            party.triple(4, 4, 4)


@pytest.mark.parametrize(("name", "words"), [("alice", "1 did not call"), ("bob", "reach party 0")])
def test_a_peer_that_never_starts_is_an_error(contacts, name, words):
    with pytest.raises(UnavailableError, match=words):
        mpc.connect(f"{name}.key", contacts[:2], triples="ot", timeout=0.3)


def test_each_end_refuses_a_certificate_that_is_not_listed(contacts):
    alice, bob, carol, _ = contacts
    connect = partial(mpc.connect, triples="ot")

    def callers():
        with pytest.raises(UnauthenticatedError, match="awaits nobody with this certificate"):
            connect("carol.key", [alice, carol])
        with pytest.raises(UnauthenticatedError, match="not have the certificate of party 0"):
            connect("bob.key", [(alice.address, carol.certificate), bob])
        return connect("bob.key", [alice, bob])

    for index, job in enumerate(together(partial(connect, "alice.key", [alice, bob]), callers)):
        with job.result() as party:
            assert party.index == index


def test_bad_setups_are_refused_at_once(contacts, tmp_path):
    alice, bob, _, dealer = contacts
    connect = partial(mpc.connect, triples="ot")
    assert (tmp_path / "alice.key").stat().st_mode & 0o777 == 0o600
    for call, error, words in [
        (lambda: mpc.create_identity("alice.key", "new.crt"), ConfigError, "exists"),
        (lambda: mpc.create_identity("new.key", "no/new.crt"), ConfigError, "not a folder"),
        (lambda: connect("nobody.key", [alice, bob]), ConfigError, "nobody.key"),
        (lambda: connect("alice.crt", [alice, bob]), ConfigError, "alice.crt"),
        (lambda: connect("carol.key", [alice, bob]), ConfigError, "none of the listed"),
        (lambda: connect("alice.key", [alice, alice]), ConfigError, "the same certificate"),
        (lambda: connect("alice.key", [alice, ("here", "bob.crt")]), ConfigError, "HOST:PORT"),
        (lambda: connect("alice.key", [alice]), UsageError, "at least 2"),
        (lambda: connect("alice.key", [alice, "bob.crt"]), UsageError, "a contact is"),
        (lambda: connect("alice.key", [alice, bob], timeout=-1), UsageError, "timeout"),
        (lambda: connect("alice.key", [alice, bob], dealer=dealer), UsageError, "no dealer"),
        (lambda: mpc.connect("alice.key", [alice, bob]), UsageError, "name a dealer"),
        (lambda: mpc.connect("dealer.key", [alice, bob], dealer=dealer), ConfigError, "dealer's"),
        (lambda: mpc.serve_dealer("bob.key", [alice, bob], dealer=dealer), ConfigError, "party's"),
    ]:
        with pytest.raises(error, match=words):
            call()
