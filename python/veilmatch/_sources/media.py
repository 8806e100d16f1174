"""Telling photos and recordings from other input, by their first bytes and by their names."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from .source import Medium

NOUNS: dict[Medium, str] = {"image": "a photo", "audio": "a recording"}

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".heic", ".heif", ".hif"),
    *(".tif", ".tiff", ".pgm", ".ppm", ".pnm", ".bmp"),
)
#: With those of formats that need converting, so that a folder's voice memos are not passed over.
RECORDING_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"),
    *(".m4a", ".aac", ".webm", ".amr", ".wma"),
)

# By Pillow's names. They are strict enough that no table of text starts the same way.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PPM": rb"P[2356](\s|#[^\r\n]*[\r\n])+(\d+(\s|#[^\r\n]*[\r\n])+){2}\d+\s",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
}
READABLE_AUDIO = re.compile(
    rb"(RIFF|RIFX|RF64)....WAVE|FORM....AIF[FC]|fLaC[\x00\x80]|OggS\x00|ID3[\x02-\x04]"
    # Frames of layer III only: layer I starts as UTF-16 text does.
    rb"|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    re.DOTALL,
)
AUDIO_TO_CONVERT = {
    "M4A": re.compile(rb"....ftyp(M4[AB] |mp4[12]|iso[m2-6]|3gp|dash)", re.DOTALL),
    "AAC": re.compile(rb"\xff[\xf0\xf1\xf8\xf9]"),
    "WebM": re.compile(rb"\x1a\x45\xdf\xa3"),
    "AMR": re.compile(rb"#!AMR"),
    "WMA": re.compile(rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11"),
}

_PHOTO = "save it as JPEG or PNG"
_RECORDING = "save it as WAV or FLAC"

# Formats that are not read, so that none is taken for a stray.
# What it is, what to do, its suffixes, and how it starts.
_UNREAD = (
    ("an AVIF photo", _PHOTO, "avif avifs", rb"....ftypavi[fs]"),
    ("a GIF picture", _PHOTO, "gif", rb"GIF8[79]a"),
    ("a JPEG 2000 photo", _PHOTO, "jp2 jpf jpx j2c j2k", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51"),
    ("a JPEG XL photo", _PHOTO, "jxl", rb"\0\0\0\x0cJXL |\xff\x0a"),
    ("a WSQ fingerprint", _PHOTO, "wsq", rb"\xff\xa0\xff"),
    ("a camera's raw photo", _PHOTO, "arw cr2 cr3 dng nef orf raf rw2", rb"....ftypcrx |FUJIFILM"),
    (
        "a picture in a rare format",
        _PHOTO,
        "dcm exr jxr pam pbm pcx psd qoi tga",
        rb".{128}DICM|8BPS\0|qoif\0",
    ),
    ("a CAF recording", _RECORDING, "caf", rb"caff\0"),
    ("a NIST SPHERE recording", _RECORDING, "sph", rb"NIST_1A\n"),
    ("a Sun AU recording", _RECORDING, "au snd", rb"\.snd\0"),
    (
        "a recording in a rare format",
        _RECORDING,
        "ac3 alaw ape awb gsm m4b mka mp2 pcm spx ulaw voc w64 weba wv",
        rb"riff.\x91|wvpk",
    ),
    (
        "a video",
        "save a frame as JPEG, or its sound as WAV",
        "3g2 3ga 3gp avi flv m4v mkv mov mp4 mpeg mpg ogv wmv",
        rb"\0...ftyp|RIFF....AVI ",
    ),
    ("raw pixels or sound", "save it as PNG or WAV", "raw", rb"(?!)"),
    (
        "a data URL",
        "decode its base64 to a file",
        "",
        rb"(\xef\xbb\xbf)?\s*data:(image|audio|video)/",
    ),
)


def medium_of(head: bytes) -> Medium | None:
    """Of a file that starts with these bytes. A recording counts even if it must be converted."""
    if image_format(head):
        return "image"
    signatures = (READABLE_AUDIO, *AUDIO_TO_CONVERT.values())
    return "audio" if any(signature.match(head) for signature in signatures) else None


def medium_claimed_by(name: str) -> Medium | None:
    suffix = PurePath(name).suffix.lower()
    return (
        "image" if suffix in PHOTO_SUFFIXES else "audio" if suffix in RECORDING_SUFFIXES else None
    )


def image_format(head: bytes) -> str | None:
    matching = (name for name, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL))
    return next(matching, None)


def unread_by_content(head: bytes) -> str | None:
    """Why a file that starts with these bytes is refused, if it is in a format that is not read."""
    return _unread(row for row in _UNREAD if re.match(row[3], head, re.DOTALL))


def unread_by_suffix(suffix: str) -> str | None:
    return _unread(row for row in _UNREAD if suffix[1:] in row[2].split())


def _unread(formats: Iterable[tuple[str, str, str, bytes]]) -> str | None:
    return next((f"is {kind}, which is not read; {fix}" for kind, fix, *_ in formats), None)
