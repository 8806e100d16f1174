"""Within a crate, sibling modules can be read in order: none uses one that uses it."""

import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

import pytest

from support import ROOT


def paths(tree):
    """`a::{b, c::d}` as the paths that it names."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        names = ",".join(group[1] + name.strip() for name in group[2].split(",") if name.strip())
        tree = tree[: group.start()] + names + tree[group.end() :]
    return [tuple(path.split(" as ")[0].strip().split("::")) for path in tree.split(",")]


def sources(folder):
    """Each module's code, without comments and tests."""
    modules = {}
    for file in folder.rglob("*.rs"):
        parts = file.relative_to(folder).with_suffix("").parts
        code = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod ")[0])
        modules[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = code
    return modules


def imports(code):
    return [path for tree in re.findall(r"\buse ([^;<]+);", code) for path in paths(tree)]


def cycle(modules):
    def home(module, path):
        """The module that defines what `path` names, through any re-exports."""
        for at, name in enumerate(path):
            if name in ("crate", "super", "self") or (*module, name) in modules:
                steps = {"crate": (), "super": module[:-1], "self": module}
                module = steps.get(name, (*module, name))
            elif at == 0:
                return None
            else:
                again = [other for other in imports(modules[module]) if other[-1] == name]
                return home(module, again[0]) if again else module
        return module

    graph = defaultdict(set)
    for module, code in modules.items():
        inline = (path.split("::") for path in re.findall(r"\b(?:crate|super)(?:::\w+)+", code))
        for other in filter(None, (home(module, path) for path in [*imports(code), *inline])):
            for depth in range(1, min(len(module), len(other)) + 1):
                if module[:depth] != other[:depth]:
                    graph["::".join(module[:depth])].add("::".join(other[:depth]))
                    break
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]


@pytest.mark.parametrize("crate", sorted(path.name for path in (ROOT / "crates").iterdir()))
def test_no_modules_of_a_crate_use_each_other(crate):
    found = cycle(sources(ROOT / "crates" / crate / "src"))
    assert found is None


def test_a_cycle_is_seen_through_a_re_export():
    modules = {(): "pub use b::{Y, Z};", ("a",): "use crate::Z;", ("b",): "", ("b", "c"): ""}
    assert cycle(modules) is None
    assert set(cycle(modules | {("b", "c"): "fn f() { crate::a::g() }"})) == {"a", "b"}
