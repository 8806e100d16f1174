"""Wording shared by messages and the command line."""

import unicodedata

_LONGEST_QUOTE = 80
# Controls, invisible formatting such as changes of direction, lone surrogates and line breaks.
_ESCAPED = {"Cc", "Cf", "Cs", "Zl", "Zp"}
# Invisible too, but Persian, Hindi and Mongolian are misspelled without them.
_JOINERS = "\u200c\u200d\u180e"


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


def is_unicode(text: str) -> bool:
    """False for a lone surrogate, which is what undecodable bytes turn into."""
    try:
        text.encode()
    except UnicodeError:
        return False
    return True


def quoted(text: str) -> str:
    """`text` in quotes, cut short if it would swamp a message."""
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
