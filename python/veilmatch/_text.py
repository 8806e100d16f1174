"""Wording shared by messages and the command line."""

_LONGEST_QUOTE = 80


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a file name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def is_unicode(text: str) -> bool:
    """False for a lone surrogate, which is what undecodable bytes turn into."""
    try:
        text.encode()
    except UnicodeError:
        return False
    return True


def quoted(text: str) -> str:
    """`text` in quotes, cut short if it would swamp a message."""
    return repr(text) if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]!r}..."


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,024 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def byte_size(count: float) -> str:
    """Such as "512 B" or "1.5 MB"."""
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:.0f} B"
