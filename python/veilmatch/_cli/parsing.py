"""What every command's parser does beyond typer's."""

from collections import Counter
from typing import Any

from typer import BadParameter, Typer
from typer.core import TyperCommand, TyperGroup

from .._text import holds_data, redacted
from ..errors import Error
from .output import Output


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer would take the last of `--model a --model b`, and drop the first unsaid."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                problem = f"it is given {count} times; give it once"
                raise BadParameter(problem, ctx, param_hint=repr(option.opts[0]))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Reports the error that ends a command with no `Output` of its own."""
        try:
            return super().invoke(ctx)
        except Error:
            with Output():
                raise


class Root(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[__name__] = list(filter(holds_data, args))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Typer's errors quote the word that they refuse, which may be a photo or a vector."""
        data = ctx.meta[__name__]
        try:
            return super().invoke(ctx)
        except Exception as error:
            if data and hasattr(error, "format_message"):
                problem = f"{redacted(data[0])} has no place here; save it to a file, and name that"
                raise BadParameter(problem) from None
            raise


def configure_commands(app: Typer) -> None:
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        if group.typer_instance:
            configure_commands(group.typer_instance)
