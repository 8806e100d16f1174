"""The public interface, as one line for each thing that a program may rely on.

.venv/bin/python tests/support/interface.py    # adds what is new to frozen/interface.txt
"""

import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

import typer

from veilmatch._cli.app import app

KEPT = Path(__file__).parents[1] / "frozen" / "interface.txt"
MODULES = [
    "veilmatch",
    "veilmatch.admin",
    "veilmatch.gate",
    "veilmatch.iris",
    "veilmatch.login",
    "veilmatch.mpc",
    "veilmatch.mpc.matching",
    "veilmatch.reference",
]
PROTOCOLS = {"__bool__", "__contains__", "__enter__", "__iter__", "__len__"}
OPERATORS = {f"__{side}{name}__" for side in ("", "r") for name in ("add", "sub", "mul", "matmul")}


def current():
    modules = map(import_module, MODULES)
    things = ((f"{it.__name__}.{name}", getattr(it, name)) for it in modules for name in it.__all__)
    lines = [line for name, thing in things for line in describe(name, thing)]
    return lines + list(commands("veilmatch", typer.main.get_command(app)))


def describe(name, thing):
    if inspect.isclass(thing):
        yield from members(name, thing)
    elif inspect.isroutine(thing):
        yield name + signature(thing)
    elif not inspect.ismodule(thing):
        yield f"{name} = {thing!r}"


def members(name, kind):
    if issubclass(kind, Exception):
        bases = [base.__name__ for base in kind.__mro__[1:-3]]
        yield from [f"{name}.code = {kind.code!r}", *(f"{name} is a {base}" for base in bases)]
        if not bases:
            yield from (f"{name}.{key}" for key in kind.__annotations__ if key != "code")
        return
    # Results, and classes that wrap a part of the core, are not for users to construct.
    given = inspect.signature(kind).parameters.values()
    is_result = dataclasses.is_dataclass(kind) and "Eigenfaces" not in name
    if not is_result and not any("_core" in str(each.annotation) for each in given):
        yield name + signature(kind)
    own = {key for base in kind.__mro__ if "veilmatch" in base.__module__ for key in vars(base)}
    for key in sorted(own | set(getattr(kind, "__dataclass_fields__", ()))):
        member = getattr(kind, key, None)
        if key in PROTOCOLS | OPERATORS | {"__neg__"}:
            yield f"{name}.{key}"
        elif not key.startswith("_"):
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            yield f"{name}.{key}{signature(member) if is_method else ''}"


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [it.replace(annotation=it.empty) for it in parameters if it.name != "self"]
    return str(inspect.Signature(bare))


def commands(name, command):
    arguments = [it for it in command.params if it.param_type_name == "argument"]
    options = [it for it in command.params if it not in arguments]
    required = ["WORDS" if it.nargs < 0 else "WORD" for it in arguments if it.required]
    yield " ".join(["$", name, *required, *(it.opts[0] for it in options if it.required)])
    for argument in arguments[len(required) :]:
        yield f"$ {name} [{'WORDS' if argument.nargs < 0 else 'WORD'}]"
    for option in options:
        for flag in option.opts + option.secondary_opts:
            yield f"$ {name} [{flag}{'' if option.is_flag else ' VALUE'}]"
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", below)


if __name__ == "__main__":
    kept = KEPT.read_text().splitlines() if KEPT.exists() else []
    KEPT.write_text("".join(f"{line}\n" for line in sorted({*kept, *current()})))
