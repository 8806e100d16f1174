"""Wording shared by messages and the command line."""

import os
import re
import unicodedata

_LONGEST_QUOTE = 80
# Controls, invisible formatting such as changes of direction, lone surrogates and line breaks.
_ESCAPED = {"Cc", "Cf", "Cs", "Zl", "Zp"}
# Invisible too, but Persian, Hindi and Mongolian are misspelled without them.
_JOINERS = "\u200c\u200d\u180e"
# No name of a file is longer.
_LONGEST_NAME = 256
_NUMBER = r"[-+]?[\d.]++(?:e[-+]?\d+)?"
_DATA = re.compile(
    rf"\s*(?:data:[\w.+/;=-]*,|(?:array|tensor)?[\[({{]*\s*(?:{_NUMBER}[,;\s]+){{3,}}+{_NUMBER})",
    re.I,
)


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in _ESCAPED and char not in _JOINERS
        else char
        for char in text
    )


def composed(text: str) -> str:
    """As NFC. macOS spells the accents of file names apart from their letters; keyboards do not."""
    return unicodedata.normalize("NFC", text)


def is_unicode(text: str) -> bool:
    """False for a lone surrogate, which is what undecodable bytes turn into."""
    try:
        text.encode()
    except UnicodeError:
        return False
    return True


def holds_data(text: str) -> bool:
    """Whether it is a sample or a vector itself, where a name or a path was expected."""
    if len(text) <= _LONGEST_NAME:
        data = _DATA.match(text)
        # A date and a time are numbers too, but make an ordinary name.
        return bool(
            data
            and ("data:" in data[0].lower() or data[0].count(".") > 2)
            and not os.path.lexists(text)
        )
    # A long path is one whose folders, but for the last few, exist.
    folder = text[: text.find("/", len(text) - _LONGEST_NAME - 1) + 1]
    return not os.path.isdir(folder)  # noqa: PTH112


def redacted(text: str) -> str:
    """`text`, unless no message may repeat it."""
    if not holds_data(text):
        return text
    kind = "a data URL" if text.lstrip()[:5].lower() == "data:" else "a text"
    return f"<{kind} of {len(text):,} characters>"


def quoted(text: str) -> str:
    """`text` in quotes, cut short if it would swamp a message."""
    if holds_data(text):
        return redacted(text)
    shown = text[:_LONGEST_QUOTE]
    quote = repr(shown) if shown.isprintable() else f"'{printable(shown)}'"
    return quote if shown == text else f"{quote}..."


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,024 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def byte_size(count: float) -> str:
    """Such as "512 B" or "1.5 MB"."""
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:.0f} B"
