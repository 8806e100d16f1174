"""`veilmatch audit`: a party's audit log, for people or for programs."""

import re
import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated

from typer import Argument, Option

import veilmatch

from .._text import counted, printable, quoted
from ..errors import UsageError
from .output import Output
from .parameters import AsJson

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def audit(
    config: Annotated[
        str,
        Argument(
            metavar="CONFIG",
            help="A party's config.toml, or the folder of a login server or a gate's provider.",
        ),
    ],
    id: Annotated[
        str | None, Option("--id", metavar="ID", help="Only this id's entries, even if removed.")
    ] = None,
    since: Annotated[
        str | None,
        Option(metavar="TIME", help="Such as 2030-01-31, 2030-01-31T09:00Z, 12h or 7d."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print what clients and the operator have asked of one party.

    The log holds keyed hashes in place of ids. Times are local, unless they give a zone.
    """
    with Output(as_json) as out:
        start = None if since is None else _seconds(since)
        for entry in veilmatch.admin.audit(config, id=id, since=start):
            out.result(_describe(entry, id), **asdict(entry))


def _seconds(text: str) -> float:
    """A date, a date and time, an age, or seconds since 1970."""
    if age := re.fullmatch(r"([0-9]{1,9})([smhd])", text):
        return time.time() - int(age[1]) * _SECONDS[age[2]]
    # Eight digits are a date.
    if re.fullmatch(r"0|[0-9]{9,12}(\.[0-9]+)?", text):
        return float(text)
    try:
        return datetime.fromisoformat(text).timestamp()
    except (OverflowError, ValueError):
        forms = "a date such as 2030-01-31, a time such as 2030-01-31T09:00Z, or an age such as 7d"
        raise UsageError(f"--since takes {forms}, not {quoted(text)}") from None


def _describe(entry: "veilmatch.admin.AuditEntry", id: str | None) -> str:
    when = datetime.fromtimestamp(entry.time, UTC).astimezone().isoformat(timespec="seconds")
    hashes = set(entry.id_hashes)
    if id is not None:
        whom = f"id {quoted(id)}"
    elif len(hashes) > 1:
        whom = counted(len(hashes), "id")
    else:
        whom = "".join(f"id hash {each}" for each in hashes)
    count = None if entry.count in (None, len(hashes)) else f"count {entry.count:,}"
    by = entry.client and f"by {quoted(entry.client)}"
    parts = [when, f"{entry.operation}: {entry.outcome}", by, whom, count, entry.detail]
    return printable("  ".join(filter(None, parts)))
