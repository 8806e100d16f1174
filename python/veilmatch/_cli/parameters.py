"""Arguments and options that several commands share.

Paths are taken as `str`, so that results name them exactly as they were typed.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .._arguments import path_name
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
IdColumn = Annotated[
    str | None,
    Option("--id-column", metavar="NAME", help="The column, field or array of the ids, or none."),
]
Weights = Annotated[
    str | None, Option("--weights", metavar="PATH", help="The model's weights: a file or folder.")
]
LargestFace = Annotated[
    bool, Option("--largest-face", help="Take the largest of several faces in a photo.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
AllOrNothing = Annotated[
    bool, Option("--all-or-nothing", help="Stop at the first bad item and change nothing.")
]
SecretBound = Annotated[bool, Option("--secret-bound", help="Tell the bound to the dealer alone.")]

MinSimilarity = Annotated[
    float | None,
    Option(
        metavar="S",
        help="For cosine and inner-product: match at or above S. A cosine distance is 1 - S.",
    ),
]
MaxDistance = Annotated[
    float | None, Option(metavar="D", help="For the distances: match at or below D.")
]
VerifyMinSimilarity = Annotated[
    float | None, Option(metavar="S", help="For verifications, if they are to be looser.")
]
VerifyMaxDistance = Annotated[float | None, Option(metavar="D", help="The same for the distances.")]
MinNorm = Annotated[
    float | None, Option(metavar="N", help="For a distance: no template or probe is shorter.")
]
MaxNorm = Annotated[
    float | None, Option(metavar="N", help="No template or probe is longer; may halve storage.")
]
Covariance = Annotated[
    str | None, Option(metavar="FILE", help="For mahalanobis: the covariance, as .npy.")
]
InverseCovariance = Annotated[
    str | None, Option(metavar="FILE", help="For mahalanobis: its inverse instead.")
]
MinOverlap = Annotated[
    int | None,
    Option(metavar="BITS", help="For masked-hamming: fewest bits in common.  [default: dim / 4]"),
]
MaxShift = Annotated[
    int | None,
    Option(metavar="COLUMNS", help="For masked-hamming: shifts each way.  [default: 15]"),
]
GallerySize = Annotated[
    int | None, Option(metavar="N", help="How many templates the bound was chosen for.")
]


def chosen_ids(id: str | None, id_file: str | None) -> str | Path | None:
    """`--id` and `--ids`, as the Python API takes them."""
    if id is not None and id_file is not None:
        raise UsageError("give --id or --ids, not both")
    return id if id_file is None else Path(path_name(id_file))
