"""Damaged, misplaced and stale files give an error, and never a wrong decision."""

import shutil

import numpy as np
import pytest

from support import (
    HEADER_BYTES,
    SERVERS,
    create,
    enroll,
    files,
    found,
    overwrite,
    owner,
    quick_folder,
    records,
    sample,
    segment,
)
from veilmatch import CorruptionError, Error, Gallery, OutOfSyncError

PARTIES = (*SERVERS, "dealer")
#: In the order of their records.
ENROLLED = ["alice", "bob", "alice/2", "carol", "dave"]
IDS = ["alice", "bob", "carol", "dave"]
PROBES = [*ENROLLED, "erin", "bob/2", "stranger"]
SEGMENT = "shares/00000000.seg"

#: Everything that a user can ask, with its right answer.
QUESTIONS = [
    (lambda g: found(g, PROBES), ENROLLED),
    (lambda g: [g.verify(owner(name), sample(name)).match for name in ENROLLED], [True] * 5),
    (lambda g: g.verify("bob", sample("alice")).match, False),
    (lambda g: g.ids(), IDS),
    (lambda g: [id in g for id in (*IDS, "erin")], [True] * 4 + [False]),
    (len, 4),
    (lambda g: g.check(), None),
]
CHANGES = {
    "enroll": lambda g: enroll(g, ["erin"]),
    "replace": lambda g: enroll(g, ["bob/2"], replace=True),
    "remove": lambda g: g.remove("bob"),
    "several": lambda g: [enroll(g, ["erin"]), g.remove("bob"), enroll(g, ["bob/2"])],
}

each_server = pytest.mark.parametrize("server", SERVERS)
each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
each_moment = pytest.mark.parametrize("while_open", [False, True], ids=["closed", "open"])


def build(folder):
    with create(folder) as gallery:
        enroll(gallery, ENROLLED[:3])
        enroll(gallery, ENROLLED[3:])
    return folder


@pytest.fixture
def folder():
    with quick_folder() as scratch:
        yield build(scratch / "gallery")


def opener(folder, while_open=False):
    """A function that gives a new handle, or else one that has been answering since now."""
    if not while_open:
        return lambda: Gallery.open(folder)
    gallery = Gallery.open(folder)
    assert found(gallery, PROBES)
    return lambda: gallery


def refusals(handle):
    """Asks every question. Each must be answered rightly or refused as damage."""
    try:
        gallery = handle()
    except CorruptionError:
        return len(QUESTIONS)
    refused = 0
    for question, right in QUESTIONS:
        try:
            assert question(gallery) == right
        except CorruptionError:
            refused += 1
    return refused


def assert_no_decision(handle, kind, id="alice", match=None):
    for ask in (
        lambda gallery: gallery.identify(sample(id)),
        lambda gallery: gallery.verify(id, sample(id)),
        lambda gallery: gallery.check(),
    ):
        with pytest.raises(kind, match=match):
            ask(handle())


def flips(path, positions):
    """Damages one byte at a time, and yields its position. Each bit gets its turn."""
    intact = path.read_bytes()
    for position in positions:
        overwrite(path, position, bytes([intact[position] ^ (1 << position % 8)]))
        yield position
        overwrite(path, 0, intact)


def swap(first, second):
    aside = first.rename(first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def back_up(folder, name="backup"):
    return shutil.copytree(folder, folder.with_name(name))


def replace_files(source, target):
    """As `rsync`, `tar` and `mv` restore: new files take the old ones' names."""
    if source.is_dir():
        shutil.rmtree(target)
        shutil.copytree(source, target)
    else:
        target.unlink()
        shutil.copy(source, target)


def overwrite_files(source, target):
    """As `cp` restores: the old files get new content."""
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


each_way_to_restore = pytest.mark.parametrize("restore", [replace_files, overwrite_files])


@each_server
@each_moment
@pytest.mark.slow
def test_every_flipped_byte_of_a_segment_is_an_error(folder, server, while_open):
    path, handle = segment(folder, server), opener(folder, while_open)
    record_bytes = handle().spec.record_bytes
    for position in flips(path, range(path.stat().st_size)):
        id = owner(ENROLLED[max(position - HEADER_BYTES, 0) // record_bytes])
        assert_no_decision(handle, CorruptionError, id, server)
    assert refusals(handle) == 0


@each_server
def test_every_flipped_bit_of_a_64_bit_record_is_an_error(tmp_path, server):
    gallery = Gallery.create(tmp_path, dim=5, metric="euclidean", max_distance=1)
    gallery.enroll("alice", np.ones(5))
    assert gallery.spec.ring_bits == 64
    path = segment(tmp_path, server)
    record = int.from_bytes(path.read_bytes()[HEADER_BYTES:])
    for bit in range(8 * gallery.spec.record_bytes):
        overwrite(path, HEADER_BYTES, (record ^ 1 << bit).to_bytes(gallery.spec.record_bytes))
        gallery.prepare(1)
        with pytest.raises(CorruptionError, match="record 0"):
            gallery.identify(np.ones(5))


@pytest.mark.parametrize("party", PARTIES)
def test_every_flipped_byte_of_a_manifest_is_an_error(folder, party):
    path, earlier = folder / party / "manifest", opener(folder, while_open=True)
    for _ in flips(path, range(path.stat().st_size)):
        with pytest.raises(CorruptionError, match=party):
            Gallery.open(folder)
        assert found(earlier(), PROBES) == ENROLLED  # It read the manifest when it was intact.
    assert refusals(opener(folder)) == 0


@each_server
@each_moment
@pytest.mark.slow
def test_a_flipped_byte_of_a_catalogue_is_an_error_or_harmless(folder, server, while_open):
    path = folder / server / "catalogue.db"
    content = np.fromfile(path, np.uint8)
    # Most of the file is empty: take what is near a used byte, and a little of the rest.
    used = np.convolve(content != 0, np.ones(5), "same") > 0
    used[:100] = used[::251] = True
    positions = np.flatnonzero(used).tolist()[:: 3 if while_open else 1]
    handle, refused, wrong = opener(folder, while_open), 0, {}
    for position in flips(path, positions):
        try:
            refused += refusals(handle) > 0
        except (AssertionError, Error) as failure:
            wrong[position] = repr(failure)
        if while_open:
            # A handle may keep a damaged page in its cache, so each flip gets a new one.
            overwrite(path, 0, content.tobytes())
            handle = opener(folder, while_open)
    assert wrong == {}
    assert while_open or refused > len(positions) / 3
    assert refusals(opener(folder)) == 0


@each_server
@pytest.mark.parametrize("name", ["manifest", "catalogue.db", SEGMENT])
def test_a_truncated_file_is_an_error(folder, server, name):
    path = folder / server / name
    intact, record_bytes = path.read_bytes(), Gallery.open(folder).spec.record_bytes
    lengths = {0, 1, HEADER_BYTES, len(intact) // 2, len(intact) - 1}
    lengths |= {len(intact) - record_bytes, len(intact) - 4096}
    for length in sorted(length for length in lengths if length >= 0):
        earlier = opener(folder, while_open=True)
        path.write_bytes(intact[:length])
        if name == SEGMENT:
            assert_no_decision(earlier, CorruptionError, "dave", "truncated")
        else:
            refusals(earlier)
        assert_no_decision(opener(folder), CorruptionError, "dave")
        path.write_bytes(intact)
    assert refusals(opener(folder)) == 0


@pytest.mark.parametrize(
    "name",
    [
        *PARTIES,
        "dealer/manifest",
        *(
            f"{s}/{name}"
            for s in SERVERS
            for name in ("manifest", "catalogue.db", "shares", SEGMENT)
        ),
    ],
)
def test_a_missing_file_is_an_error(folder, name):
    earlier = opener(folder, while_open=True)
    aside = (folder / name).rename(folder.with_name("aside"))
    assert_no_decision(opener(folder), CorruptionError, match="missing")
    assert refusals(earlier) > 0 or "shares" not in name
    aside.rename(folder / name)
    assert refusals(opener(folder)) == 0


def test_a_backup_without_its_empty_files_works(folder):
    shutil.rmtree(folder / "locks")
    for name, content in files(folder).items():
        if not content:
            (folder / name).unlink()
    assert refusals(opener(folder)) == 0
    enroll(Gallery.open(folder), ["erin"])
    assert found(Gallery.open(folder), PROBES) == [*ENROLLED, "erin"]


@each_moment
@pytest.mark.parametrize("servers", [SERVERS[:1], SERVERS[1:], SERVERS], ids=["a", "b", "both"])
@pytest.mark.parametrize("other", [1, 3], ids=["same-batch", "other-batch"])
def test_swapped_records_are_an_error(folder, servers, other, while_open):
    handle = opener(folder, while_open)
    for server in servers:
        stored = records(folder, server, handle().spec)
        stored[[0, other]] = stored[[other, 0]]
        overwrite(segment(folder, server), HEADER_BYTES, stored.tobytes())
    assert_no_decision(handle, CorruptionError, match="checksum")


@each_moment
@pytest.mark.parametrize("source", ["peer", "zeros", "another gallery"])
def test_foreign_records_under_the_right_header_are_an_error(folder, source, while_open):
    handle = opener(folder, while_open)
    spec = handle().spec
    if source == "another gallery":
        stored = records(build(folder.with_name("other")), SERVERS[0], spec)
    else:
        stored = records(folder, SERVERS[1], spec) * np.uint8(source == "peer")
    overwrite(segment(folder, SERVERS[0]), HEADER_BYTES, stored.tobytes())
    assert_no_decision(handle, CorruptionError, match="checksum")


@each_moment
@pytest.mark.parametrize("name", [SEGMENT, "shares", ""], ids=["segments", "shares", "folders"])
def test_shares_swapped_between_the_servers_are_an_error(folder, name, while_open):
    handle = opener(folder, while_open)
    swap(*(folder / server / name for server in SERVERS))
    assert_no_decision(handle, CorruptionError, match="another")


@pytest.mark.parametrize("pair", [SERVERS, PARTIES[1:], PARTIES[::2]], ids="-".join)
def test_swapped_manifests_are_an_error(folder, pair):
    swap(*(folder / party / "manifest" for party in pair))
    assert_no_decision(opener(folder), CorruptionError, match="another party's")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((party, OutOfSyncError) for party in PARTIES),
        *((f"{party}/manifest", OutOfSyncError) for party in PARTIES),
        *((f"{server}/catalogue.db", OutOfSyncError) for server in SERVERS),
        *((f"{server}/shares", CorruptionError) for server in SERVERS),
    ],
)
def test_a_part_of_another_gallery_of_the_same_people_is_an_error(folder, name, kind):
    replace_files(build(folder.with_name("other")) / name, folder / name)
    assert_no_decision(opener(folder), kind)


@each_server
@each_change
@pytest.mark.parametrize("name", ["", "catalogue.db"], ids=["folder", "catalogue"])
def test_one_server_from_an_older_backup_is_an_error_that_harms_nothing(
    folder, server, change, name
):
    backup = back_up(folder)
    change(Gallery.open(folder))
    present, latest = found(Gallery.open(folder), PROBES), back_up(folder, "latest")

    replace_files(backup / server / name, folder / server / name)
    before = files(folder)
    stale = f"server {server[-1].upper()}'s folder is from an older backup"
    assert_no_decision(opener(folder), OutOfSyncError, match=stale)
    assert files(folder) == before

    replace_files(latest / server / name, folder / server / name)
    assert found(Gallery.open(folder), PROBES) == present


@each_server
@each_change
@each_way_to_restore
def test_an_open_handle_sees_that_one_server_is_from_an_older_backup(
    folder, server, change, restore
):
    backup, handle = back_up(folder), opener(folder, while_open=True)
    change(handle())
    restore(backup / server, folder / server)
    assert_no_decision(handle, (OutOfSyncError, CorruptionError))
    with pytest.raises((OutOfSyncError, CorruptionError)):
        enroll(handle(), ["frank"])


@each_server
@each_moment
@pytest.mark.parametrize("change", ["enroll", "replace", "several"])
def test_shares_from_an_older_backup_are_an_error(folder, server, change, while_open):
    backup, handle = back_up(folder), opener(folder, while_open)
    CHANGES[change](handle())
    newest = handle().ids()[-1]
    replace_files(backup / server / "shares", folder / server / "shares")
    assert_no_decision(handle, CorruptionError, newest)


@each_server
def test_shares_from_before_a_removal_bring_nobody_back(folder, server):
    backup = back_up(folder)
    Gallery.open(folder).remove("alice")
    replace_files(backup / server / "shares", folder / server / "shares")
    assert found(Gallery.open(folder), PROBES) == ["bob", "carol", "dave"]


@each_server
@pytest.mark.parametrize(
    ("name", "kind"),
    [("", OutOfSyncError), ("catalogue.db", OutOfSyncError), ("shares", CorruptionError)],
)
def test_a_copy_that_made_the_same_change_by_itself_is_an_error(folder, server, name, kind):
    copy = back_up(folder)
    for each in (folder, copy):
        enroll(Gallery.open(each), ["erin"])
    replace_files(copy / server / name, folder / server / name)
    assert_no_decision(opener(folder), kind, "erin")


@each_change
@each_moment
@each_way_to_restore
def test_both_servers_from_one_backup_work(folder, change, while_open, restore):
    backup, handle = back_up(folder), opener(folder, while_open)
    change(handle())
    handle().prepare(3)
    for server in SERVERS:
        restore(backup / server, folder / server)

    assert refusals(handle) == 0
    assert handle().prepared == 0
    enroll(handle(), ["bob/2"], append=True)
    for gallery in (handle(), Gallery.open(folder)):
        assert found(gallery, PROBES) == [*ENROLLED, "bob/2"]


@each_way_to_restore
def test_an_idle_handle_follows_a_restore_and_a_different_change(folder, restore):
    backup, idle = back_up(folder), Gallery.open(folder)
    enroll(idle, ["erin"])
    assert found(idle, ["erin", "frank"]) == ["erin"]
    idle.prepare(3)
    for server in SERVERS:
        restore(backup / server, folder / server)
    # As many changes and templates as before, so that no counter tells the two states apart.
    enroll(Gallery.open(folder), ["frank"])

    assert idle.ids() == [*IDS, "frank"]
    assert found(idle, ["erin", "frank"]) == ["frank"]


@each_way_to_restore
def test_a_change_through_an_open_handle_reaches_the_restored_files(folder, restore):
    backup, gallery = back_up(folder), Gallery.open(folder)
    assert found(gallery, PROBES) == ENROLLED
    for server in SERVERS:
        restore(backup / server, folder / server)
    Gallery.open(folder).remove("carol")
    assert "carol" not in gallery
    gallery.remove("bob")
    assert found(Gallery.open(folder), PROBES) == ["alice", "alice/2", "dave"]
