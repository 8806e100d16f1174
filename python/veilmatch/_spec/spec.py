"""What a gallery compares, and what counts as a match."""

import os
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from numpy.typing import ArrayLike

from .. import _core
from .._common.arguments import (
    PathName,
    choice,
    flag,
    optional_real,
    optional_whole,
    path_name,
    whole_number,
)
from .._models import find
from .._models.model import Model
from .._text import printable
from ..errors import ModelError, SpecError, UsageError
from .keywords import KEYWORDS, THRESHOLDS
from .thresholds import (
    SIMILARITIES,
    UNSCHEDULED,
    Thresholds,
    for_gallery,
    for_pairs,
    given_thresholds,
)
from .whitening import whitening

_DERIVED = (
    "capacity",
    "centred",
    "norm_limit",
    "scale",
    "ring_bits",
    "comparison_bits",
    "rounding_bound",
    "record_bytes",
)
_PRECISIONS = ["standard", "compact"]
_SECURITIES = ["semi-honest", "malicious"]


class SpecKeywords(TypedDict, total=False):
    """The keywords of `Spec`, for functions that pass them on."""

    model: PathName | None
    weights: PathName | None
    dim: int | None
    metric: str | None
    min_similarity: float | None
    max_distance: float | None
    verify_min_similarity: float | None
    verify_max_distance: float | None
    gallery_size: int | None
    max_norm: float | None
    min_norm: float | None
    covariance: ArrayLike | PathName | None
    inverse_covariance: ArrayLike | PathName | None
    min_overlap: int | None
    max_shift: int | None
    precision: str | None
    security: str | None
    dealer: bool


class Spec:
    """A dimension, a metric and an inclusive bound, with the encoding that follows from them.

    A `model` brings all three, though the metric and the bound may be overridden. `weights` is its
    file or folder of weights, if they are not in the usual places; a gallery does not record it.

    `cosine` and `inner-product` take `min_similarity`. `euclidean` (not squared), `hamming` (in
    bits), `masked-hamming` (a fraction) and `mahalanobis` take `max_distance`. `gallery_size` is
    how many templates the bound was chosen for. `verify_min_similarity` or `verify_max_distance`
    gives verifications a bound of their own, which a search's is never looser than. Given neither a
    bound nor a size, a search's bound tightens as the gallery grows, if the model's error rates
    have been measured.

    `mahalanobis` also takes `covariance` or `inverse_covariance`, as an array or a file, and
    `masked-hamming` takes `min_overlap` in bits and `max_shift` in columns. `max_norm` promises
    that no template is longer, which may halve the storage. The two distances also take
    `min_norm`, after any whitening, which keeps a client from matching with a short vector.

    `precision="compact"` halves the storage and the time of a search, and rounds far more: see
    `rounding_bound`. `security="malicious"` holds against a server that deviates from the
    protocol. With `dealer=False` the two servers make their own one-time material, so that no
    third operator is needed. A spec is immutable.
    """

    __slots__ = ("_compiled", "_weights")
    _searches = True

    def __init__(
        self,
        *,
        model: PathName | None = None,
        weights: PathName | None = None,
        dim: int | None = None,
        metric: str | None = None,
        min_similarity: float | None = None,
        max_distance: float | None = None,
        verify_min_similarity: float | None = None,
        verify_max_distance: float | None = None,
        gallery_size: int | None = None,
        max_norm: float | None = None,
        min_norm: float | None = None,
        covariance: ArrayLike | PathName | None = None,
        inverse_covariance: ArrayLike | PathName | None = None,
        min_overlap: int | None = None,
        max_shift: int | None = None,
        precision: str | None = None,
        security: str | None = None,
        dealer: bool = True,
    ) -> None:
        self._weights = weights_path(weights)
        found = None if model is None else model_of(model, self._weights)
        if found:
            dim = _model_dim(found, dim)
            distance = verify_max_distance if max_distance is None else max_distance
            metric = _model_metric(found, distance) if metric is None else metric
        elif weights is not None:
            raise SpecError("weights belong to a model; name the model too")
        elif dim is None or metric is None:
            raise SpecError("name a model, or else give dim and a metric")

        dim = whole_number(dim, "dim", SpecError)
        metric = choice(metric, "metric", _core.METRICS, SpecError)
        name = found.name if found else None
        size = optional_whole(gallery_size, "gallery_size", SpecError, least=1)
        compact = precision is not None and (
            choice(precision, "precision", _PRECISIONS, SpecError) == "compact"
        )
        given, verify = given_thresholds(
            metric, (min_similarity, max_distance), (verify_min_similarity, verify_max_distance)
        )
        if given is not None or not found:
            thresholds = Thresholds(given)
        elif self._searches:
            may_centre = verify is None and not compact
            thresholds = for_gallery(found, metric, size, may_centre=may_centre)
        else:
            thresholds = for_pairs(found, metric)
        if found and metric in ("inner-product", "euclidean") and max_norm is None:
            max_norm = found.max_norm
        if found and metric == "euclidean" and min_norm is None:
            min_norm = found.min_norm
        whitened = metric == "mahalanobis"
        if not whitened and (covariance is not None or inverse_covariance is not None):
            raise SpecError(f"{metric} takes neither covariance nor inverse_covariance")
        self._compiled = _core.Spec(
            model=name,
            dim=dim,
            metric=metric,
            min_similarity=thresholds.search if metric in SIMILARITIES else None,
            max_distance=None if metric in SIMILARITIES else thresholds.search,
            verification_threshold=thresholds.verification if verify is None else verify,
            schedule=thresholds.schedule,
            centring=thresholds.centring,
            # Tells a threshold that was chosen from the same one stored as a default.
            confirmed=self._searches and (name, given) in UNSCHEDULED,
            gallery_size=size,
            max_norm=optional_real(max_norm, "max_norm", SpecError),
            min_norm=optional_real(min_norm, "min_norm", SpecError),
            whitening=whitening(dim, covariance, inverse_covariance) if whitened else None,
            min_overlap=optional_whole(min_overlap, "min_overlap", SpecError, least=1),
            max_shift=optional_whole(max_shift, "max_shift", SpecError, least=0),
            compact=compact,
            malicious=security is not None
            and choice(security, "security", _SECURITIES, SpecError) == "malicious",
            dealer=flag(dealer, "dealer"),
        )

    @classmethod
    def _wrap(cls, core: _core.Spec, weights: str | None = None) -> Self:
        spec = cls.__new__(cls)
        spec._compiled, spec._weights = core, weights
        return spec

    @property
    def model(self) -> str | None:
        """The name of the model whose templates these are, if one was given."""
        return self._compiled.model

    @property
    def dim(self) -> int:
        """The number of entries in a template; for `hamming`, of bits."""
        return self._compiled.dim

    @property
    def metric(self) -> str:
        return self._compiled.metric

    @property
    def min_similarity(self) -> float | None:
        return self._compiled.min_similarity

    @property
    def max_distance(self) -> float | None:
        return self._compiled.max_distance

    @property
    def verify_min_similarity(self) -> float | None:
        """A verification's bound. `min_similarity` is a search's."""
        return self._compiled.verification_threshold if self.metric in SIMILARITIES else None

    @property
    def verify_max_distance(self) -> float | None:
        """A verification's bound. `max_distance` is a search's."""
        return None if self.metric in SIMILARITIES else self._compiled.verification_threshold

    @property
    def capacity(self) -> int | None:
        """If a search's bound tightens as the gallery grows, the most templates that it suits."""
        return self._compiled.capacity

    @property
    def centred(self) -> bool:
        """Whether vectors are compared about their model's centre, which misses fewer people.

        The bounds are then the plain cosines that let as many strangers in.
        """
        return self._compiled.centred_score is not None

    def for_verification(self) -> "Spec":
        """This spec with a verification's bound, for which `reference.decide` equals `verify`."""
        return Spec._wrap(self._compiled.for_verification(), self._weights)

    @property
    def _threshold(self) -> float | None:
        return self.max_distance if self.min_similarity is None else self.min_similarity

    @property
    def gallery_size(self) -> int | None:
        """How many templates the bound was chosen for, if that was given."""
        return self._compiled.gallery_size

    @property
    def min_overlap(self) -> int | None:
        """For `masked-hamming`, the fewest bits that must be usable in both codes."""
        return self._compiled.min_overlap

    @property
    def max_shift(self) -> int | None:
        """For `masked-hamming`, by how many columns a probe is shifted each way."""
        return self._compiled.max_shift

    @property
    def precision(self) -> str:
        return _PRECISIONS[self._compiled.compact]

    @property
    def security(self) -> str:
        return _SECURITIES[self._compiled.malicious]

    @property
    def dealer(self) -> bool:
        """Whether a third party supplies the servers' one-time material."""
        return self._compiled.dealer

    @property
    def secret_bound(self) -> bool:
        """Whether only a deployment's dealer knows the bound. Both bounds are then None."""
        return self.min_similarity is None and self.max_distance is None

    @property
    def max_norm(self) -> float | None:
        """The bound on a template's Euclidean length, if one was given."""
        return self._compiled.max_norm

    @property
    def min_norm(self) -> float | None:
        """The least length of a template or probe, after any whitening, if one was given."""
        return self._compiled.min_norm

    @property
    def norm_limit(self) -> float | None:
        """The length beyond which a template is refused; for `mahalanobis`, after whitening."""
        return self._compiled.norm_limit

    @property
    def scale(self) -> float:
        """What entries are multiplied by before they are rounded to integers."""
        return self._compiled.scale

    @property
    def ring_bits(self) -> int:
        """The size of each stored entry: 16, 32 or 64."""
        return self._compiled.ring_bits

    @property
    def comparison_bits(self) -> int:
        """The width of the private comparison of a score with the bound."""
        return self._compiled.comparison_bits

    @property
    def squared_norms(self) -> tuple[int, int]:
        """The least and the most that the servers allow a quantised vector's squares to sum to."""
        return self._compiled.squared_norms

    @property
    def rounding_bound(self) -> float:
        """The most that a private score can differ from the float one, in the metric's units."""
        return self._compiled.rounding_bound

    @property
    def record_bytes(self) -> int:
        """What each server stores for one template."""
        return self._compiled.record_bytes

    def as_dict(self) -> dict[str, Any]:
        names = (*KEYWORDS, "secret_bound", *_DERIVED)
        return {name: getattr(self, name) for name in names if hasattr(Spec, name)}

    def __repr__(self) -> str:
        usual: dict[str, object]
        usual = {"precision": _PRECISIONS[0], "security": _SECURITIES[0], "dealer": True}
        usual |= dict.fromkeys([f"verify_{name}" for name in THRESHOLDS], self._threshold)
        parts = [
            f"{name}={value!r}"
            for name, value in self.as_dict().items()
            if name in KEYWORDS and value not in (None, usual.get(name))
        ]
        return f"Spec({', '.join(parts)}{', <secret bound>' if self.secret_bound else ''})"


class PairSpec(Spec):
    """For the modes that only verify, and whose default threshold is therefore fixed."""

    __slots__ = ()
    _searches = False

    def __init__(self, **keywords: Unpack[SpecKeywords]) -> None:
        """With neither a model nor a metric, the threshold chooses cosine or euclidean."""
        if keywords.get("metric") is None and keywords.get("model") is None:
            keywords["metric"] = "cosine" if keywords.get("max_distance") is None else "euclidean"
        super().__init__(**keywords)


def compiled(spec: object) -> _core.Spec:
    """What the core takes for a spec that a caller gave."""
    if not isinstance(spec, Spec):
        raise UsageError(f"spec must be a Spec, such as gallery.spec, not {type(spec).__name__}")
    return spec._compiled


def weights_path(weights: PathName | None) -> str | None:
    """Absolute, since it is kept for later, when the working directory may be another."""
    return None if weights is None else str(Path(path_name(weights)).absolute())


def model_of(model: object, weights: str | None) -> Model:
    if not isinstance(model, str | os.PathLike):
        raise ModelError(f"a model must be a name or a path, not {type(model).__name__}")
    return find(path_name(model, ModelError), weights)


def _model_dim(model: Model, dim: int | None) -> int:
    if dim is not None and whole_number(dim, "dim", SpecError) != model.dim:
        raise SpecError(f"{printable(model.name)} has dimension {model.dim}; leave dim out")
    return model.dim


def _model_metric(model: Model, max_distance: float | None) -> str:
    """A model's own metric, unless a distance was given and only another of its metrics is one."""
    if max_distance is None:
        return model.metric
    metrics = (model.metric, *dict(model.other_thresholds))
    return next((metric for metric in metrics if metric not in SIMILARITIES), model.metric)
