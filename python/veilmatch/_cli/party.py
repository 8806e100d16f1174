"""`veilmatch party`: a deployment whose operators exchange only public files."""

from pathlib import PurePath
from typing import Annotated, Any

from typer import Argument, Option

import veilmatch

from .._spec.keywords import KEYWORDS
from .._text import printable
from .inspect import describe_spec, note_hints
from .options import LISTEN, passes
from .output import Output, shell_path
from .parameters import ConfigPath, DeploymentPath, NewFolder


@passes(listen=LISTEN)
def init(
    folder: NewFolder,
    role: Annotated[str, Option("--role", metavar="ROLE", help="server-a, server-b or dealer.")],
    address: Annotated[str, Option(metavar="HOST:PORT", help="Where others reach this party.")],
    listen: str | None,
) -> None:
    """Make a party's keys, config and public card."""
    with Output() as out:
        veilmatch.admin.party_init(folder, role, address, listen=listen)
        config = shell_path(folder, "config.toml")
        print(f"Created {role} in {printable(folder)}.")
        if role == "dealer":
            print("Once you have both servers' cards:")
            print(f"  veilmatch party found {config} server-a.card server-b.card --dim ...")
        else:
            card = shell_path(folder, f"{role}.card")
            print(f"Send {card} to the dealer, who answers with deployment.toml. Then:")
            print(f"  veilmatch party join {config} deployment.toml")
            print("With no dealer, one server founds the gallery instead, from the other's card:")
            print(f"  veilmatch party found {config} OTHER.card --no-dealer --dim ...")
        if listen is None:
            out.note(f"hint: it binds to loopback; to serve other machines, set listen in {config}")


@passes(*KEYWORDS, "secret_bound")
def found(
    config: ConfigPath,
    cards: Annotated[list[str], Argument(metavar="CARD", help="The other parties' .card files.")],
    secret_bound: bool,
    **keywords: Any,
) -> None:
    """As the dealer, or with --no-dealer as a server, found an empty gallery."""
    with Output() as out:
        from .._spec.advice import unmeasured_note

        spec = veilmatch.Spec(**keywords)
        fingerprint = veilmatch.admin.party_found(config, cards, spec, secret_bound=secret_bound)
        public = shell_path(str(PurePath(config).with_name("deployment.toml")))
        print(f"Founded a gallery: {describe_spec(spec)}.")
        others = "both servers" if spec.dealer else "the other server"
        print(f"Send {public} to {others} and to every client.")
        show_fingerprint(fingerprint)
        out.warn(unmeasured_note(spec))
        note_hints(out, spec)


def join(config: ConfigPath, deployment: DeploymentPath) -> None:
    """As a server, join the gallery that another party founded."""
    fingerprint = veilmatch.admin.party_join(config, deployment)
    print("Joined. Start the server:")
    print(f"  veilmatch serve {shell_path(config)}")
    show_fingerprint(fingerprint)


def rekey(config: ConfigPath) -> None:
    """Replace a stopped party's keys and card."""
    fingerprint = veilmatch.admin.party_rekey(config)
    print("Send the new card to the other parties, the clients and the devices. Each runs:")
    print("  veilmatch party trust FILE CARD")
    show_fingerprint(fingerprint)


def trust(
    file: Annotated[str, Argument(metavar="FILE", help="A deployment.toml or a client.toml.")],
    card: Annotated[str, Argument(metavar="CARD", help="The party's new card.")],
) -> None:
    """Accept a party's new card in place of its old one."""
    fingerprint = veilmatch.admin.trust(file, card)
    print(f"Updated {printable(file)}. Restart whatever has it open.")
    show_fingerprint(fingerprint)


def show_fingerprint(fingerprint: str) -> None:
    print("Check by another channel that every operator sees this fingerprint:")
    print(f"  {fingerprint}")
