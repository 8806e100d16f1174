"""The keywords of `Spec`: one table gives the command line its flags, and `info` its fields.

It imports nothing heavy, as `--help` reads it.
"""

from typing import NamedTuple


class Keyword(NamedTuple):
    """A keyword of the Python API, as the command line offers it."""

    kind: type
    #: What the help calls its value. A flag has none.
    metavar: str | None
    help: str
    default: object = None
    least: int | None = None


KEYWORDS = {
    "model": Keyword(str, "NAME", "One that `veilmatch models` lists, or your own file."),
    "weights": Keyword(str, "PATH", "The model's weights: a file or folder."),
    "dim": Keyword(int, "N", "Entries in a template; for hamming, bits."),
    "metric": Keyword(
        str, "NAME", "cosine, inner-product, euclidean, hamming, masked-hamming or mahalanobis."
    ),
    "min_similarity": Keyword(
        float, "S", "For cosine and inner-product: match at or above S. A cosine distance is 1 - S."
    ),
    "max_distance": Keyword(float, "D", "For the distances: match at or below D."),
    "verify_min_similarity": Keyword(float, "S", "For verifications, if they are to be looser."),
    "verify_max_distance": Keyword(float, "D", "The same for the distances."),
    "gallery_size": Keyword(int, "N", "How many templates the bound was chosen for."),
    "max_norm": Keyword(float, "N", "No template or probe is longer; may halve storage."),
    "min_norm": Keyword(float, "N", "For a distance: no template or probe is shorter."),
    "covariance": Keyword(str, "FILE", "For mahalanobis: the covariance, as .npy."),
    "inverse_covariance": Keyword(str, "FILE", "For mahalanobis: its inverse instead."),
    "min_overlap": Keyword(
        int, "BITS", "For masked-hamming: fewest bits in common.  [default: dim / 4]"
    ),
    "max_shift": Keyword(int, "COLUMNS", "For masked-hamming: shifts each way.  [default: 15]"),
    "precision": Keyword(
        str, "NAME", "compact halves storage and time, and rounds far more.  [default: standard]"
    ),
    "security": Keyword(
        str, "NAME", "malicious holds against a server that cheats.  [default: semi-honest]"
    ),
    "dealer": Keyword(
        bool,
        None,
        "The two servers make their own material: no third operator, slower searches.",
        True,
    ),
}

THRESHOLDS = ("min_similarity", "max_distance")
NORM_LIMITS = ("max_norm", "min_norm")
COVARIANCES = ("covariance", "inverse_covariance")
#: Those that the other modes take.
OF_LOGIN = ("model", "weights", "dim", "metric", *THRESHOLDS, *NORM_LIMITS)
OF_GATE = (*OF_LOGIN, *COVARIANCES, "precision")
