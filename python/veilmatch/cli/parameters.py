"""Arguments and options that several commands share.

Paths are taken as `str`, so that results name them exactly as they were typed.
"""

from typing import Annotated

from typer import Argument, Option

GalleryPath = Annotated[str, Argument(metavar="GALLERY", help="The gallery's folder.")]
Sources = Annotated[
    list[str], Argument(metavar="SOURCE", help="Files (.npy, .npz) or folders of embeddings.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
AllOrNothing = Annotated[
    bool, Option("--all-or-nothing", help="Stop at the first bad item and change nothing.")
]
