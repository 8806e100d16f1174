"""A program written for any release works with this one."""

import inspect
import pkgutil

import pytest

import veilmatch
from support import interface


def still_takes(old, new):
    """Whether each call that the `old` parameters took means the same to the `new`."""
    old, new = (inspect.signature(eval(f"lambda {it[1:-1]}: 0")).parameters for it in (old, new))
    by_place = [
        [name for name, it in each.items() if it.kind < it.KEYWORD_ONLY] for each in (old, new)
    ]
    return (
        by_place[1][: len(by_place[0])] == by_place[0]
        and all(
            name in new and it.default in (it.empty, new[name].default) for name, it in old.items()
        )
        and all(name in old or it.default is not it.empty for name, it in new.items())
    )


def call(line):
    name, bracket, rest = line.partition("(")
    return name, bracket + rest


def test_every_released_name_argument_and_flag_is_kept():
    now = dict(map(call, interface.current()))
    broken = [
        line
        for line in interface.KEPT.read_text().splitlines()
        for name, old in [call(line)]
        if name not in now or (old != now[name] and not still_takes(old, now[name]))
    ]
    assert broken == []


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("(a, b=1, d=0, *, c=2, e=3)", True),
        ("(a=0, b=1, c=2)", True),
        ("(a, *, b=1, c=2)", False),
        ("(a, b=1, *, c=3)", False),
        ("(a, b=1)", False),
        ("(a, b, *, c=2)", False),
        ("(a, b=1, *, c=2, d)", False),
        ("(x, b=1, *, c=2)", False),
    ],
)
def test_which_changes_of_arguments_break_a_call(new, kept):
    assert still_takes("(a, b=1, *, c=2)", new) == kept


def test_no_module_is_public_by_accident():
    names = [module.name for module in pkgutil.walk_packages(veilmatch.__path__, "veilmatch.")]
    public = {name for name in names if "._" not in name}
    # Its classes are all in `veilmatch` itself.
    assert public - set(interface.MODULES) == {"veilmatch.errors"}
