"""`veilmatch login`: a biometric second factor with one server."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import veilmatch

from .._common.arguments import path_name
from .._spec.keywords import OF_LOGIN, Keyword
from .._text import printable
from .inspect import describe_spec
from .options import LISTEN, SAMPLE, passes, switch
from .output import NoMatch, Output, shell_path
from .parameters import AsJson, NewFolder, NewKey, OneSource, PersonId

commands = Typer(help="A biometric second factor with one server.", no_args_is_help=True)

_Folder = Annotated[str, Argument(metavar="FOLDER", help="The login server's folder.")]
_Server = Annotated[
    str, Argument(metavar="SERVER", help="The server's login.card, or its own folder.")
]
_REPLACE = switch("The new key takes the place of the old.")


@commands.command()
@passes(
    *OF_LOGIN,
    address=Keyword(str, "HOST:PORT", "Where devices reach it.  [default: 127.0.0.1:7410]"),
    listen=LISTEN,
    max_failures=Keyword(
        int, "N", "Failed or abandoned logins for each id in a window.  [default: 10]"
    ),
    failure_seconds=Keyword(int, "N", "The window's length.  [default: 86400]"),
    token_seconds=Keyword(int, "N", "How long a token lasts.  [default: 120]"),
    issuer=Keyword(str, "TEXT", "A token's iss.  [default: veilmatch]"),
    audience=Keyword(str, "TEXT", "A token's aud.  [default: veilmatch-login]"),
)
def init(folder: NewFolder, **keywords: Any) -> None:
    """Create a login server.

    Give --model, or else --dim and a bound. The metric is cosine or euclidean.
    """
    with Output() as out:
        spec = veilmatch.login.Server.create(folder, **keywords).spec
        print(f"Created {printable(folder)}: {describe_spec(spec)}.")
        print(f"Devices need {shell_path(folder, 'login.card')}.")
        print(f"Applications check tokens with {shell_path(folder, 'token.pub')}.")
        if spec.metric == "euclidean" and spec.min_norm is None:
            out.note(
                "note: with no --min-norm a probe may be of any length, so templates must be "
                "longer than 1.42 times the bound"
            )
        if keywords["listen"] is None:
            config = shell_path(folder, "config.toml")
            out.note(f"hint: it binds to loopback; to serve other machines, set listen in {config}")


@commands.command()
def serve(folder: _Folder) -> None:
    """Run a login server.

    Logs go to stderr, as JSON. SIGTERM or Ctrl-C stops it.
    """
    veilmatch.login.serve(folder)


@commands.command()
@passes(replace=_REPLACE, seconds=Keyword(int, "N", "How long the code lasts.", 86_400))
def invite(folder: _Folder, id: PersonId, **keywords: Any) -> None:
    """Print a secret code with which one person can enrol once."""
    print(veilmatch.login.Server.open(folder).invite(id, **keywords))


@commands.command()
@passes(*SAMPLE, replace=_REPLACE)
def enroll(
    server: _Server,
    id: PersonId,
    source: OneSource,
    key: NewKey,
    invitation: Annotated[
        str | None,
        Option(
            metavar="CODE",
            envvar="VEILMATCH_INVITATION",
            help="From `login invite`. The server's own folder needs none.",
        ),
    ] = None,
    **keywords: Any,
) -> None:
    """On the person's device, enrol one template under a new key."""
    reach = _reach(server)
    veilmatch.login.Key.enroll(reach, id, source, invitation=invitation, path=key, **keywords)
    print(f"Enrolled {printable(id)}. Keep {shell_path(key)} secret, and on this device.")


@commands.command()
@passes(*SAMPLE, nonce=Keyword(str, "TEXT", "The application's nonce, for the token."))
def verify(
    server: _Server,
    key: Annotated[str, Argument(metavar="KEY", help="The file that `login enroll` wrote.")],
    source: OneSource,
    as_json: AsJson = False,
    **keywords: Any,
) -> None:
    """On the person's device, log in with one probe, and print the token.

    Exit status: 0 a match, 1 no match, 2 an error.
    """
    with Output(as_json, probe=source) as out:
        own = veilmatch.login.Key.open(key)
        token = own.login(_reach(server), source, **keywords).token
        verdict = f"match: {printable(own.id)}\n{token}" if token else "no match"
        fields = {"probe": source, "id": own.id, "match": bool(token), "token": token}
        out.result(f"{printable(source)}: {verdict}", **fields)
    if not token:
        raise NoMatch


@commands.command()
def revoke(folder: _Folder, id: PersonId) -> None:
    """Erase a person's template and any invitation, as when a device is lost."""
    veilmatch.login.Server.open(folder).revoke(id)
    print(f"Revoked {printable(id)}.")


@commands.command()
def unlock(folder: _Folder, id: PersonId) -> None:
    """Forget a person's failed and abandoned logins."""
    veilmatch.login.Server.open(folder).unlock(id)
    print(f"Unlocked {printable(id)}.")


@commands.command("list")
def list_people(folder: _Folder, as_json: AsJson = False) -> None:
    """Print the enrolled ids; with --json, also their failures."""
    with Output(as_json) as out:
        for person in veilmatch.login.Server.open(folder).people():
            out.result(person.id, **asdict(person) | {"enrolled": person.enrolled.isoformat()})


def _reach(path: str) -> "veilmatch.login.Server | veilmatch.login.Remote":
    embedded = Path(path_name(path)).is_dir()
    return veilmatch.login.Server.open(path) if embedded else veilmatch.login.Remote(path)
