"""The `veilmatch` command.

The modules of this package import numpy, rich and the compiled core only inside a command, so that
`--help` is quick and a broken installation still ends with the status of an error.
"""

import io
import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from .._text import quoted
from .output import NoMatch

_DONE, _NO_MATCH, _FAILED = 0, 1, 2


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Ids must come out as they went in, whatever the locale.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = _run()
        print(end="", flush=True)
    except BaseException as error:  # A panic in the core is not an `Exception`.
        _report_crash(error)
        status = _FAILED
    if status == _FAILED:
        _settle_streams()
    sys.exit(status)


def _run() -> int:
    from .app import app

    try:
        app(prog_name="veilmatch")
    except NoMatch:
        return _NO_MATCH
    except SystemExit as exit:
        # Typer also exits with 1, as for a closed pipe, and that must not read as "no match".
        if exit.code is None:
            return _DONE
        return exit.code if isinstance(exit.code, int) and exit.code != _NO_MATCH else _FAILED
    return _DONE


def _report_crash(error: BaseException) -> None:
    with suppress(OSError):
        if isinstance(error, MemoryError):
            print("error: out of memory", file=sys.stderr)
        elif not isinstance(error, OSError):
            traceback.print_exception(error)
            print("error: this is a bug in Veilmatch; please report it", file=sys.stderr)
        elif not isinstance(error, BrokenPipeError):
            name = f": {quoted(str(error.filename))}" if error.filename else ""
            print(f"error: {error.strerror or error}{name}", file=sys.stderr)


def _settle_streams() -> None:
    """Drops output that cannot be written, or Python would fail on it at exit with status 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
