"""Reading a photo as upright 8-bit pixels, whatever its format and however it was saved."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .._common.extras import require
from .._sources.files import HEAD_BYTES, open_file
from .._sources.media import image_format
from .._text import printable
from ..errors import Error, LimitError, SourceError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 120_000_000

# By EXIF's orientation.
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def read_image(path: str, *, grey: bool = False, longest: int | None = None) -> NDArray[np.uint8]:
    """Upright pixels: (height, width, 3) RGB, or (height, width) if `grey`.

    A larger image is reduced until its longer side is `longest`.
    """
    pillow = require("PIL.Image", "face")
    mode = "L" if grey else "RGB"
    with open_file(path) as file, _decoding(path):
        image = _open(path, file)
        if longest is not None and max(image.size) > longest:
            # A JPEG then decodes at a half, a quarter or an eighth of its size.
            image.draft(None, _fitted(image.size, longest))
        image.load()
        turn = _turn(image)
        if image.mode == "LAB":
            image = image.convert("RGB")
        image = _opaque(_eight_bit(image)).convert(mode)
        if longest is not None and max(image.size) > longest:
            size = _fitted(image.size, longest)
            image = image.resize(size, pillow.Resampling.BILINEAR, reducing_gap=2)
        if turn is not None:
            image = image.transpose(pillow.Transpose[turn])
        return np.array(image)


def resized(pixels: NDArray[np.uint8], width: int, height: int) -> NDArray[np.uint8]:
    pillow = require("PIL.Image", "face")
    return np.array(pillow.fromarray(pixels).resize((width, height), pillow.Resampling.BILINEAR))


@contextmanager
def _decoding(path: str) -> Iterator[None]:
    pillow = require("PIL.Image", "face")
    try:
        with warnings.catch_warnings():
            # They are about odd metadata, or about a size that is checked here.
            warnings.simplefilter("ignore")
            yield
    except Error:
        raise
    except pillow.DecompressionBombError as cause:
        raise _too_large(path, "too many") from cause
    # A decoder that meets damage may raise nearly anything.
    except Exception as cause:
        unknown = isinstance(cause, pillow.UnidentifiedImageError)
        reason = "its header makes no sense" if unknown else printable(str(cause).strip())
        raise SourceError(
            f"{printable(path)}: the image is damaged or cut short ({reason}); export it again"
        ) from cause


def _open(path: str, file: IO[bytes]) -> "Image":
    """Reads no more than the header."""
    head = file.read(HEAD_BYTES)
    format = image_format(head)
    if format is None:
        problem = "is not a JPEG, PNG, WebP, HEIC, TIFF, PGM or BMP image" if head else "is empty"
        raise SourceError(f"{printable(path)}: {problem}")
    file.seek(0)
    if format == "HEIF":
        require("pi_heif", "face").register_heif_opener()
    image: Image = require("PIL.Image", "face").open(file, formats=[format])
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(path, f"{image.width:,} x {image.height:,}")
    return image


def _too_large(path: str, count: str) -> LimitError:
    return LimitError(
        f"{printable(path)}: has {count} pixels; "
        f"the limit is {MAX_PIXELS // 1_000_000} megapixels, so scale it down"
    )


def _fitted(size: tuple[int, int], longest: int) -> tuple[int, int]:
    width, height = (max(1, round(side * longest / max(size))) for side in size)
    return width, height


def _turn(image: "Image") -> str | None:
    """What EXIF says to do to a loaded image. Unlike `exif_transpose`, this can wait until the
    image is small, and does not trip over other tags by writing them back."""
    tag = require("PIL.ExifTags", "face").Base.Orientation
    try:
        return _TURNS.get(image.getexif().get(tag, 1))
    # Viewers show such a photo as it is stored.
    except (SyntaxError, ValueError, struct.error):
        return None


def _eight_bit(image: "Image") -> "Image":
    """Pillow's own conversion of deep grey clips at 255, which leaves a white picture."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.array(image, dtype=np.float32), copy=False).clip(min=0)
    # Scanners put 10 or 12 bits into 16, and floats run to 1 or to 255.
    white = 2 ** max(1, int(np.ceil(values.max())).bit_length()) - 1
    values *= 255 / white
    reduced: Image = require("PIL.Image", "face").fromarray(values.round().astype(np.uint8))
    return reduced


def _opaque(image: "Image") -> "Image":
    """What is transparent becomes white, as a viewer shows it, whatever colour it hides."""
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    page: Image = require("PIL.Image", "face").new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page
