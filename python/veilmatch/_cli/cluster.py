"""The command that starts Ray on one of a party's machines."""

from typing import Annotated

from typer import Argument, Option, Typer

from .._cluster import node

commands = Typer(help="Run the Ray cluster of one party.", no_args_is_help=True)


@commands.command()
def start(
    ip: Annotated[str, Option(metavar="ADDRESS", help="This machine's private IP address.")],
    join: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The head to join.  [default: be the head]")
    ] = None,
    workers: Annotated[
        int | None,
        Option(min=0, metavar="N", help="Workers to run here.  [default: 1, and 0 on the head]"),
    ] = None,
    ray_options: Annotated[
        list[str] | None,
        Argument(metavar="[-- RAY_OPTIONS]", help="For `ray start`, such as --port or --block."),
    ] = None,
) -> None:
    """Start Ray here, with its usage reports and its look-ups of cloud metadata off.

    The head listens on port 6379. Every node needs the same RAY_AUTH_TOKEN, and the party needs
    RAY_AUTH_MODE=token too. `ray stop` ends the node.
    """
    node.start(ip, join, int(join is not None) if workers is None else workers, ray_options or [])
