"""Photos as people save them."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from veilmatch import LimitError, SourceError
from veilmatch._models.images import read_image
from veilmatch._sources.media import medium_of

# Red and green above blue and white, so that every turn and flip differs.
QUARTERS = np.kron(
    np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (220, 220, 220)]], np.uint8),
    np.ones((32, 48, 1), np.uint8),
)
GREY = np.array(Image.fromarray(QUARTERS).convert("L"))
# QUARTERS on its side, with the turn that a phone would record. Made with pillow-heif.
HEIC = Path(__file__).with_name("quarters.heic")
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "PPM", "BMP"]


def assert_shows(pixels, expected):
    assert (pixels.dtype, pixels.shape) == (np.uint8, expected.shape)
    assert np.abs(pixels.astype(int) - expected).mean() < 4


def saved(folder, image, format, **options):
    path = folder / "фото 1.txt"
    image.save(path, format, **options)
    return str(path)


@pytest.mark.parametrize("format", FORMATS)
def test_a_format_is_told_by_content(tmp_path, format):
    path = saved(tmp_path, Image.fromarray(QUARTERS), format)
    assert medium_of(Path(path).read_bytes()[:4096]) == "image"
    assert_shows(read_image(path), QUARTERS)
    assert_shows(read_image(path, grey=True), GREY)


def test_heic_is_turned_once():
    assert medium_of(HEIC.read_bytes()) == "image"
    assert_shows(read_image(str(HEIC)), QUARTERS)


@pytest.mark.parametrize(
    "head", [b"", b"BMI,age,0.1,0.2,0.3,0.4\n", b"P5 0.1 0.2 0.3\n", b"RIFF\0\0\0\0WAVE", b"II,1,2"]
)
def test_other_files_are_not_images(head):
    assert medium_of(head) != "image"


def test_a_pgm_may_be_text_with_comments(tmp_path):
    (path := tmp_path / "a.pgm").write_bytes(b"P2\r\n# by hand\r\n2 1\r\n15\r\n0 15\r\n")
    assert read_image(str(path), grey=True).tolist() == [[0, 255]]


STORED = {
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: lambda upright: upright.swapaxes(0, 1),
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).swapaxes(0, 1),
    8: lambda upright: np.rot90(upright, -1),
    0: np.copy,
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied(tmp_path, format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = saved(tmp_path, Image.fromarray(STORED[orientation](QUARTERS)), format, exif=exif)
    assert_shows(read_image(path), QUARTERS)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\xff\x0f"])
def test_damaged_exif_does_not_spoil_a_photo(tmp_path, format, exif):
    path = saved(tmp_path, Image.fromarray(QUARTERS), format, exif=exif)
    assert_shows(read_image(path), QUARTERS)


@pytest.mark.parametrize(
    ("mode", "format"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "PNG"), ("P", "PNG"), ("LAB", "TIFF")],
)
def test_colour_modes(tmp_path, mode, format):
    image = Image.fromarray(QUARTERS).convert(mode, palette=Image.Palette.ADAPTIVE)
    path = saved(tmp_path, image, format)
    assert_shows(read_image(path), QUARTERS)
    assert_shows(read_image(path, grey=True), GREY)


@pytest.mark.parametrize(
    ("dtype", "white", "format"),
    [
        ("u1", 255, "JPEG"),
        ("<u2", 65535, "PNG"),
        ("<u2", 65535, "PPM"),
        (">u2", 65535, "TIFF"),
        ("<u2", 4095, "TIFF"),
        ("f4", 1, "TIFF"),
        ("f4", 255, "TIFF"),
    ],
)
def test_grey_of_any_depth(tmp_path, dtype, white, format):
    path = saved(tmp_path, Image.fromarray((GREY / 255 * white).astype(dtype)), format)
    assert_shows(read_image(path), np.dstack([GREY] * 3))


def test_what_is_transparent_is_white(tmp_path):
    image = Image.fromarray(np.array([[(10, 255), (10, 0)]], np.uint8))
    assert read_image(saved(tmp_path, image, "PNG"), grey=True).tolist() == [[10, 255]]


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_only_a_larger_image_is_reduced(tmp_path, format):
    path = saved(tmp_path, Image.fromarray(QUARTERS.repeat(10, 0).repeat(10, 1)), format)
    assert_shows(read_image(path, longest=96), QUARTERS)
    assert read_image(path, longest=2000).shape == (640, 960, 3)


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_an_oversized_image_is_refused_by_its_header(tmp_path, side):
    path = Path(saved(tmp_path, Image.new("L", (1, 1)), "PNG"))
    png = bytearray(path.read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    path.write_bytes(png)
    with pytest.raises(LimitError, match=r"фото 1.*the limit is 120 megapixels"):
        read_image(str(path))


@pytest.mark.parametrize("format", [*FORMATS, "HEIC"])
@pytest.mark.parametrize("share", [0.2, 0.9])
def test_a_truncated_image_is_an_error(tmp_path, format, share):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    whole = (HEIC if format == "HEIC" else Path(saved(tmp_path, noise, format))).read_bytes()
    (path := tmp_path / "cut.jpg").write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(SourceError, match=r"cut\.jpg: the image is damaged or cut short"):
        read_image(str(path))


@pytest.mark.parametrize(
    ("contents", "problem"), [(b"", "is empty"), (b"<html>", "is not a JPEG"), (None, "cannot be")]
)
def test_a_file_that_is_no_image_is_named(tmp_path, contents, problem):
    if contents is not None:
        (tmp_path / "a.jpg").write_bytes(contents)
    with pytest.raises(SourceError, match=rf"a\.jpg: {problem}"):
        read_image(str(tmp_path / "a.jpg"))
