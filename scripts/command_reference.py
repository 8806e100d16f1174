"""A MkDocs hook that puts every command's help in docs/reference/commands.md."""

from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from veilmatch._cli.app import app

DIRECTIVE = "<!-- the help of every command -->"


def on_page_markdown(markdown: str, **_: object) -> str:
    if DIRECTIVE not in markdown:
        return markdown
    return markdown.replace(DIRECTIVE, "\n".join(sections("veilmatch", get_command(app), None)))


def sections(name: str, command: Any, parent: Any) -> Iterator[str]:
    # A fixed width keeps the page the same in every terminal.
    settings = {**command.context_settings, "terminal_width": 100}
    context = command.context_class(command, parent, name, **settings)
    level = "###" if parent and parent.parent else "##"
    yield f"{level} {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for word, below in getattr(command, "commands", {}).items():
        yield from sections(word, below, context)
