"""A deployed gallery gives the right answer or an error while parties and connections fail."""

import itertools
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pytest

from support import (
    HEADER_BYTES,
    PATIENCE,
    SERVERS,
    enroll,
    found,
    in_children,
    owner,
    quick_folder,
    sample,
    shim,
)
from support.deployment import Deployment, eventually
from support.load import UNDECIDED, Writer, outcome_of, read, repeating
from support.serving import PEOPLE, deploy, impatient, used, variant
from veilmatch import DuplicateIdError, UnavailableError
from veilmatch._bench.relay import Relay
from veilmatch._bench.trial import PARTIES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD and /proc")

#: A party that is down or frozen is reported within this time.
STATED_SECONDS = 20
#: The most steps of one operation that are struck.
STRIKES = 12
#: How often each link is cut.
CUTS = 5


class Unreliable(Relay):
    """Delays and cuts connections. Each direction of each one has its own seeded fate."""

    def __init__(self, target, seed):
        super().__init__(target)
        self.seed, self.fates = seed, {}
        self.cuts_left, self.counting = 0, threading.Lock()

    def hold(self, connection, to_target, chunk):
        name = f"{self.seed} {connection} {to_target}"
        fate = self.fates.setdefault(name, random.Random(name))
        with self.counting:
            if fate.random() < 0.08 and self.cuts_left:
                self.cuts_left -= 1
                return None
        return fate.choice([0, 0, 0, 0.001, 0.01])


@pytest.fixture
def scratch():
    with quick_folder() as folder:
        yield folder


def side_by_side(scratch, work, cases, watched=False, **settings):
    """Calls `work(deployment, *case)` for all cases at once, as they mostly wait for time-outs."""

    def run(deployment, case):
        try:
            work(deployment, *case)
        except BaseException as error:
            error.add_note(f"in the case {case}")
            raise

    with ExitStack() as stack, ThreadPoolExecutor(len(cases)) as pool:
        # All hold their ports before any party is killed, so that none is picked twice.
        deployments = []
        for number in range(len(cases)):
            (folder := scratch / str(number)).mkdir()
            env = shim.build(folder) if watched else None
            deployment = stack.enter_context(deploy(folder, env=env, **settings))
            deployments.append(deployment)
        list(pool.map(run, deployments, cases))


def stored(deployment, spec):
    """How many records are on each server's disk and not erased."""

    def count(segment):
        with suppress(FileNotFoundError):
            content = segment.read_bytes()[HEADER_BYTES:]
            starts = range(0, len(content), spec.record_bytes)
            return sum(any(content[at : at + spec.record_bytes]) for at in starts)
        return 0

    return [sum(map(count, deployment.data(server).rglob("*.seg"))) for server in SERVERS]


def assert_holds_only(deployment, names):
    """Checks, as a new client, that these samples are the whole gallery, down to the disks."""
    with deployment.open() as gallery:
        assert found(gallery, names) == names
        assert sorted(gallery.ids()) == sorted(set(map(owner, names)))
        gallery.check()
        assert eventually(lambda: stored(deployment, gallery.spec) == [len(names)] * 2)


def strikes(deployment, party):
    """Yields contexts that kill `party` at a write, spread from the first one to the last.

    The first context only counts the writes. The party is up again after each.
    """
    plan, scope = shim.Plan.of(deployment.env), f"{deployment.folder / party}/"

    @contextmanager
    def strike(step):
        plan.arm(scope, step, "torn write" if step % 2 else "kill")
        try:
            yield
        finally:
            if plan.disarm():
                assert deployment.processes[party].wait(PATIENCE) == -signal.SIGKILL
                deployment.revive(party)

    yield strike(0)
    assert plan.calls, f"{party} wrote nothing"
    for step in sorted(set(np.linspace(1, plan.calls, STRIKES, dtype=int).tolist())):
        yield strike(step)


#: For an id: its samples before each change, the change, and its samples afterwards.
CHANGES = {
    "enroll": lambda g, id: ([], lambda: enroll(g, [id, f"{id}/2"]), [id, f"{id}/2"]),
    "replace": lambda g, id: ([id], lambda: enroll(g, [f"{id}/2"], replace=True), [f"{id}/2"]),
    "remove": lambda g, id: ([id, f"{id}/2"], lambda: g.remove(id), []),
    "refresh": lambda g, id: ([id], g.refresh, [id]),
}


def strike_a_change(deployment, name, server):
    kept, results = list(PEOPLE), set()
    with deployment.open() as gallery, impatient(deployment) as hasty:
        for number, strike in enumerate(strikes(deployment, server)):
            before, change, after = CHANGES[name](hasty, f"id{number}")
            if before:
                enroll(gallery, before)
            with strike:
                outcome = outcome_of(change)
            present = found(gallery, list(dict.fromkeys(before + after)))
            if not isinstance(outcome, UnavailableError):
                assert present == after
            else:
                assert present in ([before, after] if UNDECIDED in str(outcome) else [before])
                results.add(present == after)
            kept += present
            assert_holds_only(deployment, kept)
    assert results == {before == after, True}


def test_a_change_is_whole_or_absent(scratch):
    cases = list(itertools.product(CHANGES, SERVERS))
    side_by_side(scratch, strike_a_change, cases, watched=True, lease_seconds=1)


#: Each query, and its right answer.
QUERIES = {
    "search": (lambda g: g.identify(sample("bob")).ids, ["bob"]),
    "match": (lambda g: g.verify("bob", sample("bob")).match, True),
    "mismatch": (lambda g: g.verify("alice", sample("bob")).match, False),
}


def strike_a_query(deployment, name, server):
    (query, right), answers, failures = QUERIES[name], 0, 0
    with impatient(deployment) as gallery:
        for strike in strikes(deployment, server):
            with strike:
                outcome = outcome_of(lambda: query(gallery))
            if isinstance(outcome, UnavailableError):
                failures += 1
            else:
                assert outcome == right
            assert query(gallery) == right
            answers += 1 + (outcome == right)
            assert all(answers <= charged <= answers + failures for charged in used(deployment))
    assert failures


def test_a_query_that_is_cut_short_is_never_wrong_or_free(scratch):
    cases = list(itertools.product(QUERIES, SERVERS))
    side_by_side(scratch, strike_a_query, cases, watched=True, max_failures=100)


def test_parties_are_killed_at_random_under_load(scratch):
    deployment = deploy(scratch, lease_seconds=1, max_failures=10**6)
    chance = random.Random(0)
    with deployment, deployment.open() as patient, impatient(deployment) as hasty:
        writers = [Writer(patient, "patient"), Writer(hasty, "hasty")]
        readers = [lambda: read(patient), lambda: read(hasty), lambda: outcome_of(patient.refresh)]
        with repeating(*readers, *(writer.step for writer in writers)):
            for party in chance.sample(PARTIES * 4, 12):
                time.sleep(chance.uniform(0.1, 0.5))
                deployment.revive(party)
        enroll(patient, ["later"])
        assert sum(writer.acknowledged for writer in writers)
        survivors = [name for writer in writers for name in writer.survivors()]
        assert_holds_only(deployment, [*PEOPLE, "later", *survivors])


def cut_a_link(deployment, source, target):
    with Unreliable(deployment.address(target), f"{source} {target}") as relay:
        client, detour = deployment.client, {f"{target.replace('-', '_')}_address": relay.address}
        if source == "client":
            client = variant(client, **detour)
        else:
            deployment.configure(source, **detour)
            deployment.revive(source)
        with deployment.open(client) as gallery:
            writer, asked, answered = Writer(gallery, "writer"), 0, 0
            relay.cuts_left = CUTS
            for name in ["bob", "stranger"] * 500:
                asked += 2
                with suppress(UnavailableError):
                    assert found(gallery, [name]) == [name] * (name == "bob")
                    answered += 1
                with suppress(UnavailableError):
                    assert gallery.verify("bob", sample(name)).match == (name == "bob")
                    answered += 1
                if name == "stranger":
                    writer.step()
                    if not relay.cuts_left:
                        break
            assert not relay.cuts_left
            enroll(gallery, ["later"])
            assert all(answered <= charged <= asked for charged in used(deployment))
            assert_holds_only(deployment, [*PEOPLE, "later", *writer.survivors()])


def test_connections_are_delayed_and_cut_at_random(scratch):
    links = [
        *itertools.product(["client"], SERVERS),
        *itertools.permutations(SERVERS),
        *itertools.product(SERVERS, ["dealer"]),
    ]
    side_by_side(scratch, cut_a_link, links, lease_seconds=1, max_failures=10**6)


def test_prepared_searches_do_not_outlive_a_server(scratch):
    with deploy(scratch, stock=0) as deployment, deployment.open() as gallery:
        for server in SERVERS:
            gallery.prepare(3)
            assert gallery.prepared == 3
            deployment.revive(server)
            assert gallery.prepared == 0
            # The other server still has its halves of the old ones, which must pair with nothing.
            gallery.prepare(2)
            for name in PEOPLE * 2:
                assert gallery.identify(sample(name)).ids == [name]
            assert gallery.prepared == 0


def test_prepared_searches_need_no_dealer_and_are_used_once(scratch):
    with deploy(scratch, stock=0) as deployment, impatient(deployment) as gallery:
        gallery.prepare(len(PEOPLE))
        deployment.kill("dealer")
        for name in PEOPLE:
            assert gallery.identify(sample(name)).ids == [name]
        with pytest.raises(UnavailableError, match="dealer"):
            gallery.identify(sample("alice"))


def test_the_stock_fills_again_after_a_restart(scratch):
    with deploy(scratch, stock=3) as deployment, deployment.open() as gallery:
        for party in PARTIES:
            deployment.revive(party)
            assert found(gallery, PEOPLE) == PEOPLE
            assert eventually(lambda: gallery.prepared == 3), party


def test_a_client_that_dies_in_an_enrolment_holds_nobody_up(scratch):
    script = """
import os, signal, sys, numpy, veilmatch._core as core
gallery = core.Gallery.open(sys.argv[1])
enrollment = gallery.begin("refuse")
enrollment.add(["ghost"], numpy.ones((1, gallery.spec.dim)))
os.kill(os.getpid(), signal.SIGKILL)
"""
    with deploy(scratch, lease_seconds=1) as deployment, deployment.open() as gallery:
        died = subprocess.run([sys.executable, "-c", script, deployment.client], check=False)
        assert died.returncode == -signal.SIGKILL
        assert stored(deployment, gallery.spec) == [len(PEOPLE) + 1] * 2
        assert found(gallery, PEOPLE) == PEOPLE
        enroll(gallery, ["dave"])
        assert_holds_only(deployment, [*PEOPLE, "dave"])


def test_clients_change_and_search_at_once(scratch):
    def work(user):
        with deployment.open() as gallery:
            won = False
            with suppress(DuplicateIdError):
                won = bool(enroll(gallery, [f"contested/{user}"]))
            names = [f"user{user}-{number}" for number in range(6)]
            for name in names:
                enroll(gallery, [name])
                assert found(gallery, [name, *PEOPLE]) == [name, *PEOPLE]
            for name in names[::2]:
                assert gallery.remove(name) == 1
                assert found(gallery, [name]) == []
            return names[1::2] + [f"contested/{user}"] * won

    with deploy(scratch) as deployment, ThreadPoolExecutor(6) as pool:
        kept = list(itertools.chain.from_iterable(pool.map(work, range(6))))
        assert list(map(owner, kept)).count("contested") == 1
        assert_holds_only(deployment, [*PEOPLE, *kept])


def test_a_search_sees_one_state_while_everyone_is_replaced(scratch):
    looks = [PEOPLE, [f"{id}/2" for id in PEOPLE]]
    turns, seen = itertools.cycle(looks), set()

    def search():
        present = found(reader, looks[0] + looks[1])
        assert present in looks
        seen.add(looks.index(present))

    with (
        deploy(scratch) as deployment,
        deployment.open() as reader,
        deployment.open() as writer,
        repeating(search, search),
    ):
        for _ in range(30):
            enroll(writer, next(turns), replace=True)
            time.sleep(0.01)
    assert seen == {0, 1}


def lose_a_party(deployment, party, how):
    calls = [
        lambda: gallery.verify("alice", sample("alice")),
        lambda: gallery.identify(sample("alice")),
        lambda: enroll(gallery, ["dave"]),
    ]

    def wait_for_error(call):
        start = time.monotonic()
        with pytest.raises(UnavailableError, match="(?i)" + party.replace("-", ".")):
            call()
        return time.monotonic() - start

    with deployment.open() as gallery, ThreadPoolExecutor(len(calls)) as pool:
        assert found(gallery, PEOPLE) == PEOPLE
        if how == "down":
            deployment.kill(party)
        else:
            deployment.processes[party].send_signal(signal.SIGSTOP)
        assert max(pool.map(wait_for_error, calls)) < 1.5 * STATED_SECONDS
        if how == "down":
            deployment.start(party)
        else:
            deployment.processes[party].send_signal(signal.SIGCONT)
        deployment.wait()
        assert found(gallery, [*PEOPLE, "dave"]) == PEOPLE


def test_a_party_that_is_down_or_frozen_is_named_within_the_stated_time(scratch):
    cases = list(itertools.product(PARTIES, ["down", "frozen"]))
    side_by_side(scratch, lose_a_party, cases, stock=0, lease_seconds=1)


@pytest.mark.parametrize("by", [signal.SIGTERM, signal.SIGINT], ids=lambda by: by.name)
def test_a_signal_stops_each_party_cleanly_under_load(scratch, by):
    deployment = deploy(scratch, Deployment, lease_seconds=1, max_failures=10**6)
    with deployment, deployment.open() as gallery:
        writer = Writer(gallery, "writer")
        with repeating(writer.step, lambda: read(gallery)):
            for party in PARTIES:
                assert deployment.stop(party, by=by) == [0]
                deployment.start(party)
                deployment.wait()
        enroll(gallery, ["later"])
        assert_holds_only(deployment, [*PEOPLE, "later", *writer.survivors()])
        assert deployment.stop(by=by) == [0, 0, 0]


def test_a_client_works_on_both_sides_of_a_fork(scratch):
    def child(name):
        enroll(gallery, [name])
        return found(gallery, [*PEOPLE, name])

    with deploy(scratch) as deployment, deployment.open() as gallery:
        assert found(gallery, PEOPLE) == PEOPLE
        results = in_children(lambda: child("dave"), lambda: child("erin"), gallery.close)
        assert results == [[*PEOPLE, "dave"], [*PEOPLE, "erin"], None]
        assert found(gallery, ["dave", "erin"]) == ["dave", "erin"]
