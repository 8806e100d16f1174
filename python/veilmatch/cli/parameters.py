"""Arguments and options that several commands share.

Paths are taken as `str`, so that results name them exactly as they were typed.
"""

from typing import Annotated

from typer import Argument, Option

GalleryPath = Annotated[
    str, Argument(metavar="GALLERY", help="A gallery's folder, or a deployment's client.toml.")
]
GalleryFolder = Annotated[str, Argument(metavar="GALLERY", help="The embedded gallery's folder.")]
ConfigPath = Annotated[str, Argument(metavar="CONFIG", help="The party's config.toml.")]
DeploymentPath = Annotated[
    str, Argument(metavar="DEPLOYMENT", help="The public deployment.toml, from the dealer.")
]
NewFolder = Annotated[str, Argument(metavar="FOLDER", help="A new or empty folder.")]
Sources = Annotated[
    list[str], Argument(metavar="SOURCE", help="Files (.npy, .npz) or folders of embeddings.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
AllOrNothing = Annotated[
    bool, Option("--all-or-nothing", help="Stop at the first bad item and change nothing.")
]
SecretBound = Annotated[bool, Option("--secret-bound", help="Tell the bound to the dealer alone.")]

Dim = Annotated[int, Option(metavar="N", help="Entries in a template; for hamming, bits.")]
Metric = Annotated[
    str, Option(metavar="NAME", help="cosine, inner-product, euclidean, hamming or mahalanobis.")
]
MinSimilarity = Annotated[
    float | None, Option(metavar="S", help="For cosine and inner-product: match at or above S.")
]
MaxDistance = Annotated[
    float | None, Option(metavar="D", help="For the distances: match at or below D.")
]
MaxNorm = Annotated[
    float | None, Option(metavar="B", help="No template is longer than B; may halve storage.")
]
Covariance = Annotated[
    str | None, Option(metavar="FILE", help="For mahalanobis: the covariance, as .npy.")
]
InverseCovariance = Annotated[
    str | None, Option(metavar="FILE", help="For mahalanobis: its inverse instead.")
]
