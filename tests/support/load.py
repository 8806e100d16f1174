"""Clients that keep a deployment busy while its parts fail, and know what it must hold after."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from support import PATIENCE, SERVERS, enroll, found, sample
from support.deployment import eventually
from support.serving import PEOPLE
from veilmatch import UnavailableError

UNDECIDED = "whole, or not at all"


def outcome_of(call):
    """What a call returns, or the error if that says that a party was out of reach."""
    try:
        return call()
    except UnavailableError as error:
        return error


class Writer:
    """Enrols, replaces and removes ids of its own, and knows what each may hold now."""

    def __init__(self, gallery, name):
        self.gallery, self.name, self.random = gallery, name, random.Random(name)
        self.possible, self.acknowledged = {}, 0

    def step(self):
        id = f"{self.name}-{len(self.possible)}"
        first, second = [id, f"{id}/2"], [f"{id}/3"]
        changes = [
            (lambda: enroll(self.gallery, first), first),
            (lambda: enroll(self.gallery, second, replace=True), second),
            (lambda: self.gallery.remove(id), []),
        ]
        self.possible[id] = [[]]
        for change, after in changes[: self.random.randint(1, 3)]:
            if isinstance(outcome := outcome_of(change), UnavailableError):
                self.possible[id] += [after] * (UNDECIDED in str(outcome))
                return
            self.possible[id] = [after]
            self.acknowledged += 1

    def survivors(self):
        kept = []
        for id, possible in self.possible.items():
            present = found(self.gallery, [id, f"{id}/2", f"{id}/3"])
            assert present in possible, id
            kept += present
        return kept


def read(gallery):
    """Whether a search and two verifications were answered. Any answer must be right."""
    with suppress(UnavailableError):
        assert found(gallery, [*PEOPLE, "stranger"]) == PEOPLE
        assert gallery.verify("alice", sample("alice"))
        assert not gallery.verify("bob", sample("alice"))
        return True
    return False


@contextmanager
def repeating(*jobs):
    """Runs each job over and over in a thread of its own meanwhile."""
    done, deadline = threading.Event(), time.monotonic() + PATIENCE

    def repeat(job):
        while not done.wait(0.005) and time.monotonic() < deadline:
            job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        futures = [pool.submit(repeat, job) for job in jobs]
        try:
            yield
        finally:
            done.set()
        for future in futures:
            future.result()


def assert_nothing_is_lost(store, deployment, writers):
    """The gallery holds what was acknowledged, and the stores hold no more than the gallery."""
    with deployment.open() as gallery:
        enroll(gallery, ["later"])
        assert sum(writer.acknowledged for writer in writers)
        names = [*PEOPLE, "later", *(name for writer in writers for name in writer.survivors())]
        gallery.check()
        assert found(gallery, names) == names
        counts = [len(names)] * 2
        assert eventually(lambda: [len(store.records(deployment, it)) for it in SERVERS] == counts)
