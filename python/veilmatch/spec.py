"""What a gallery compares, and what counts as a match."""

from typing import Any, Self

from numpy.typing import ArrayLike

from . import _core
from ._arguments import PathName, choice, optional_real, whole_number
from ._whitening import whitening
from .errors import SpecError, UsageError

_GIVEN = ("dim", "metric", "min_similarity", "max_distance", "max_norm")
_DERIVED = ("norm_limit", "scale", "ring_bits", "comparison_bits", "rounding_bound", "record_bytes")


class Spec:
    """A dimension, a metric and an inclusive bound, with the encoding that follows from them.

    `cosine` and `inner-product` take `min_similarity`. `euclidean` (not squared), `hamming` (in
    bits) and `mahalanobis` take `max_distance`; the last also takes `covariance` or
    `inverse_covariance`, as an array or a .npy file. `max_norm` promises that no template is
    longer, which may halve the storage. A spec is immutable.
    """

    __slots__ = ("_compiled",)

    def __init__(
        self,
        *,
        dim: int,
        metric: str,
        min_similarity: float | None = None,
        max_distance: float | None = None,
        max_norm: float | None = None,
        covariance: ArrayLike | PathName | None = None,
        inverse_covariance: ArrayLike | PathName | None = None,
    ) -> None:
        dim = whole_number(dim, "dim", SpecError)
        metric = choice(metric, "metric", _core.METRICS, SpecError)
        whitened = metric == "mahalanobis"
        if not whitened and (covariance is not None or inverse_covariance is not None):
            raise SpecError(f"{metric} takes neither covariance nor inverse_covariance")
        self._compiled = _core.Spec(
            dim=dim,
            metric=metric,
            min_similarity=optional_real(min_similarity, "min_similarity", SpecError),
            max_distance=optional_real(max_distance, "max_distance", SpecError),
            max_norm=optional_real(max_norm, "max_norm", SpecError),
            whitening=whitening(dim, covariance, inverse_covariance) if whitened else None,
        )

    @classmethod
    def _wrap(cls, core: _core.Spec) -> Self:
        spec = cls.__new__(cls)
        spec._compiled = core
        return spec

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
    def secret_bound(self) -> bool:
        """Whether only a deployment's dealer knows the bound. Both bounds are then None."""
        return self.min_similarity is None and self.max_distance is None

    @property
    def max_norm(self) -> float | None:
        """The bound on a template's Euclidean length, if one was given."""
        return self._compiled.max_norm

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
        """The size of each stored entry: 32 or 64."""
        return self._compiled.ring_bits

    @property
    def comparison_bits(self) -> int:
        """The width of the private comparison of a score with the bound."""
        return self._compiled.comparison_bits

    @property
    def rounding_bound(self) -> float:
        """The most that a private score can differ from the float one, in the metric's units."""
        return self._compiled.rounding_bound

    @property
    def record_bytes(self) -> int:
        """What each server stores for one template."""
        return self._compiled.record_bytes

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_GIVEN, "secret_bound", *_DERIVED)}

    def __repr__(self) -> str:
        given = ((name, getattr(self, name)) for name in _GIVEN)
        parts = [f"{name}={value!r}" for name, value in given if value is not None]
        return f"Spec({', '.join(parts)}{', <secret bound>' if self.secret_bound else ''})"


def compiled(spec: object) -> _core.Spec:
    """What the core takes for a spec that a caller gave."""
    if not isinstance(spec, Spec):
        raise UsageError(f"spec must be a Spec, such as gallery.spec, not {type(spec).__name__}")
    return spec._compiled
