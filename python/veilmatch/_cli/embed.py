"""The commands that run a model without a gallery."""

from typing import Annotated

from typer import Argument, Option

import veilmatch

from .._arguments import path_name
from .._text import counted, printable
from .output import Output, shell_path
from .parameters import AsJson, IdColumn, IdFile, LargestFace, Owner, Sources, Weights, chosen_ids

_READS = {"image": "images", "audio": "recordings", None: "its embeddings"}


def models(as_json: AsJson = False) -> None:
    """List the models that a gallery can be made for."""
    from .._models.catalogue import MODELS

    line = "{:<16}{:>9}  {:<16}{:<7}{}".format
    with Output(as_json) as out:
        if not as_json:
            print(line("model", "dimension", "metric", "bound", "takes"))
        for model in MODELS.values():
            bound = "none" if model.bound is None else f"{model.bound:g}"
            out.result(
                line(model.name, model.dim, model.metric, bound, _READS[model.medium]),
                model=model.name,
                dim=model.dim,
                metric=model.metric,
                bound=model.bound,
                medium=model.medium,
            )
        if not as_json:
            out.note("hint: --model also takes your own .onnx file, or one from fit-eigenfaces")


def embed(
    sources: Sources,
    path: Annotated[str, Option("--out", metavar="FILE", help="A new .npz, .csv or .jsonl.")],
    model: Annotated[
        str | None, Option(metavar="NAME", help="The model, for photos and recordings.")
    ] = None,
    id: Owner = None,
    id_file: IdFile = None,
    id_column: IdColumn = None,
    probes: Annotated[
        bool, Option("--probes", help="One template a sample, even if enrolling takes more.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE if it exists.")] = False,
    weights: Weights = None,
    largest_face: LargestFace = False,
    as_json: AsJson = False,
) -> None:
    """Write embeddings to a file, for reuse.

    Ids are found as for enroll. The file holds templates in the clear: guard it as the photos.
    """
    from .._export import check_destination

    with Output(as_json) as out:
        check_destination(path_name(path), overwrite)
        found = veilmatch.embed(
            sources,
            model=model,
            ids=chosen_ids(id, id_file),
            id_column=id_column,
            probes=probes,
            weights=weights,
            largest_face=largest_face,
            on_error=out.error,
            progress=True,
        )
        refused = out.errors
        found.save(path, overwrite=overwrite)
        summary = f"Wrote {counted(len(found), 'template')} to {printable(path)}"
        if refused:
            summary += f"; refused {counted(refused, 'item')}"
        out.result(f"{summary}.", written=len(found), refused=refused, model=found.model)
        if len(found) > len(set(found.places)) and not probes:
            out.note(
                "hint: a sample has several templates to enrol; to search, embed with --probes"
            )


def fit_eigenfaces(
    sources: Annotated[list[str], Argument(metavar="PHOTOS", help="Files or folders of faces.")],
    path: Annotated[str, Option("--out", metavar="FILE", help="A new .eigenfaces file.")],
    components: Annotated[int, Option(metavar="N", help="The dimension of a template.")] = 40,
) -> None:
    """Compute an eigenfaces model from photos."""
    with Output() as out:
        veilmatch.fit_eigenfaces(sources, path, components=components, on_error=out.error)
        refused = f"; refused {counted(out.errors, 'item')}" if out.errors else ""
        print(f"Wrote {counted(components, 'eigenface')} to {printable(path)}{refused}.")
        out.note(f"hint: use it with --model {shell_path(path)}")
