"""Fingerprints, from the image files to private decisions."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import veilmatch
from veilmatch._models import fingercode
from veilmatch._models.model import Options
from veilmatch._models.rates import measured

TEMPLATES = len(fingercode.TURNS)


@pytest.fixture(scope="module")
def prints(data):
    return sorted((data / "finger_fvc2002/img").glob("*.png"))


@pytest.fixture(scope="module")
def scores(prints):
    """Of each print as a probe, against each as enrolled."""
    templates = np.array([extract(path, enrolling=True) for path in prints], float)
    assert templates.shape == (80, TEMPLATES, 640)
    assert np.allclose(np.linalg.norm(templates, axis=2), 1)
    return np.einsum("id,jtd->ijt", templates[:, 0], templates).max(axis=2)


def extract(path, enrolling=False):
    return fingercode.MODEL.load(Options()).extract(str(path), enrolling=enrolling)


def kinds(scores):
    """The genuine and the impostor scores."""
    finger = np.arange(len(scores)) // 8
    same = finger[:, None] == finger
    return scores[same & ~np.eye(len(scores), dtype=bool)], scores[~same]


def equal_error_rate(scores):
    genuine, impostor = kinds(scores)
    return min(max((genuine < at).mean(), (impostor >= at).mean()) for at in genuine)


def test_equal_error_rates(scores):
    assert equal_error_rate(scores) < 0.075
    assert equal_error_rate(scores[:40, :40]) < 0.055
    assert equal_error_rate(scores[40:, 40:]) < 0.105


def test_the_rates_that_the_model_states(scores):
    impostor = kinds(scores)[1]
    rates = next(rates for rates in measured("fingercode") if rates.metric == "cosine")
    for threshold, limit, _ in rates.rows:
        assert (impostor >= threshold).mean() <= limit * TEMPLATES
    # The limits also cover a second sensor, so they lie well above this one's rates.
    [usual] = [limit for threshold, limit, _ in rates.rows if threshold == rates.default]
    assert usual * TEMPLATES < 0.015


def test_private_search_from_the_files(prints, scores):
    ids = [path.name[:3] for path in prints]
    usual = fingercode.MODEL.threshold
    with veilmatch.Gallery.create(None, model="fingercode", min_similarity=usual) as gallery:
        assert gallery.enroll(ids[::8], prints[::8]).enrolled == 10 * TEMPLATES
        probes = [at for at in range(80) if at % 8 in (1, 2)]
        answers = gallery.identify_many([prints[at] for at in probes])
        assert gallery.verify("101", prints[1]).match
        assert not gallery.verify("102", prints[1]).match
    for at, answer in zip(probes, answers, strict=True):
        expected = np.array(ids[::8])[scores[at, ::8] >= usual]
        assert sorted(answer.ids) == expected.tolist()
    assert sum(answer.ids == [ids[at]] for at, answer in zip(probes, answers, strict=True)) >= 16


def test_the_euclidean_distance_works_too(prints):
    with veilmatch.Gallery.create(None, model="fingercode", metric="euclidean") as gallery:
        gallery.enroll(["101", "102"], [prints[0], prints[8]])
        assert gallery.identify(prints[9]).ids == ["102"]


def test_calibration_scores_rotations_as_a_gallery_does(prints, scores):
    # The last file is given twice.
    files = [*prints[64:], prints[-1]]
    result = veilmatch.calibrate(files, [path.name[:3] for path in files], model="fingercode")
    genuine, impostor = kinds(scores[64:, 64:])
    assert (result.samples, result.templates_per_sample) == (16, TEMPLATES)
    assert (result.genuine_pairs, result.impostor_pairs) == (len(genuine), len(impostor))
    assert "left out 1 exact duplicate" in result.warnings[0]
    for point in (result, *result.operating_points):
        assert abs(point.false_matches - (impostor >= point.bound).sum()) <= 1
        assert point.fnmr == pytest.approx((genuine < point.bound).mean(), abs=0.01)


def test_saved_rotations_are_never_taken_for_genuine_pairs(prints, tmp_path):
    veilmatch.embed(prints[7:9], ids=["a", "b"], model="fingercode").save(tmp_path / "saved.npz")
    with pytest.raises(veilmatch.SourceError, match="on the images or, for another extractor"):
        veilmatch.calibrate(tmp_path / "saved.npz", metric="cosine")


def on_a_canvas(image):
    canvas = Image.new("L", (701, 803), 190)
    canvas.paste(image, (301, 55))
    return canvas


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.rotate(-30, Image.Resampling.BICUBIC, fillcolor=190),
        lambda image: image.rotate(17, Image.Resampling.BICUBIC, fillcolor=190),
        lambda image: image.point(lambda grey: 255 - grey),
        lambda image: image.point(lambda grey: 100 + grey // 4).convert("RGB"),
        on_a_canvas,
    ],
)
def test_a_print_matches_itself_however_it_lies(prints, tmp_path, change):
    with Image.open(prints[1]) as image:
        change(image).save(tmp_path / "probe.jpg")
    probe = extract(tmp_path / "probe.jpg")
    assert probe.shape == (1, 640)
    assert (extract(prints[1], enrolling=True) @ probe[0]).max() > 0.93


def page_of_text():
    page = Image.new("L", (300, 400), 255)
    for line in range(40):
        ImageDraw.Draw(page).text((-3 * line, 10 * line), "no finger touched this page " * 4)
    return np.array(page)


Y, X = np.indices((400, 300))


@pytest.mark.parametrize(
    ("pixels", "words"),
    [
        (0 * X, "blank"),
        (0 * X + 255, "blank"),
        (Y // 2, "no usable fingerprint"),
        (np.random.default_rng(0).integers(0, 256, X.shape), "no clear ridges"),
        (page_of_text(), "no clear ridges"),
        ((X // 6 + Y // 6) % 2 * 255, "too little of it has ridges"),
        (128 + 100 * np.sin(0.5 * X + 0.4 * Y), "straight"),
        (np.zeros((1, 1)), "from 96 to 1,600 pixels"),
        (np.zeros((3000, 2000)), "from 96 to 1,600 pixels"),
    ],
)
def test_what_is_no_fingerprint_is_refused(tmp_path, pixels, words):
    Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "scan.png")
    with pytest.raises(veilmatch.SampleError, match=f"scan.png: .*{words}"):
        extract(tmp_path / "scan.png")


def test_blur_is_refused_and_faintness_changes_nothing(prints, tmp_path):
    with Image.open(prints[1]) as image:
        image.filter(ImageFilter.GaussianBlur(4)).save(tmp_path / "blurred.png")
        image.point(lambda grey: 230 + grey // 10).save(tmp_path / "faint.png")
    with pytest.raises(veilmatch.SampleError, match="no usable fingerprint"):
        extract(tmp_path / "blurred.png")
    assert extract(tmp_path / "faint.png")[0] @ extract(prints[1])[0] > 0.98


def test_a_small_part_of_a_print_is_refused(prints, tmp_path):
    for path in prints[::16]:
        with Image.open(path) as image:
            touched = Image.new("1", image.size)
            ImageDraw.Draw(touched).ellipse((78, 182, 218, 322), fill=1)
            blank = Image.new("L", image.size, 190)
            Image.composite(image, blank, touched).save(tmp_path / "tip.png")
        with pytest.raises(veilmatch.SampleError, match="press the finger flat"):
            extract(tmp_path / "tip.png")


def test_faces_are_refused(data):
    photos = sorted((data / "face_london/img").rglob("*.jpg"))[::40]
    assert photos
    for photo in photos:
        with pytest.raises(veilmatch.SampleError, match="no usable fingerprint"):
            extract(photo)
