"""What a gallery's thresholds can be expected to do, and when it has outgrown them."""

import math
import shlex

from .._models import listed
from .._text import counted, printable
from ..errors import LimitError
from .spec import Spec
from .thresholds import FALSE_HITS, UNSCHEDULED, errors_at, published, rates_of

# The rate at which thresholds for 1:1 are commonly published. It is a guess, so the warning that
# rests on it waits longer.
_ASSUMED_RATE, _ASSUMED_FALSE_HITS = 1e-3, 0.1
#: DeepFace's thresholds for cosine distance, by the model's name here.
_DEEPFACE = {
    "arcface": 0.68,
    "buffalo_l": 0.55,
    "deepface-dlib": 0.07,
    "deepface-sface": 0.593,
    "dlib": 0.07,
    "facenet": 0.4,
    "facenet512": 0.3,
    "ghostfacenet": 0.65,
    "sface": 0.593,
    "vgg-face": 0.68,
}


def expected_errors(spec: Spec) -> tuple[float, float] | None:
    """The rates of false matches and of misses at a search's threshold, if they were measured."""
    centred = spec._compiled.centred_score
    rates = rates_of(spec.model, spec.metric, centred=centred is not None)
    threshold = spec._threshold if centred is None else centred
    return None if rates is None or threshold is None else errors_at(rates, threshold)


def unmeasured_note(spec: Spec) -> str | None:
    """For a new gallery whose default threshold has not been measured, or not for its size."""
    if spec.capacity and spec.gallery_size:
        return (
            f"{spec.model}'s error rates were measured for up to {spec.capacity:,} templates, and "
            f"the gallery will take no more until it is given a bound. {_advice(spec, 'N')}"
        )
    model = listed(spec.model)
    if model is None or expected_errors(spec) or spec._threshold != published(model, spec.metric):
        return None
    return (
        f"{model.name}'s error rates have not been measured, so this is its published bound for "
        f"1:1, and it will not tighten as the gallery grows. {_advice(spec, 'N')}"
    )


def check_growth(spec: Spec, before: int, after: int) -> None:
    """Limits a gallery with a default threshold and no schedule as a schedule would."""
    unscheduled = (spec.model, spec._threshold) in UNSCHEDULED
    chosen = spec._compiled.confirmed or spec.gallery_size or spec.capacity
    rates = rates_of(spec.model, spec.metric) if unscheduled and not chosen else None
    if rates and after > max(before, rates.templates):
        raise LimitError(
            f"this model's error rates were measured for galleries of up to {rates.templates} "
            f"templates. {_advice(spec, 'N')}"
        )


def threshold_warning(spec: Spec, templates: int) -> str | None:
    # A size says that the threshold was chosen with care.
    threshold = spec._threshold
    if spec.gallery_size is None and threshold and threshold == _DEEPFACE.get(spec.model or ""):
        return (
            f"{threshold:g} is DeepFace's cosine distance for {spec.model}, but means something "
            f"else here; the same rule is a cosine similarity of at least {1 - threshold:.12g}"
        )
    problem = _problem(spec, templates)
    if problem is None:
        return None
    # Unlike a gallery, calibration counts samples.
    model = listed(spec.model)
    samples = math.ceil(templates / (model.templates_per_sample if model else 1))
    return f"{problem}. {_advice(spec, str(samples))}"


def _advice(spec: Spec, samples: str) -> str:
    model, command = listed(spec.model), ["veilmatch", "calibrate", "SAMPLES"]
    if spec.model:
        command += ["--model", spec.model]
    if model is None or model.metric != spec.metric:
        command += ["--metric", spec.metric]
    calibrate = printable(shlex.join([*command, "--gallery-size", samples]))
    return (
        f"To choose a bound from labelled samples, run `{calibrate}`, "
        "and set it with `veilmatch bound`"
    )


def _problem(spec: Spec, templates: int) -> str | None:
    held = counted(templates, "template")
    if spec.gallery_size is not None:
        if templates <= spec.gallery_size:
            return None
        return (
            f"the gallery holds {held}, but its bound was chosen for {spec.gallery_size:,}, "
            "so strangers will match more often than planned"
        )
    if spec.capacity or spec.secret_bound or not listed(spec.model):
        return None
    errors = expected_errors(spec)
    rate, tolerated = (errors[0], FALSE_HITS) if errors else (_ASSUMED_RATE, _ASSUMED_FALSE_HITS)
    share = 1 - (1 - rate) ** templates
    if share <= tolerated:
        return None
    odds = f"1 in {float(f'{1 / rate:.2g}'):,.0f}"
    basis = (
        f"{spec.model}'s measured false-match rate is about {odds} near this bound"
        if errors
        else f"no false-match rate is known for this bound, so this assumes {odds}"
    )
    amount = "nearly all" if share > 0.99 else f"about {share:.0%}"
    return f"with {held}, {amount} of searches for strangers may match someone ({basis})"
