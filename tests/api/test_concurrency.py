"""Threads and processes that use one gallery at once."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import veilmatch
from support import (
    DIM,
    FORK,
    PATIENCE,
    SERVERS,
    create,
    enroll,
    found,
    in_children,
    records,
    sample,
    samples,
)
from veilmatch import Gallery


def in_threads(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result(PATIENCE) for future in [pool.submit(job) for job in jobs]]


def at_once(run, *jobs):
    """Starts every job only when all are ready."""
    barrier = FORK.Barrier(len(jobs), timeout=PATIENCE)

    def after_barrier(job):
        barrier.wait()
        return job()

    return run(*(partial(after_barrier, job) for job in jobs))


class Users:
    """A gallery, and one way for several users to share it."""

    WAYS = ("threads-memory", "threads-one-handle", "threads", "processes", "processes-inherited")

    def __init__(self, way, folder):
        self.gallery = create(None if way == "threads-memory" else folder)
        self._run = in_threads if way.startswith("threads") else in_children
        own_handle = way in ("threads", "processes")
        self._handle = partial(Gallery.open, folder) if own_handle else lambda: self.gallery

    def at_once(self, *jobs):
        """Calls each job with its user's handle, and returns their results."""
        return at_once(self._run, *(lambda job=job: job(self._handle()) for job in jobs))


@pytest.fixture(params=Users.WAYS)
def users(request, tmp_path):
    return Users(request.param, tmp_path)


def test_no_change_is_lost_among_many_users(users):
    def work(user, gallery):
        names = [f"user-{user}-{number}" for number in range(9)]
        kept = []
        for number, name in enumerate(names):
            enroll(gallery, [name])
            kept.append(name)
            if number % 3 == 2:
                assert gallery.remove(kept.pop(-2)) == 1
            if number % 2:
                gallery.prepare(2)
            assert found(gallery, ["resident", *names]) == ["resident", *kept]
            assert gallery.verify(name, sample(name))
        return kept

    enroll(users.gallery, ["resident"])
    results = users.at_once(*(partial(work, user) for user in range(4)))
    everyone = ["resident", *(name for kept in results for name in kept)]
    assert sorted(users.gallery.ids()) == sorted(everyone)
    assert found(users.gallery, everyone) == everyone
    assert users.gallery.info()["version"] == 1 + 4 * (9 + 3)
    users.gallery.check()


def wins(refusal, action):
    try:
        action()
    except refusal:
        return False
    return True


def test_of_several_enrolments_of_one_id_one_wins(users):
    def claim(name, gallery):
        return wins(
            veilmatch.DuplicateIdError, lambda: enroll(gallery, [name, f"with-{name[-3:]}"])
        )

    for id in range(4):
        names = [f"contested-{id}/{id}-{user}" for user in range(4)]
        won = users.at_once(*(partial(claim, name) for name in names))
        assert sum(won) == 1
        assert found(users.gallery, names) == [names[won.index(True)]]
        assert len(users.gallery) == 2 * (id + 1), "a loser enrolled its other row"


def test_of_several_removals_of_one_id_one_wins(users):
    def remove(gallery):
        return wins(veilmatch.UnknownIdError, lambda: gallery.remove("bob"))

    enroll(users.gallery, ["alice", "bob"])
    assert sum(users.at_once(*[remove] * 4)) == 1
    assert found(users.gallery, ["alice", "bob"]) == ["alice"]


@pytest.mark.parametrize("run", [in_threads, in_children])
def test_of_several_inits_of_one_path_one_wins(tmp_path, run):
    def init(folder, dim):
        return wins(veilmatch.GalleryExistsError, lambda: enroll(create(folder, dim), ["alice"]))

    dims = [31, 32, 33, 34]
    for attempt in range(10):
        folder = tmp_path / str(attempt) / "gallery"
        won = at_once(run, *(partial(init, folder, dim) for dim in dims))
        assert sum(won) == 1
        with Gallery.open(folder) as gallery:
            assert gallery.spec.dim == dims[won.index(True)]
            assert found(gallery, ["alice", "bob"]) == ["alice"]


def test_a_search_sees_one_state_while_everyone_is_replaced(users):
    states = [[f"person-{number}/{state}" for number in range(7)] for state in range(8)]
    everything = [name for state in states for name in state]
    searched, done = FORK.Semaphore(0), FORK.Event()

    def write(gallery):
        try:
            for state in states[1:]:
                while searched.acquire(block=False):
                    pass
                # A search ends between any two changes, so the readers cannot miss them all.
                assert searched.acquire(timeout=PATIENCE)
                enroll(gallery, state, replace=True)
        finally:
            done.set()

    def read(gallery):
        seen, last = [], False
        try:
            while not last:
                last = done.is_set()
                seen.append(states.index(found(gallery, everything)))
                searched.release()
        finally:
            for _ in range(100):
                searched.release()
        return seen

    enroll(users.gallery, states[0])
    _, *readers = users.at_once(write, read, read)
    for seen in readers:
        assert seen == sorted(seen)
        assert seen[-1] == len(states) - 1
    assert len({state for seen in readers for state in seen}) > 2


def test_searches_go_on_during_an_enrolment_and_see_none_of_it(users, tmp_path_factory):
    sources = [tmp_path_factory.mktemp("sources") / f"{part}.npz" for part in (1, 2)]
    early, late = [f"early-{number}" for number in range(5000)], ["late"]
    np.savez(sources[0], embeddings=samples(early), ids=early)
    np.savez(sources[1], embeddings=[np.zeros(DIM), sample("late")], ids=["bad", *late])
    probes = ["resident", early[0], early[-1], *late]
    halfway, searched, done = FORK.Event(), FORK.Event(), FORK.Event()

    def pause(_):
        """The bad row holds the enrolment up, with the first file's shares already stored."""
        halfway.set()
        assert searched.wait(PATIENCE)

    def write(gallery):
        try:
            return gallery.enroll(None, sources, on_error=pause).enrolled
        finally:
            halfway.set()
            done.set()

    def read(gallery):
        try:
            assert halfway.wait(PATIENCE)
            if path := gallery.info()["path"]:
                # To open it now must not clear those shares away as the remains of a crash.
                assert Gallery.open(path).ids() == ["resident"]

                assert [len(records(Path(path), s, gallery.spec)) for s in SERVERS] == [5001] * 2
            assert found(gallery, probes) == ["resident"]
            assert gallery.verify("resident", sample("resident"))
            assert (len(gallery), gallery.ids(), early[0] in gallery) == (1, ["resident"], False)
        finally:
            searched.set()
        while not done.is_set():
            assert found(gallery, probes) in (["resident"], probes)
        return found(gallery, probes)

    enroll(users.gallery, ["resident"])
    assert users.at_once(write, read) == [5001, probes]


def test_a_handle_sees_what_another_process_changed(cli, tmp_path):
    folder, source = tmp_path / "gallery", tmp_path / "sample.npy"
    gallery, probes = create(folder), ["alice", "bob", "bob/2", "bob/3"]
    enroll(gallery, ["alice"])
    for name, arguments, present in [
        ("bob", ["enroll", folder, source, "--id", "bob"], ["alice", "bob"]),
        ("bob/2", ["enroll", folder, source, "--id", "bob", "--append"], probes[:3]),
        ("bob/3", ["enroll", folder, source, "--id", "bob", "--replace"], ["alice", "bob/3"]),
        ("alice", ["remove", folder, "alice"], ["bob/3"]),
    ]:
        gallery.prepare(2)
        np.save(source, sample(name))
        run = cli(*arguments)
        assert run.returncode == 0, run.stderr
        assert found(gallery, probes) == present
        assert gallery.verify("bob", sample(name)).match == (name in present)
    assert (gallery.ids(), "alice" in gallery) == (["bob"], False)
