"""Photos and recordings in formats that are not read, so that none is taken for a stray."""

import re

_PHOTO = "save it as JPEG or PNG"
_RECORDING = "save it as WAV or FLAC"

# What it is, what to do, its suffixes, and how it starts.
_FORMATS = (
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


def by_content(head: bytes) -> str | None:
    """Why a file that starts with these bytes is refused, if it is one of these."""
    found = ((kind, fix) for kind, fix, _, start in _FORMATS if re.match(start, head, re.DOTALL))
    return next((_problem(*pair) for pair in found), None)


def by_suffix(suffix: str) -> str | None:
    found = ((kind, fix) for kind, fix, suffixes, _ in _FORMATS if suffix[1:] in suffixes.split())
    return next((_problem(*pair) for pair in found), None)


def _problem(kind: str, fix: str) -> str:
    return f"is {kind}, which is not read; {fix}"
