"""The thresholds that a user gives, and a model's defaults, from its measured error rates.

Each enrolled template is one more chance for a stranger to match, so a search's threshold tightens
as the gallery grows. The servers apply the schedule that is worked out here.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from .. import _core
from .._common.arguments import optional_real
from .._models.model import Model
from .._models.rates import ErrorRates, measured
from .._text import printable
from ..errors import SpecError

SIMILARITIES = _core.SIMILARITIES
#: The share of strangers' searches that may find somebody.
FALSE_HITS = 0.01
#: The default thresholds of the galleries that release 0.1.0 stored, which have no schedule.
UNSCHEDULED = {("dlib", 0.95), ("dlib", 0.6), ("ge2e", 0.8), ("fingercode", 0.88)}
#: Each step of a schedule covers so many times the templates of the one before.
_GROWTH = 1.15


@dataclass(frozen=True)
class Thresholds:
    search: float | None
    verification: float | None = None
    #: The most templates that each threshold of a search suits.
    schedule: list[tuple[int, float]] = field(default_factory=list)
    #: A centre, and the centred score that stands for each cosine.
    centring: tuple[list[float], list[tuple[float, float]]] | None = None


def keyword(metric: str) -> str:
    """What the API calls this metric's threshold."""
    return "min_similarity" if metric in SIMILARITIES else "max_distance"


def given_thresholds(
    metric: str, search: tuple[object, object], verify: tuple[object, object]
) -> tuple[float | None, float | None]:
    """A search's and a verification's, each from a pair of a similarity and a distance."""

    def one(prefix: str, similarity: object, distance: object) -> float | None:
        given = {"min_similarity": similarity, "max_distance": distance}
        values = {name: optional_real(at, prefix + name, SpecError) for name, at in given.items()}
        if metric == "cosine" and (far := values["max_distance"]) is not None and 0 <= far <= 2:
            raise SpecError(
                "cosine takes min_similarity, not max_distance; for a cosine distance of at most "
                f"{far:.15g}, give min_similarity {1 - far:.12g}"
            )
        wanted = keyword(metric)
        threshold = values.pop(wanted)
        other, value = values.popitem()
        if value is not None:
            raise SpecError(f"{metric} takes {prefix}{wanted}, not {prefix}{other}")
        return threshold

    first, second = one("", *search), one("verify_", *verify)
    if first is not None and second is not None:
        name = keyword(metric)
        if first < second if metric in SIMILARITIES else first > second:
            raise SpecError(f"{name} is looser than verify_{name}, which a search may not be")
    return first, second


def published(model: Model, metric: str) -> float | None:
    """The model's usual threshold for one comparison."""
    return model.threshold if metric == model.metric else dict(model.other_thresholds).get(metric)


def rates_of(model: str | None, metric: str, *, centred: bool = False) -> ErrorRates | None:
    fitting = (rates for rates in measured(model or "") if rates.metric == metric)
    return next((rates for rates in fitting if (rates.centre is not None) == centred), None)


def for_pairs(model: Model, metric: str) -> Thresholds:
    """For the modes that only verify."""
    threshold = published(model, metric)
    if threshold is None:
        raise SpecError(
            f"{printable(model.name)} has no usual bound under {metric}; give {keyword(metric)}, "
            "which `veilmatch calibrate` can find from labelled samples"
        )
    return Thresholds(threshold)


def for_gallery(model: Model, metric: str, size: int | None, *, may_centre: bool) -> Thresholds:
    """With a `size` that the rates cover, searches get the one threshold that suits it."""
    usual, plain = for_pairs(model, metric), rates_of(model.name, metric)
    if plain is None:
        return usual
    centred = rates_of(model.name, metric, centred=True) if may_centre else None
    most = (centred or plain).templates
    size = size if size and size <= most else None
    steps = math.ceil(math.log(most, _GROWTH))
    sizes = [size] if size else sorted({math.ceil(most / _GROWTH**n) for n in range(steps + 1)})
    # Of the sizes that share a threshold, the largest stays.
    schedule = {threshold_for(plain, size): size for size in sizes}
    centring = None
    if centred and centred.centre:
        scores = {cosine: threshold_for(centred, size) for cosine, size in schedule.items()}
        centring = list(centred.centre), sorted(({plain.default: centred.default} | scores).items())
    if size:
        return Thresholds(next(iter(schedule)), plain.default, centring=centring)
    return Thresholds(plain.default, None, [(n, at) for at, n in schedule.items()], centring)


def threshold_for(rates: ErrorRates, templates: int) -> float:
    """The loosest that suits a search of so many, and is no looser than a verification's."""
    thresholds, false_matches, _ = np.array(rates.rows).T
    found = np.interp(-math.log(FALSE_HITS / templates), -np.log(false_matches), thresholds)
    if rates.metric in SIMILARITIES:
        return max(rates.default, math.ceil(found * 10_000) / 10_000)
    return min(rates.default, math.floor(found * 10_000) / 10_000)


def errors_at(rates: ErrorRates, threshold: float) -> tuple[float, float]:
    """The rates of false matches and of misses. Beyond the measured thresholds, the nearest's."""
    thresholds, false_matches, misses = np.array(sorted(rates.rows)).T
    false_match = math.exp(np.interp(threshold, thresholds, np.log(false_matches)))
    return false_match, float(np.interp(threshold, thresholds, misses))
