"""`veilmatch client`: credentials, which each server's operator registers and revokes."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

import veilmatch

from .._text import printable, quoted
from .output import Output, shell_path
from .parameters import AsJson, ConfigPath, DeploymentPath, NewFolder
from .party import show_fingerprint

_Name = Annotated[str, Argument(metavar="NAME", help="What this server calls the client.")]


def init(folder: NewFolder, deployment: DeploymentPath) -> None:
    """Make a client's secret client.toml and public client.crt."""
    fingerprint = veilmatch.admin.client_init(folder, deployment)
    print(f"Created {shell_path(folder, 'client.toml')}; keep it secret.")
    print(f"Send {shell_path(folder, 'client.crt')} to both servers' operators, who each run:")
    print("  veilmatch client add CONFIG client.crt NAME --role query")
    show_fingerprint(fingerprint)


def add(
    config: ConfigPath,
    certificate: Annotated[str, Argument(metavar="CERTIFICATE", help="The client's client.crt.")],
    name: _Name,
    roles: Annotated[
        list[str],
        Option("--role", metavar="ROLE", help="query, verify, enrol, import or admin; repeatable."),
    ],
    budget: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Searches and verifications in each window, together.  [default: the config's "
            "budget, or 1,000 searches and 100,000 verifications; for an admin 100,000 in all]",
        ),
    ] = None,
    reveal: Annotated[
        list[str] | None,
        Option(metavar="ANSWER", help="ids, any, count or best; repeatable.  [default: all]"),
    ] = None,
) -> None:
    """Register a client with one server, which may be running."""
    veilmatch.admin.client_add(
        config, certificate, name, roles, budget=budget, reveal=reveal or None
    )
    print(f"Registered {quoted(name)} with this server; the other must register it too.")


def revoke(config: ConfigPath, name: _Name) -> None:
    """Make one server refuse a client from now on."""
    veilmatch.admin.client_revoke(config, name)
    print(f"Revoked {quoted(name)} on this server.")


def list_clients(config: ConfigPath, as_json: AsJson = False) -> None:
    """Print one server's clients, one a line."""
    with Output(as_json) as out:
        for client in veilmatch.admin.client_list(config):
            out.result(_describe(client), **asdict(client))


def _describe(client: "veilmatch.admin.Credential") -> str:
    standing = "revoked" if client.revoked else ", ".join(client.roles)
    if "query" in client.roles and not client.revoked:
        standing += f"; may ask for {', '.join(client.reveals)}"
    budget = "the server's default" if client.budget is None else f"{client.budget:,}"
    usage = f"used {client.used:,} of {budget}; {client.verified:,} of those to verify"
    return f"{printable(client.name)}: {standing}; {usage}; certificate {client.fingerprint}"
