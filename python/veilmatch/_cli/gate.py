"""`veilmatch gate`: the template stays on the person's device, and a terminal checks it."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import veilmatch

from .._spec.keywords import OF_GATE, Keyword
from .._text import printable
from ..errors import Error
from .inspect import describe_spec
from .options import SAMPLE, passes, switch
from .output import NoMatch, Output, shell_path
from .parameters import AsJson, NewFolder, NewKey, OneSource, PersonId

commands = Typer(help="Doors and tills, with no biometric database.", no_args_is_help=True)

_Folder = Annotated[str, Argument(metavar="FOLDER", help="The provider's folder.")]
_Name = Annotated[str, Argument(metavar="NAME", help="The terminal's name.")]

_WARNINGS = {
    1: "under protocol 1 a device sees the score, and one that lies is let in",
    2: "under protocol 2 a terminal sees the score, and can work out a template from many",
}


@commands.command()
@passes(
    *OF_GATE,
    protocol=Keyword(int, "N", "Who sees the score: 1 the device, 2 the terminal, 3 nobody.", 3),
    key_bits=Keyword(int, "N", "Of a device's key: 3072 or 2048.", 3072),
    address=Keyword(str, "HOST:PORT", "Where devices and terminals reach it.", "127.0.0.1:7420"),
    offline_hours=Keyword(int, "N", "How long a terminal works without the provider.", 0),
)
def init(folder: NewFolder, **keywords: Any) -> None:
    """Create a provider, which certifies devices and terminals.

    Give --model, or else --dim and a bound.
    """
    with Output() as out:
        provider = veilmatch.gate.Provider.create(folder, **keywords)
        spec, protocol = provider.spec, provider.protocol
        print(f"Created {printable(folder)}: {describe_spec(spec)}, protocol {protocol}.")
        out.warn(_WARNINGS.get(protocol))


@commands.command()
@passes(listen=Keyword(str, "IP:PORT", "What to bind to.  [default: its port on 127.0.0.1]"))
def serve(folder: _Folder, listen: str | None) -> None:
    """Run the provider.

    Logs go to stderr, as JSON. SIGTERM or Ctrl-C stops it.
    """
    veilmatch.gate.Provider.open(folder).serve(listen)


@commands.command()
@passes(
    replace=switch("The new device takes the place of the old."),
    days=Keyword(float, "N", "How long the credential lasts.", 365),
)
def invite(
    folder: _Folder,
    id: PersonId,
    file: Annotated[str, Option("--out", metavar="FILE", help="Where to write the invitation.")],
    **keywords: Any,
) -> None:
    """Write a secret file with which one person can enrol once, within a week."""
    veilmatch.gate.Provider.open(folder).invite(id, file, **keywords)
    print(f"Invited {printable(id)}. Give {shell_path(file)} to nobody else.")


@commands.command()
@passes(*SAMPLE)
def enroll(
    invitation: Annotated[str, Argument(metavar="INVITATION", help="From `gate invite`.")],
    source: OneSource,
    key: NewKey,
    **keywords: Any,
) -> None:
    """On the person's device, enrol one template under a new key."""
    id = veilmatch.gate.Device.accept(invitation, source, path=key, **keywords).id
    print(f"Enrolled {printable(id)}. Keep {shell_path(key)} secret, and on this device.")


@commands.command()
@passes(
    listen=Keyword(str, "IP:PORT", "What to bind to.", "127.0.0.1:7421"),
    per_hour=Keyword(int, "N", "Matches for each terminal.  [default: 120; protocol 2: 12]"),
    prepare=Keyword(int, "N", "Circuits to keep in stock, from the provider.", 0),
)
def device(
    key: Annotated[str, Argument(metavar="KEY", help="The file that `gate enroll` wrote.")],
    **keywords: Any,
) -> None:
    """On the person's device, answer certified terminals.

    Logs go to stderr, as JSON. SIGTERM or Ctrl-C stops it.
    """
    veilmatch.gate.Device.open(key).serve(**keywords)


@commands.command()
def issue_terminal(folder: _Folder, name: _Name, key: NewKey) -> None:
    """Certify a new terminal."""
    veilmatch.gate.Provider.open(folder).issue_terminal(name, key)
    print(f"Certified {printable(name)}. Keep {shell_path(key)} secret, and on that terminal.")


@commands.command()
@passes(
    *SAMPLE,
    every=switch("Wait for all devices, and not just the first match."),
    timeout=Keyword(float, "SECONDS", "For each message.", 5),
)
def verify(
    key: Annotated[str, Argument(metavar="KEY", help="The file that `gate issue-terminal` wrote.")],
    source: OneSource,
    devices: Annotated[
        list[str], Option("--device", metavar="HOST:PORT", help="One in range; may be repeated.")
    ],
    as_json: AsJson = False,
    **keywords: Any,
) -> None:
    """On a terminal, find the device whose template matches one probe.

    Exit status: 0 a match, 1 every device answered and none matched, 2 an error.
    """
    with Output(as_json, probe=source) as out:
        terminal = veilmatch.gate.Terminal.open(key, weights=keywords.pop("weights"))
        # The devices are greeted while the model reads the sample.
        approach = terminal.approach(devices, timeout=keywords.pop("timeout"))
        if not approach.online:
            out.warn("the provider is out of reach, so recent revocations are unknown")
        found = approach.identify(source, **keywords)
        refusals = [
            type(outcome)(f"{address}: {outcome}")
            for address, outcome in zip(devices, found.outcomes, strict=True)
            if isinstance(outcome, Error)
        ]
        # With no match, a device that did not answer may have been the person's.
        failure = refusals.pop(0) if refusals and not found else None
        for refusal in refusals:
            out.warn(printable(str(refusal)))
        if failure:
            raise failure
        verdict = f"match: {printable(', '.join(found.ids))}" if found else "no match"
        out.result(
            f"{printable(source)}: {verdict}", probe=source, match=found.match, ids=found.ids
        )
    if not found:
        raise NoMatch


@commands.command()
def revoke(folder: _Folder, id: PersonId) -> None:
    """Have terminals refuse a person's device, and withdraw any invitation."""
    veilmatch.gate.Provider.open(folder).revoke(id)
    print(f"Revoked {printable(id)}.")


@commands.command()
def revoke_terminal(folder: _Folder, name: _Name) -> None:
    """Give a terminal no more passes. Devices refuse it once its last has run out."""
    veilmatch.gate.Provider.open(folder).revoke_terminal(name)
    print(f"Revoked {printable(name)}.")


@commands.command("list")
def list_people(
    folder: _Folder,
    terminals: Annotated[bool, Option("--terminals", help="Print the terminals instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the enrolled ids; with --json, also when they expire."""
    with Output(as_json) as out:
        provider = veilmatch.gate.Provider.open(folder)
        if terminals:
            for name in provider.terminals():
                out.result(name, name=name)
        else:
            for person in provider.people():
                out.result(person.id, id=person.id, expires=person.expires.isoformat())
