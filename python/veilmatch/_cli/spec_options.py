"""The keywords of `veilmatch.Spec` as options, for the commands that make a gallery."""

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar

from typer import Option

from .parameters import (
    Covariance,
    GallerySize,
    InverseCovariance,
    MaxDistance,
    MaxNorm,
    MaxShift,
    MinNorm,
    MinOverlap,
    MinSimilarity,
    VerifyMaxDistance,
    VerifyMinSimilarity,
    Weights,
)

_Command = TypeVar("_Command", bound=Callable[..., None])


def _option(kind: type, metavar: str, help: str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=help)]


OPTIONS = {
    "model": _option(str, "NAME", "One that `veilmatch models` lists, or your own file."),
    "weights": Weights,
    "dim": _option(int, "N", "Entries in a template; for hamming, bits."),
    "metric": _option(
        str, "NAME", "cosine, inner-product, euclidean, hamming, masked-hamming or mahalanobis."
    ),
    "min_similarity": MinSimilarity,
    "max_distance": MaxDistance,
    "verify_min_similarity": VerifyMinSimilarity,
    "verify_max_distance": VerifyMaxDistance,
    "gallery_size": GallerySize,
    "max_norm": MaxNorm,
    "min_norm": MinNorm,
    "covariance": Covariance,
    "inverse_covariance": InverseCovariance,
    "min_overlap": MinOverlap,
    "max_shift": MaxShift,
    "precision": _option(
        str, "NAME", "compact halves storage and time, and rounds far more.  [default: standard]"
    ),
    "security": _option(
        str, "NAME", "malicious holds against a server that cheats.  [default: semi-honest]"
    ),
    "dealer": Annotated[
        bool,
        Option(
            "--no-dealer",
            callback=lambda given: not given,
            help="The two servers make their own material: no third operator, slower searches.",
        ),
    ],
}
_DEFAULTS = {"dealer": False}  # Of the flag, which its callback turns round.


def takes_spec(command: _Command, names: Iterable[str] = OPTIONS) -> _Command:
    """Shows typer these options in place of the command's `**keywords`, which receives them."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=_DEFAULTS.get(name),
            annotation=OPTIONS[name],
        )
        for name in names
    ]
    command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return command


def takes_only(*names: str) -> Callable[[_Command], _Command]:
    """`takes_spec`, for a mode that has only these of the options."""
    return lambda command: takes_spec(command, names)
