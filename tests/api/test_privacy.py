"""What a server keeps, what is erased, and how often dealt material is used.

Shares come from the system's randomness, which no test can seed. So each statistical bound is
wide enough for uniform shares to fail it less than once in a billion runs.
"""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import veilmatch
from support import (
    CHECKSUM_BYTES,
    DIM,
    HEADER_BYTES,
    SEGMENT_BYTES,
    SERVERS,
    create,
    enroll,
    files,
    found,
    holders,
    in_children,
    overwrite,
    records,
    sample,
    samples,
    segment,
)
from veilmatch import Gallery, reference

SPECS = {
    "cosine": {"metric": "cosine", "min_similarity": 0.9},
    "hamming": {"metric": "hamming", "max_distance": 3},
    "euclidean-64": {"metric": "euclidean", "max_distance": 0.6},
}
every_spec = pytest.mark.parametrize("options", SPECS.values(), ids=SPECS)
TEMPLATE = np.arange(DIM) % 2.0
PEOPLE = ["alice", "bob", "carol"]


def shares(folder, spec):
    """Each server's words, a row for each template: its entries and then its squared norm."""
    stored = (records(folder, server, spec)[:, :-CHECKSUM_BYTES] for server in SERVERS)
    return [rows.copy().view(f"<u{spec.ring_bits // 8}") for rows in stored]


def looks_uniform(words):
    """Whether every bit of every column is balanced, and all values of a byte equally common."""
    octets = np.ascontiguousarray(words).view(np.uint8)
    ones = np.unpackbits(octets, axis=1).sum(axis=0, dtype=int)
    balanced = np.abs(ones - len(words) / 2).max() < 8 * np.sqrt(len(words)) / 2
    expected = octets.size / 256
    chi_squared = ((np.bincount(octets.ravel(), minlength=256) - expected) ** 2).sum() / expected
    return balanced and 115 < chi_squared < 460


def pieces(stored):
    """Sixteen bytes at a time, so that a part of a record is found too."""
    return [row[at : at + 16].tobytes() for row in stored for at in range(0, len(row) - 15, 16)]


@every_spec
def test_each_servers_shares_look_uniform_even_of_one_template(tmp_path, options):
    gallery = Gallery.create(tmp_path, dim=DIM, **options)
    gallery.enroll(range(5000), np.tile(TEMPLATE, (5000, 1)))
    a, b = shares(tmp_path, gallery.spec)
    plain = np.tile(reference.quantize(gallery.spec, TEMPLATE), (5000, 1)).astype(a.dtype)
    # These are the real shares, since together they give the template, and the test can say no.
    np.testing.assert_array_equal((a + b)[:, :DIM], 2 * plain)
    assert not looks_uniform(plain)
    for words in (a, b):
        assert looks_uniform(words)
        assert looks_uniform(words[1::2] - words[::2]), "neighbouring rows have related masks"
        assert looks_uniform(words[:, 1::2] - words[:, ::2]), "so do neighbouring entries"


@every_spec
def test_no_two_shares_of_one_template_are_alike(tmp_path, options):
    for name in ("first", "second"):
        gallery = Gallery.create(tmp_path / name, dim=DIM, **options)
        gallery.enroll(["twin", "twin"], [TEMPLATE, TEMPLATE])
        gallery.enroll("twin", TEMPLATE, append=True)
        Gallery.open(tmp_path / name).enroll("reopened", TEMPLATE)
        in_children(lambda gallery=gallery: gallery.enroll("child", TEMPLATE))
        gallery.enroll("parent", TEMPLATE)
    stored = [records(f, server, gallery.spec) for f in tmp_path.iterdir() for server in SERVERS]
    every = pieces(np.vstack(stored))
    assert len(np.vstack(stored)) == 2 * 2 * 6
    assert len(set(every)) == len(every)


@pytest.mark.parametrize("metric", ["cosine", "euclidean-64"])
def test_no_file_holds_a_template_or_a_probe(tmp_path, metric):
    gallery = Gallery.create(tmp_path, dim=DIM, **SPECS[metric])
    enroll(gallery, PEOPLE)
    assert found(gallery, [*PEOPLE, "stranger"]) == PEOPLE
    rows = samples([*PEOPLE, "stranger"])
    integers = reference.quantize(gallery.spec, rows)
    forms = [rows, rows.astype("f4")]
    forms += [(times * integers).astype(kind) for times in (1, 2) for kind in ("i2", "i4", "i8")]
    assert holders(tmp_path, [p for form in forms for p in pieces(form.view(np.uint8))]) == []


def test_a_search_leaves_nothing_on_disk(tmp_path):
    gallery = create(tmp_path)
    enroll(gallery, PEOPLE)
    before = files(tmp_path)
    gallery.prepare(5)
    assert found(gallery, PEOPLE) == PEOPLE
    assert gallery.verify("bob", sample("bob"))
    assert files(tmp_path) == before


@pytest.mark.parametrize("others", [3, 3000])
@pytest.mark.parametrize("id", ["forget-me", "forget-me-" * 100], ids=["short", "long"])
def test_removal_erases_the_shares_and_the_id(tmp_path, id, others):
    gallery = create(tmp_path)
    # Ids on both sides of it, enrolled later, make the catalogue move it between pages.
    kept = [f"{'az'[number % 2]}-{number}" for number in range(others)]
    enroll(gallery, [kept[0], id, f"{id}/2"])
    enroll(gallery, [*kept[1:], f"{id}/3"], append=True)
    secrets = [p for s in SERVERS for p in pieces(records(tmp_path, s, gallery.spec)[[1, 2, -1]])]
    secrets.append(b"forget-me")
    assert len(holders(tmp_path, secrets)) == 4

    assert gallery.remove(id) == 3
    assert holders(tmp_path, secrets) == []
    assert found(gallery, [id, f"{id}/2", f"{id}/3", *kept[:3]]) == kept[:3]


@pytest.mark.slow
def test_no_id_outlives_a_large_removal_from_a_busy_catalogue(tmp_path):
    rng, gallery = np.random.default_rng(0), create(tmp_path)
    ids = [f"<{number:05}{'x' * (number % 23)}>" for number in rng.permutation(6000)]
    for batch in np.array_split(ids, 6):
        gallery.enroll(batch.tolist(), rng.normal(size=(len(batch), DIM)))
    for batch in np.array_split(rng.permutation(ids), 6):
        gallery.remove(batch.tolist())
        for server in SERVERS:
            catalogue = (tmp_path / server / "catalogue.db").read_bytes()
            assert [id for id in batch.tolist() if id.encode() in catalogue] == []


def test_a_lone_removal_clears_the_copies_that_moving_an_id_between_pages_left(tmp_path):
    rng, gallery = np.random.default_rng(0), create(tmp_path)
    ids = [f"<{number:05}{'x' * (number % 23)}>" for number in rng.permutation(3000)]
    gallery.enroll(ids, rng.normal(size=(len(ids), DIM)))
    catalogue = (tmp_path / "server-a/catalogue.db").read_bytes()
    # The table and its index account for two.
    copied = next(id for id in ids if catalogue.count(id.encode()) > 2)
    gallery.remove(copied)
    assert holders(tmp_path, [copied.encode()]) == []
    gallery.check()


def test_replacement_erases_the_old_shares(tmp_path):
    gallery = create(tmp_path)
    enroll(gallery, ["alice", "bob", "bob/2", "carol"])
    old = [p for server in SERVERS for p in pieces(records(tmp_path, server, gallery.spec)[1:3])]
    assert len(holders(tmp_path, old)) == 2
    enroll(gallery, ["bob/3"], replace=True)
    assert holders(tmp_path, old) == []
    assert found(gallery, [*PEOPLE, "bob/2", "bob/3"]) == ["alice", "carol", "bob/3"]


def test_a_refused_enrolment_leaves_no_shares_and_no_ids(tmp_path):
    gallery = create(tmp_path / "gallery")
    enroll(gallery, PEOPLE)
    before = files(tmp_path / "gallery")
    np.savez(tmp_path / "good.npz", embeddings=samples(["dave"]), ids=["dave"])
    np.savez(tmp_path / "bad.npz", embeddings=np.zeros((1, DIM)), ids=["erin"])
    with pytest.raises(veilmatch.TemplateError):
        gallery.enroll(None, [tmp_path / "good.npz", tmp_path / "bad.npz"])
    assert files(tmp_path / "gallery") == before


@pytest.mark.slow
def test_a_segment_goes_with_its_last_record(tmp_path):
    gallery = create(tmp_path, dim=65_536)
    capacity = SEGMENT_BYTES // gallery.spec.record_bytes
    names = [f"person-{number}" for number in range(capacity + 2)]
    enroll(gallery, names)
    assert found(gallery, names[:1]) == names[:1]

    gallery.remove(names[1 : capacity + 1])
    assert all(segment(tmp_path, server).exists() for server in SERVERS)
    gallery.remove(names[0])
    assert sorted(tmp_path.rglob("*.seg")) == [segment(tmp_path, server, 1) for server in SERVERS]
    assert found(gallery, [names[0], *names[-2:]]) == names[-1:]


def test_only_the_owner_can_read_the_files_whatever_the_umask(tmp_path):
    umask = os.umask(0)
    try:
        gallery = create(tmp_path / "gallery")
        enroll(gallery, PEOPLE)
        gallery.remove("bob")
    finally:
        os.umask(umask)
    paths = list((tmp_path / "gallery").rglob("*"))
    assert {"manifest", "catalogue.db", "00000000.seg"} <= {path.name for path in paths}
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in paths}
    assert modes == {path: 0o700 if path.is_dir() else 0o600 for path in paths}


@pytest.fixture(params=["memory", "disk"])
def gallery(request, tmp_path):
    with create(tmp_path if request.param == "disk" else None) as gallery:
        enroll(gallery, PEOPLE)
        yield gallery


def test_each_probe_uses_up_one_prepared_search(gallery):
    gallery.prepare(2)
    gallery.prepare(3)
    for probes, left in [(["bob"], 4), (["bob"], 3), (["alice", "carol"], 1), (PEOPLE, 0)]:
        assert found(gallery, probes) == probes
        assert gallery.prepared == left
    assert found(gallery, PEOPLE) == PEOPLE
    assert gallery.prepared == 0


def test_threads_never_share_a_prepared_search(gallery):
    gallery.prepare(200)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: found(gallery, PEOPLE), range(50)))
    assert answers == [PEOPLE] * 50
    assert gallery.prepared == 200 - 50 * len(PEOPLE)


def test_a_search_that_fails_has_used_its_material_too(tmp_path):
    gallery = create(tmp_path)
    enroll(gallery, PEOPLE)
    gallery.prepare(2)
    path = segment(tmp_path, SERVERS[1])
    intact = path.read_bytes()
    overwrite(path, HEADER_BYTES, bytes(16))
    with pytest.raises(veilmatch.CorruptionError):
        gallery.identify(sample("alice"))
    overwrite(path, 0, intact)
    assert gallery.prepared == 1
    assert found(gallery, PEOPLE) == PEOPLE


@pytest.mark.parametrize(
    ("change", "present"),
    [
        pytest.param(lambda g: enroll(g, ["dave"]), [*PEOPLE, "dave"], id="enroll"),
        pytest.param(lambda g: enroll(g, ["bob/2"], append=True), [*PEOPLE, "bob/2"], id="append"),
        pytest.param(lambda g: enroll(g, ["bob"], replace=True), PEOPLE, id="replace"),
        pytest.param(lambda g: g.remove("bob"), ["alice", "carol"], id="remove"),
    ],
)
def test_a_change_drops_what_was_prepared(gallery, change, present):
    gallery.prepare(9)
    change(gallery)
    assert gallery.prepared == 0
    assert found(gallery, [*PEOPLE, "dave", "bob/2"]) == present


def test_prepared_searches_belong_to_one_handle_and_one_state(tmp_path):
    gallery = create(tmp_path)
    enroll(gallery, PEOPLE)
    gallery.prepare(9)
    other = Gallery.open(tmp_path)
    assert (gallery.prepared, other.prepared) == (9, 0)
    enroll(other, ["bob"], replace=True)
    assert found(gallery, PEOPLE) == PEOPLE
    assert gallery.prepared == 0


@pytest.mark.parametrize("looks_first", [False, True])
def test_a_forked_child_gets_none_of_its_parents_material(gallery, looks_first):
    def child():
        if looks_first:
            assert gallery.prepared == 0
        assert found(gallery, [*PEOPLE, "stranger"]) == PEOPLE
        assert gallery.prepared == 0
        gallery.prepare(2)
        assert in_children(lambda: gallery.prepared) == [0]
        assert found(gallery, ["bob"]) == ["bob"]
        return gallery.prepared, gallery.verify("bob", sample("bob")).match

    gallery.prepare(9)
    assert in_children(child, child) == [(1, True), (1, True)]
    assert gallery.prepared == 9
    assert found(gallery, PEOPLE) == PEOPLE
    assert gallery.prepared == 6


@pytest.fixture
def crowd(tmp_path):
    """A gallery whose records 1000 and 4001 are alice's."""
    with create(tmp_path, dim=512) as gallery:
        rows = np.random.default_rng(0).normal(size=(5000, 512))
        ids = list(map(str, range(5000)))
        ids[1000] = ids[4001] = "alice"
        rows[[1000, 4001]] = samples(["alice", "alice/2"], 512)
        gallery.enroll(ids, rows)
    return tmp_path


def test_verify_needs_no_other_record(crowd):
    gallery = Gallery.open(crowd)
    for server in SERVERS:
        stored = records(crowd, server, gallery.spec)
        stored[np.setdiff1d(np.arange(5000), [1000, 4001])] = 0
        overwrite(segment(crowd, server), HEADER_BYTES, stored.tobytes())
    probes = samples(["alice", "alice/2", "bob"], 512)
    assert [gallery.verify("alice", probe).match for probe in probes] == [True, True, False]
    with pytest.raises(veilmatch.CorruptionError):
        gallery.identify(probes[0])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs Linux's count of bytes read")
def test_verify_reads_and_maps_no_other_record(crowd):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    def is_mapped():
        return str(segment(crowd, SERVERS[0])) in Path("/proc/self/maps").read_text()

    probe = sample("alice", 512)
    assert Gallery.open(crowd).verify("alice", probe)  # Python reads its modules now.
    before = bytes_read()
    gallery = Gallery.open(crowd)
    assert gallery.verify("alice", probe)
    assert bytes_read() - before < segment(crowd, SERVERS[0]).stat().st_size / 50
    assert not is_mapped()
    assert gallery.identify(probe)
    assert is_mapped()
