"""The commands that deploy a gallery, run a party, back it up and move its store."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import veilmatch

from .._common.progress import progress_bar
from .._spec.keywords import Keyword
from .._text import printable
from .options import passes, switch
from .output import Output, shell_path
from .parameters import ConfigPath, GalleryFolder

_Out = Annotated[str, Argument(metavar="OUT", help="A new or empty folder.")]


@passes(
    "secret_bound",
    server_a=Keyword(str, "HOST:PORT", "Server A.  [default: 127.0.0.1:7401]"),
    server_b=Keyword(str, "HOST:PORT", "Server B.  [default: 127.0.0.1:7402]"),
    dealer=Keyword(str, "HOST:PORT", "The dealer.  [default: 127.0.0.1:7403]"),
)
def deploy(path: GalleryFolder, folder: _Out, **keywords: Any) -> None:
    """Copy an embedded gallery into a deployment, for a trial.

    This machine sees every party's secrets. For production, see `veilmatch party`.
    """
    with Output() as out:
        with progress_bar("Deploying", None):
            veilmatch.deploy(path, folder, **keywords)
        print(f"Deployed {printable(path)} to {printable(folder)}. Start each party:")
        for party in ("dealer", "server-b", "server-a"):
            if Path(folder, party).is_dir():
                print(f"  veilmatch serve {shell_path(folder, party, 'config.toml')} &")
        print("Then give client.toml wherever a command takes a gallery:")
        print(f"  veilmatch info {shell_path(folder, 'client.toml')}")
        out.note(
            f"warning: {printable(path)} still holds both shares; "
            "delete it once the deployment works"
        )


def serve(config: ConfigPath) -> None:
    """Run one party of a deployment.

    Logs go to stderr, as JSON. SIGTERM or Ctrl-C stops it once the running requests are done.
    """
    veilmatch.serve(config)


def backup(config: ConfigPath, folder: _Out) -> None:
    """Copy one party's folder, even while it runs.

    The copy holds the party's secrets. Never keep two parties' backups in one place.
    """
    with progress_bar("Backing up", None):
        version = veilmatch.admin.backup(config, folder)
    print(f"Backed up {_contents(version)} to {printable(folder)}.")


def restore(
    config: ConfigPath,
    folder: Annotated[str, Argument(metavar="BACKUP", help="A backup of the same party.")],
) -> None:
    """Put a backup's data in place of a stopped party's.

    Credentials, revocations and budgets stay as they are.
    """
    with Output() as out:
        with progress_bar("Restoring", None):
            version = veilmatch.admin.restore(config, folder)
        print(f"Restored {_contents(version)} from {printable(folder)}.")
        if version is not None:
            out.note(f"hint: the other server must be at version {version} too")


@passes(keep_database=switch("Use what the database holds, and erase the folder's store."))
def move(
    config: ConfigPath,
    to: Annotated[
        str,
        Option(metavar="STORE", help="postgresql: the config's database. sqlite: the folder."),
    ],
    keep_database: bool,
) -> None:
    """Move a stopped server from one store to the other.

    The old store is deleted once the new has been verified. If this is cut short, run it again.
    """
    with Output() as out:
        with progress_bar("Moving", None):
            version = veilmatch.admin.move(config, to, keep_database=keep_database)
        place = "its folder" if to == "sqlite" else "PostgreSQL"
        print(f"The server has {_contents(version)} in {place}.")
        if to == "sqlite":
            out.note(f"hint: take the database keys out of {printable(config)} before serving")


def _contents(version: int | None) -> str:
    return "the dealer" if version is None else f"version {version} of the gallery"
