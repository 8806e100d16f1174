"""How commands speak: results on stdout, as text or JSON, and everything else on stderr."""

import json
import re
import shlex
import sys
from pathlib import PurePath
from typing import Any, Self

from .._spec.keywords import KEYWORDS
from .._text import counted, printable, redacted
from ..errors import DuplicateIdError, Error, LimitError, SpecError, TemplateError, UsageError
from .options import flag_name

# Those that are no plain English, and only where they are not within a path or a quoted id.
_WORDS = ["dim", "covariance", "secret_bound", "key_bits", *(it for it in KEYWORDS if "_" in it)]
_SPEC_KEYWORD = re.compile(rf"(?<!\S)({'|'.join(_WORDS)})(?=[\s,;:]|$)")
_SWITCH = re.compile(r"\b(append|replace|skip_existing|unique|overwrite)=True\b")


class NoMatch(Exception):
    """Ends `verify` with exit status 1, which nothing else may cause."""


class Output:
    """Surrounds a command that has results or notes. It exits with 2 after any error."""

    def __init__(self, as_json: bool = False, **subject: str) -> None:
        """`subject` is added to the JSON object of an error that ends the command."""
        self._as_json = as_json
        self._subject = subject
        self.errors = 0

    def result(self, text: str, **fields: Any) -> None:
        print(json.dumps(fields) if self._as_json else text)

    def flush(self) -> None:
        print(end="", flush=True)

    def note(self, text: str) -> None:
        # Where both streams go to one place, they must stay in order.
        self.flush()
        print(text, file=sys.stderr)

    def warn(self, text: str | None) -> None:
        if text:
            self.note(f"warning: {text}")

    def error(self, error: Error, **fields: str) -> None:
        self.errors += 1
        message = _in_flags(error)
        if self._as_json:
            if error.item is not None:
                fields |= {"item": error.item} | ({} if error.id is None else {"id": error.id})
            fields = {name: redacted(value) for name, value in fields.items()}
            print(json.dumps({**fields, "error": {"code": error.code, "message": message}}))
        self.note(f"error: {printable(message)}")

    def refused(self, noun: str = "item") -> str:
        """The end of a summary."""
        return f"; refused {counted(self.errors, noun)}" if self.errors else ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, raised: BaseException | None, _trace: object) -> None:
        if isinstance(raised, Error):
            self.error(raised, **self._subject)
        if isinstance(raised, Error | KeyboardInterrupt):
            for note in getattr(raised, "__notes__", ()):
                self.note(f"note: {note}")
        if raised is not None and not isinstance(raised, Error):
            return
        if self.errors:
            sys.exit(2)


def shell_path(*parts: str) -> str:
    """A path for a command that the user may paste."""
    return printable(shlex.quote(str(PurePath(*parts))))


def _in_flags(error: Error) -> str:
    """The error's message, with Python's keywords spelled as the flags that the user typed."""
    if isinstance(error, SpecError | LimitError | TemplateError):
        return _SPEC_KEYWORD.sub(lambda keyword: flag_name(keyword[1]), str(error))
    if isinstance(error, DuplicateIdError | UsageError):
        return _SWITCH.sub(lambda keyword: flag_name(keyword[1]), str(error))
    return str(error)
