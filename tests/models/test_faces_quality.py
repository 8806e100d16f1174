"""Photos that lie the wrong way are turned, and those that would match strangers are refused."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

from veilmatch import Gallery, SampleError
from veilmatch._models import dlib_faces
from veilmatch._models.model import Options


@pytest.fixture(scope="module")
def photo(data):
    def read(person):
        with Image.open(data / "face_london" / "img" / f"{person}_neutral.jpg") as image:
            return image.copy()

    return read


@pytest.fixture(scope="module")
def embed(tmp_path_factory):
    extractor = dlib_faces.MODEL.load(Options())
    path = tmp_path_factory.mktemp("photos") / "photo.bmp"

    def run(image):
        image.save(path)
        return extractor.extract(str(path), enrolling=False)[0]

    return run


# The detector also sees these two faces upside down, and they then match each other.
@pytest.mark.parametrize("person", ["029", "091"])
def test_a_photo_gives_the_same_template_any_way_up(photo, embed, person):
    upright = photo(person).crop((30, 0, 300, 320))
    expected = embed(upright)
    for degrees in (90, 180, 270):
        assert embed(upright.rotate(degrees, expand=True)) == pytest.approx(expected, abs=0.03)


def test_upside_down_strangers_do_not_match(photo, tmp_path):
    photo("029").rotate(180).save(first := tmp_path / "first.jpg", quality=90)
    photo("091").rotate(180).save(second := tmp_path / "second.jpg", quality=90)
    photo("029").save(upright := tmp_path / "upright.png")
    with Gallery.create(None, model="dlib") as gallery:
        gallery.enroll(["first"], [first])
        assert not gallery.verify("first", second).match
        assert gallery.verify("first", upright).match


def test_a_clear_upright_face_is_looked_for_once(data, monkeypatch):
    detect, looks = dlib_faces.FaceFinder._detect, []
    monkeypatch.setattr(
        dlib_faces.FaceFinder, "_detect", lambda *given: looks.append(1) or detect(*given)
    )
    dlib_faces.FaceFinder(Options()).chip(str(data / "face_london/img/001_neutral.jpg"), 150)
    assert len(looks) == 1


def moved(image, axis):
    frames = [np.roll(image, step, axis) for step in range(-8, 9)]
    return Image.fromarray(np.mean(frames, axis=0).astype(np.uint8))


def grainy(image):
    noise = np.random.default_rng(0).normal(0, 25, (image.height, image.width, 1))
    return Image.fromarray((np.array(image) + noise).clip(0, 255).astype(np.uint8))


def compressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=4)
    return Image.open(file)


@pytest.mark.parametrize(
    ("person", "damage", "reason"),
    [
        ("029", lambda image: image.filter(ImageFilter.GaussianBlur(4)), "blurred; hold"),
        ("063", lambda image: image.filter(ImageFilter.GaussianBlur(5)), "blurred; hold"),
        ("001", lambda image: moved(image, 0), "blurred; hold"),
        ("001", lambda image: moved(image, 1), "blurred; hold"),
        ("086", lambda image: image.point(lambda value: value * 0.08), "dark; add light"),
        ("001", lambda image: image.point(lambda value: 215 + value * 0.15), "washed out; avoid"),
        ("001", lambda image: image.point(lambda value: value * 2.2), "washed out; avoid"),
        ("001", lambda image: image.resize((112, 112)), "small; move closer"),
        ("001", grainy, "grainy; take"),
        ("001", compressed, "heavily compressed or smoothed; use"),
    ],
)
def test_a_poor_photo_is_refused_with_what_to_change(photo, embed, person, damage, reason):
    with pytest.raises(SampleError, match=rf"photo\.bmp: the face is too {reason}"):
        embed(damage(photo(person)))


def test_only_the_face_is_judged(photo, embed):
    sharp = photo("001")
    scene = sharp.filter(ImageFilter.GaussianBlur(8)).point(lambda value: value // 10)
    scene.paste(sharp.crop((80, 60, 240, 270)), (80, 60))
    assert embed(scene) == pytest.approx(embed(sharp), abs=0.05)
    sharp.paste(sharp.filter(ImageFilter.GaussianBlur(4)).crop((80, 60, 240, 270)), (80, 60))
    with pytest.raises(SampleError, match="too blurred"):
        embed(sharp)
