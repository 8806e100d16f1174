"""Arguments and options that several commands share.

Paths are taken as `str`, so that results name them exactly as they were typed.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .._common.arguments import path_name
from ..errors import UsageError

GalleryPath = Annotated[
    str, Argument(metavar="GALLERY", help="A gallery's folder, or a deployment's client.toml.")
]
GalleryFolder = Annotated[str, Argument(metavar="GALLERY", help="The embedded gallery's folder.")]
ConfigPath = Annotated[str, Argument(metavar="CONFIG", help="The party's config.toml.")]
DeploymentPath = Annotated[
    str, Argument(metavar="DEPLOYMENT", help="The public deployment.toml, from its founder.")
]
NewFolder = Annotated[str, Argument(metavar="FOLDER", help="A new or empty folder.")]
Sources = Annotated[
    list[str],
    Argument(metavar="SOURCE", help="Files or folders of embeddings, photos or recordings."),
]
Owner = Annotated[str | None, Option("--id", metavar="ID", help="The owner of every row.")]
IdFile = Annotated[
    str | None,
    Option("--ids", metavar="FILE", help="One id for each row or sample: lines, or a .npy."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
AllOrNothing = Annotated[
    bool, Option("--all-or-nothing", help="Stop at the first bad item and change nothing.")
]
OneSource = Annotated[str, Argument(metavar="SOURCE", help="One embedding, photo or recording.")]
PersonId = Annotated[str, Argument(metavar="ID", help="The person's id.")]
NewKey = Annotated[str, Option("--key", metavar="FILE", help="Where to write the new key.")]


def chosen_ids(id: str | None, id_file: str | None) -> str | Path | None:
    """`--id` and `--ids`, as the Python API takes them."""
    if id is not None and id_file is not None:
        raise UsageError("give --id or --ids, not both")
    return id if id_file is None else Path(path_name(id_file))
