"""dlib's face model with its real weights, and eigenfaces, on real photos."""

import shutil
from pathlib import Path

import dlib
import numpy as np
import pytest
from PIL import Image

import veilmatch
from veilmatch import Gallery, ModelError, SampleError
from veilmatch._models import dlib_faces, eigenfaces, find
from veilmatch._models.images import read_image
from veilmatch._models.model import Options
from veilmatch._models.rates import measured


@pytest.fixture(scope="module")
def london(data):
    return data / "face_london" / "img"


@pytest.fixture(scope="module")
def portrait(london):
    return lambda person, side=320: Image.fromarray(
        read_image(str(london / f"{person}_neutral.jpg"))
    ).resize((side, side))


@pytest.fixture(scope="module")
def extractor():
    return dlib_faces.MODEL.load(Options())


@pytest.fixture(scope="module")
def is_first_person(extractor, london):
    known = extractor.extract(str(london / "001_smiling.jpg"), enrolling=True)[0]

    def check(path, extractor=extractor):
        (found,) = extractor.extract(str(path), enrolling=False)
        return found @ known / np.linalg.norm(found) / np.linalg.norm(known) >= 0.95

    return check


def orl(data, shots):
    folder = data / "face_orl" / "orl"
    return [str(folder / f"s{person}" / f"{shot}.pgm") for person in range(1, 41) for shot in shots]


def test_each_london_smile_finds_its_own_id_and_no_other(london):
    people = sorted(photo.name[:3] for photo in london.glob("*_neutral.jpg"))
    with Gallery.create(None, model="dlib") as gallery:
        gallery.enroll(people, [london / f"{person}_neutral.jpg" for person in people])
        found = gallery.identify_many([london / f"{person}_smiling.jpg" for person in people])
    assert len(people) == 102
    assert [result.ids for result in found] == [[person] for person in people]


def test_orl_errs_as_in_plaintext_at_the_equal_error_bound(data):
    with Gallery.create(None, model="dlib", min_similarity=0.9278) as gallery:
        gallery.enroll([str(row) for row in range(200)], orl(data, range(1, 6)))
        found = gallery.identify_many(orl(data, range(6, 11)))
    accepted = np.array([[str(row) in result.ids for row in range(200)] for result in found])
    same = np.equal.outer(np.arange(200) // 5, np.arange(200) // 5)
    assert 1 - accepted[same].mean() == pytest.approx(0.0032, abs=0.005)
    assert accepted[~same].mean() == pytest.approx(0.0032, abs=0.005)


def test_the_network_gives_dlibs_own_numbers(extractor, london):
    theirs = dlib.face_recognition_model_v1(str(dlib_faces.NETWORK.locate(None)))
    for path in map(str, sorted(london.iterdir())[:3]):
        expected = theirs.compute_face_descriptor(extractor._finder.chip(path, 150))
        ours = extractor.extract(path, enrolling=True)
        assert (ours.dtype, ours.shape) == (np.float32, (1, 128))
        np.testing.assert_allclose(ours[0], expected, atol=1e-5)


def test_the_false_match_rates_are_those_of_lfw(data):
    with np.load(data / "face_lfw" / "lfw_dlib.npz") as lfw:
        rows = lfw["embeddings"][np.unique(lfw["labels"], return_index=True)[1]]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    scores = np.concatenate([rows[:row] @ rows[row] for row in range(len(rows))])
    rates = next(rates for rates in measured("dlib") if rates.metric == "cosine")
    for threshold, limit, _ in rates.rows:
        rate = (scores >= threshold).mean()
        assert rate <= limit <= 1.5 * rate + 2e-6


@pytest.mark.parametrize(
    ("frame", "side"), [((8000, 6000), 5000), ((4000, 3000), 600), ((160, 160), 160)]
)
def test_a_face_is_found_at_any_size(tmp_path, portrait, is_first_person, frame, side):
    photo = Image.new("RGB", frame, "grey")
    photo.paste(portrait("001", side), (frame[0] - side, 0))
    photo.save(tmp_path / "a.jpg", quality=95)
    assert is_first_person(tmp_path / "a.jpg")


@pytest.mark.parametrize("side", [100, 1200])
def test_a_face_may_fill_the_frame(tmp_path, portrait, is_first_person, side):
    portrait("001").crop((110, 125, 210, 225)).resize((side, side)).save(tmp_path / "a.bmp")
    assert is_first_person(tmp_path / "a.bmp")


def test_several_faces_are_counted_unless_the_largest_is_wanted(
    tmp_path, portrait, extractor, is_first_person
):
    photo = Image.new("RGB", (740, 320), "grey")
    photo.paste(portrait("002", 200), (0, 0))
    photo.paste(portrait("001"), (200, 0))
    photo.paste(portrait("003", 220), (520, 100))
    photo.save(path := tmp_path / "group.png")
    with pytest.raises(SampleError, match=r"group\.png: shows 3 faces.*--largest-face"):
        extractor.extract(str(path), enrolling=True)
    assert is_first_person(path, dlib_faces.MODEL.load(Options(largest_face=True)))


@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (112, 92), (300, 400)])
def test_no_face_is_an_error(tmp_path, extractor, shape):
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    Image.fromarray(noise).save(tmp_path / "wall.png")
    with pytest.raises(SampleError, match=r"wall\.png: no face"):
        extractor.extract(str(tmp_path / "wall.png"), enrolling=True)


def test_the_users_folder_comes_before_the_package(tmp_path, monkeypatch):
    landmarks = dlib_faces.LANDMARKS
    copy = Path(shutil.copy(landmarks.locate(None), tmp_path))
    assert landmarks.locate(str(tmp_path)) == copy
    (tmp_path / "other.dat").write_bytes(b"the model's other file")
    assert landmarks.locate(str(tmp_path / "other.dat")) == copy
    monkeypatch.setenv("VEILMATCH_MODELS", str(tmp_path))
    assert landmarks.locate(None) == copy
    copy.write_bytes(copy.read_bytes()[:-1])
    with pytest.raises(ModelError, match="or is damaged"):
        landmarks.locate(None)


def test_missing_weights_come_with_a_remedy(tmp_path, monkeypatch):
    with pytest.raises(ModelError, match="holds no shape_predictor_5_face_landmarks"):
        dlib_faces.MODEL.load(Options(weights=str(tmp_path)))
    with pytest.raises(ModelError, match="typo: no such file or folder"):
        dlib_faces.MODEL.load(Options(weights=str(tmp_path / "typo")))
    monkeypatch.setattr("veilmatch._models.weights.find_spec", lambda module: None)
    with pytest.raises(ModelError, match=r"-m pip install face_recognition_models$"):
        dlib_faces.MODEL.load(Options())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.usefixtures("cache")
def test_the_cached_detector_sees_the_same_and_is_mended(tmp_path, london):
    def chip():
        return dlib_faces.FaceFinder(Options()).chip(str(london / "001_neutral.jpg"), 150)

    expected = chip()
    (saved,) = (tmp_path / "cache" / "veilmatch" / "models").iterdir()
    whole = saved.read_bytes()
    assert (chip() == expected).all()
    saved.write_bytes(whole[:1000])
    assert (chip() == expected).all()
    assert saved.read_bytes() == whole


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize(("components", "right"), [(12, 168), (40, 177)])
def test_eigenfaces_rank_orl_as_published(data, tmp_path, components, right):
    known, probes = orl(data, range(1, 6)), orl(data, range(6, 11))
    model = eigenfaces.fit(known, str(tmp_path / "orl.eigenfaces"), components)
    extract = model.load(Options()).extract
    known, probes = (
        np.concatenate([extract(path, enrolling=True) for path in paths])
        for paths in (known, probes)
    )
    nearest = np.linalg.norm(probes[:, None] - known, axis=2).argmin(axis=1)
    assert known.shape == (200, model.dim) == (200, components)
    assert (nearest // 5 == np.arange(200) // 5).sum() == right


@pytest.mark.usefixtures("cache")
def test_an_eigenfaces_gallery_decides_as_plaintext_and_remembers_its_basis(data, tmp_path):
    known, probes = orl(data, [1]), orl(data, [2])
    basis = tmp_path / "orl.eigenfaces"
    model = eigenfaces.fit(known, str(basis), 20)
    with Gallery.create(tmp_path / "g", model=str(basis), max_distance=0.08) as gallery:
        gallery.enroll([str(row) for row in range(40)], known)
    basis.unlink()
    with Gallery.open(tmp_path / "g") as gallery:
        found = gallery.identify_many(probes)
    extract = find(model.name).load(Options()).extract
    known, probes = (
        np.concatenate([extract(path, enrolling=True) for path in paths])
        for paths in (known, probes)
    )
    distances = np.linalg.norm(probes[:, None] - known, axis=2)
    accepted = np.array([[str(row) in result.ids for row in range(40)] for result in found])
    clear = np.abs(distances - 0.08) > 0.001
    assert 20 < accepted.sum() < 400
    assert (accepted == (distances <= 0.08))[clear].all()


@pytest.mark.usefixtures("cache")
def test_a_basis_is_refused_with_the_cause(data, tmp_path):
    photos, out = orl(data, [1])[:5], str(tmp_path / "a.eigenfaces")
    for too_few in (photos, photos * 3, []):
        with pytest.raises(veilmatch.UsageError, match="at least 6 different photos"):
            eigenfaces.fit(too_few, out, 5)
    errors = []
    assert eigenfaces.fit([*photos, "absent.pgm"], out, 4, errors.append).dim == 4
    assert [str(error).partition(":")[0] for error in errors] == ["absent.pgm"]
    with pytest.raises(veilmatch.StorageError, match="exists"):
        eigenfaces.fit(photos, out, 4)
    Path(out).write_bytes(Path(out).read_bytes()[:-1])
    with pytest.raises(ModelError, match="is not a basis"):
        find(out)
    with pytest.raises(ModelError, match="fit-eigenfaces"):
        find("eigenfaces")


@pytest.mark.usefixtures("cache")
def test_eigenfaces_refuse_a_portrait_that_is_lit_unlike_their_basis(data, tmp_path):
    model = eigenfaces.fit(orl(data, [1]), str(tmp_path / "orl.eigenfaces"), 20)
    for change in (lambda grey: grey // 4, lambda grey: 190 + grey // 4, lambda grey: 128):
        with Image.open(orl(data, [2])[0]) as portrait:
            portrait.point(change).save(tmp_path / "a.png")
        with pytest.raises(SampleError, match=r"a\.png: is too dark or washed out"):
            model.load(Options()).extract(str(tmp_path / "a.png"), enrolling=False)
