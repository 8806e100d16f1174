"""A contract for import-linter. Its own miss a cycle that passes a package's `__init__`."""

from graphlib import CycleError, TopologicalSorter

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class NoCycles(Contract):
    def check(self, graph: ImportGraph, verbose: bool, **_: object) -> ContractCheck:
        # The root only loads the public names, on first use.
        modules = graph.modules - {"veilmatch"}
        imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check: ContractCheck) -> None:
        output.print_error(" is imported by ".join(check.metadata["cycle"]))
