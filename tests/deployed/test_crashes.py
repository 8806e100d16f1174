"""A change is whole or absent after kill -9, a full disk or a failed write at any step.

The servers write side by side, so the shim counts each on its own: its steps then come in the same
order in every run.
"""

import errno
import itertools
import json
import mmap
import os
import shutil
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import pytest

import veilmatch
from support import (
    DIM,
    PATIENCE,
    SEGMENT_BYTES,
    SERVERS,
    create,
    enroll,
    found,
    holders,
    owner,
    quick_folder,
    records,
    sample,
    segment,
    shim,
)
from veilmatch import Gallery

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="needs Linux's LD_PRELOAD, /proc and mount namespaces"
)

PEOPLE = ["alice", "bob", "carol", "bob/2"]
PROBES = [*PEOPLE, "bob/3", "dave", "erin", "later"]
#: The samples before each change, the change, and the samples after it.
CHANGES = {
    "first enroll": ([], lambda g: enroll(g, ["dave", "erin"]), ["dave", "erin"]),
    "enroll": (PEOPLE, lambda g: enroll(g, ["dave", "erin"]), [*PEOPLE, "dave", "erin"]),
    "replace": (PEOPLE, lambda g: enroll(g, ["bob/3"], replace=True), ["alice", "carol", "bob/3"]),
    "remove": (PEOPLE, lambda g: g.remove("bob"), ["alice", "carol"]),
}
UNDECIDED = "will be made whole, or not at all"


def python_calling(function, *arguments):
    """The command that runs a function of this module in a new interpreter."""
    module = Path(__file__)
    folders = [str(folder) for folder in module.parents[:2]]
    code = f"import sys; sys.path[:0] = {folders!r}; import {module.stem} as m; "
    return [sys.executable, "-c", f"{code}m.{function.__name__}(*sys.argv[1:])", *arguments]


def attempt(plan, folder, change, scope, step, fault):
    """Makes one change with the shim armed, and says how that went."""
    gallery = None if change in ("init", "open") else Gallery.open(folder)
    plan.arm(scope, step, fault)
    try:
        if gallery is None:
            (create if change == "init" else Gallery.open)(folder)
        else:
            CHANGES[change][1](gallery)
        outcome = {"acknowledged": True}
    except veilmatch.Error as error:
        outcome = {"error": type(error).__name__, "message": str(error)}
    if gallery is not None and fault == "one error" and plan.call:
        outcome["seen"] = found(gallery, PROBES)
    return outcome


def serve():
    """Forks for each request, which is much quicker than to start Python again."""
    plan = shim.Plan.of(os.environ)
    for line in sys.stdin:
        report = mmap.mmap(-1, 1 << 16)
        if (child := os.fork()) == 0:
            try:
                signal.alarm(PATIENCE)
                report.write(json.dumps(attempt(plan, **json.loads(line))).encode())
            except BaseException:
                report.write(json.dumps({"failure": traceback.format_exc()}).encode())
            # Even a success ends like this, so that nothing counts on a tidy exit.
            os.kill(os.getpid(), signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        outcome = json.loads(report.read().rstrip(b"\0") or "{}")
        print(json.dumps({**outcome, "call": plan.disarm(), "status": status}), flush=True)


@pytest.fixture(scope="module")
def strike(tmp_path_factory):
    """Makes a change in another process, with a fault at one step, and returns the outcome."""
    with subprocess.Popen(
        python_calling(serve),
        env={**os.environ, **shim.build(tmp_path_factory.mktemp("shim"))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:

        def strike(**request):
            print(json.dumps(request, default=str), file=server.stdin, flush=True)
            outcome = json.loads(server.stdout.readline())
            assert "failure" not in outcome, f"{request}: {outcome['failure']}"
            assert outcome["status"] == -signal.SIGKILL, outcome
            if not outcome["call"]:
                assert "acknowledged" in outcome, outcome
            elif request["fault"] in ("kill", "torn write"):
                assert outcome.keys() == {"call", "status"}, outcome
            else:
                assert "acknowledged" in outcome or "error" in outcome, outcome
            return outcome

        yield strike


@pytest.fixture
def scratch():
    with quick_folder() as folder:
        yield folder


def sweep(strike, base, change, scope, fault):
    """Strikes each step in a new copy of `base`, until the change runs to its end untouched."""
    folder = base.with_name(f"{base.name}-struck")
    for step in itertools.count(1):
        if base.exists():
            shutil.copytree(base, folder)
        outcome = strike(folder=folder, change=change, scope=folder / scope, step=step, fault=fault)
        yield folder, {**outcome, "step": step}
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
        if not outcome["call"]:
            return


def assert_whole(folder, before, after, outcome):
    """Checks the gallery that a fault left, and returns whether it holds the change."""
    assert outcome.get("error", "StorageError") == "StorageError", outcome
    with Gallery.open(folder) as gallery:
        present = found(gallery, PROBES)
        assert present in (before, after), outcome
        if "acknowledged" in outcome:
            assert present == after, outcome
        if "error" in outcome and UNDECIDED not in outcome["message"]:
            assert present == before, outcome
        assert present == outcome.get("seen", present), outcome
        assert gallery.ids() == list(dict.fromkeys(map(owner, present))), outcome
        assert all(gallery.verify(owner(name), sample(name)) for name in present), outcome
        gallery.check()

        # Nothing is left of those who were removed, or who never arrived.
        absent = set(map(owner, before + after)) - set(map(owner, present))
        assert holders(folder, [id.encode() for id in absent]) == [], outcome
        for server in SERVERS:
            stored = (
                records(folder, server, gallery.spec) if segment(folder, server).exists() else []
            )
            assert sum(record.any() for record in stored) == len(present), outcome

        enroll(gallery, ["later"])
        assert found(gallery, PROBES) == [*present, "later"], outcome
    return present == after


def gallery_of(folder, names):
    with create(folder) as gallery:
        if names:
            enroll(gallery, names)
    return folder


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize(
    ("change", "fault"),
    [
        *((change, "kill") for change in CHANGES),
        *((change, "full disk") for change in ("enroll", "replace", "remove")),
        # A replacement takes every step that an enrolment or a removal does.
        ("replace", "torn write"),
        ("replace", "one error"),
    ],
)
def test_a_change_is_whole_or_absent(strike, scratch, change, fault, server):
    before, _, after = CHANGES[change]
    calls, made = set(), set()
    for folder, outcome in sweep(strike, gallery_of(scratch / "g", before), change, server, fault):
        calls.add(outcome["call"])
        made.add(assert_whole(folder, before, after, outcome))
    assert calls >= {"pwrite", "fsync", "fdatasync", "ftruncate"}
    assert made == {False, True}


@pytest.mark.parametrize("server", SERVERS)
def test_a_handle_that_was_open_outlives_another_process(strike, scratch, server):
    before, _, after = CHANGES["replace"]
    base, folder, seen = gallery_of(scratch / "base", before), scratch / "gallery", []
    for step in itertools.count(1):
        with Gallery.open(shutil.copytree(base, folder)) as gallery:
            gallery.prepare(2)
            scope = folder / server
            outcome = strike(folder=folder, change="replace", scope=scope, step=step, fault="kill")
            seen.append(found(gallery, PROBES))
            enroll(gallery, ["later"])
            assert found(gallery, PROBES) == [*seen[-1], "later"], step
            assert (
                sum(row.any() for row in records(folder, server, gallery.spec)) == len(seen[-1]) + 1
            )
        shutil.rmtree(folder)
        if not outcome["call"]:
            break
    assert seen == [before] * seen.count(before) + [after] * seen.count(after)
    assert (seen[0], seen[-1]) == (before, after)


@pytest.mark.parametrize(
    ("server", "recoveries"), [("server-a", {False}), ("server-b", {False, True})], ids=SERVERS
)
def test_a_crash_while_recovering_from_a_crash(strike, scratch, server, recoveries):
    before, _, after = CHANGES["replace"]
    base, made = gallery_of(scratch / "g", before), set()
    for crashed, first in sweep(strike, base, "replace", SERVERS[1], "kill"):
        # Each of B's transactions ends by emptying its journal, so these are all of its states.
        if first["call"] == "ftruncate":
            for folder, second in sweep(strike, crashed, "open", server, "kill"):
                if second["call"]:
                    made.add(assert_whole(folder, before, after, {"steps": (first, second)}))
    # A commits first, so only B is sure to be left with a change to finish as well as one to undo.
    assert made >= recoveries


def test_a_crash_while_a_segment_is_freed(strike, tmp_path):
    base, dim = tmp_path.resolve() / "g", 65_536
    with create(base, dim) as gallery:
        others = [f"others/{n}" for n in range(SEGMENT_BYTES // gallery.spec.record_bytes - 1)]
        enroll(gallery, ["bob", *others, "alice"])
        gallery.remove("others")
    calls = []
    for folder, outcome in sweep(strike, base, "remove", f"{SERVERS[0]}/shares", "kill"):
        calls.append(outcome["call"])
        with Gallery.open(folder) as gallery:
            assert found(gallery, ["alice", "bob"]) == ["alice"], outcome
        assert sorted(folder.rglob("*.seg")) == [segment(folder, s, 1) for s in SERVERS], outcome
    assert "unlink" in calls


@pytest.mark.parametrize("fault", shim.FAULTS)
def test_init_gives_a_gallery_or_can_be_repeated(strike, scratch, fault):
    calls, made, misleading = set(), set(), []
    for folder, outcome in sweep(strike, scratch / "g", "init", "", fault):
        calls.add(outcome["call"])
        if outcome.get("error", "StorageError") != "StorageError":
            misleading.append(f"the wrong error: {outcome}")
        try:
            gallery = Gallery.open(folder)
        except veilmatch.GalleryNotFoundError:
            assert "acknowledged" not in outcome, outcome
            gallery = create(folder)
            made.add(False)
        else:
            if "error" in outcome and "was created" not in outcome["message"]:
                misleading.append(f"an error, yet there is a gallery: {outcome}")
            made.add(True)
        assert (len(gallery), gallery.spec.dim) == (0, DIM), outcome
        enroll(gallery, PEOPLE)
        assert found(gallery, PROBES) == PEOPLE, outcome
    assert calls >= {"mkdir", "write", "pwrite", "fsync", "unlink"}
    assert made == {False, True}
    assert not misleading, "\n".join(misleading)


def fill(filler, spare):
    """Takes all but `spare` bytes of a file system."""
    with filler.open("wb", buffering=0) as file:
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):  # noqa: PT012
            while True:
                file.write(bytes(1 << 16))
        file.truncate(file.tell() - spare)


def change_a_full_disk(mount, name):
    before, change, after = CHANGES[name]
    folder, filler, made = Path(mount, "gallery"), Path(mount, "filler"), set()
    for pages in range(20):
        gallery = Gallery.open(gallery_of(folder, before))
        fill(filler, pages * mmap.PAGESIZE)
        try:
            change(gallery)
            outcome, possible = {"acknowledged": True}, [after]
        except veilmatch.StorageError as error:
            outcome = {"error": "StorageError", "message": str(error)}
            possible = [before, after] if UNDECIDED in str(error) else [before]
        for handle in (gallery, Gallery.open(folder)):
            present = found(handle, PROBES)
            assert present in possible, (pages, outcome)
            assert all(handle.verify(owner(name), sample(name)) for name in present)
        filler.unlink()
        made.add(assert_whole(folder, before, after, {**outcome, "pages": pages}))
        gallery.close()
        handle.close()
        shutil.rmtree(folder)
    assert made == {False, True}


@pytest.mark.parametrize("change", CHANGES)
def test_a_disk_that_is_really_full_still_answers(tmp_path, change):
    # The mount is in a namespace of its own, and so goes when the process does.
    script = 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    if not shutil.which("unshare"):
        pytest.skip("needs unshare to mount a small tmpfs")
    trial = subprocess.run([*mounted, "true"], capture_output=True, text=True, check=False)
    if trial.returncode:
        pytest.skip(f"may not mount a tmpfs: {trial.stderr.strip()}")
    command = [*mounted, *python_calling(change_a_full_disk, tmp_path, change)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert run.returncode == 0, run.stderr
