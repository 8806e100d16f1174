"""Choosing a bound from labelled samples. This compares them in the clear, on this machine."""

import math
import os
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from .. import _core
from .._common.arguments import PathName, choice, flag, optional_real, positive_count
from .._common.ids import Id
from .._common.progress import progress_bar
from .._ingest.embedding import embed
from .._ingest.labelling import OnError, Refusals
from .._models import fingercode
from .._sources.source import Templates
from .._spec.spec import Spec, model_of, weights_path
from .._spec.thresholds import SIMILARITIES
from .._spec.whitening import whitening
from .._text import counted
from ..errors import SourceError, SpecError, UsageError
from . import confidence
from .levels import choose, equal_error, landmarks
from .pairs import Pairs
from .result import Calibration, Curve, OperatingPoint
from .samples import gather, name_of
from .scoring import scorer_for

# Unless the user says otherwise, a run takes a few minutes and some hundreds of megabytes at most.
_MOST_SAMPLES = 50_000
_MOST_ENTRIES = 1 << 25
_MOST_PRODUCTS = 1 << 41
_FEW_PEOPLE = 30


def calibrate(
    samples: Templates,
    ids: Iterable[Id] | os.PathLike[str] | None = None,
    *,
    id_column: str | None = None,
    model: PathName | None = None,
    metric: str | None = None,
    gallery_size: int | None = None,
    target_fpir: float = 0.01,
    weights: PathName | None = None,
    largest_face: bool = False,
    covariance: ArrayLike | PathName | None = None,
    inverse_covariance: ArrayLike | PathName | None = None,
    min_overlap: int | None = None,
    max_shift: int | None = None,
    max_samples: int | None = None,
    on_error: OnError = None,
    progress: bool = False,
) -> Calibration:
    """The bound at which a stranger's search finds someone with probability `target_fpir` at most.

    `samples` is an array with one of `ids` for each row, or files and folders, labelled as for
    `Gallery.enroll`. `gallery_size` counts enrolled samples, and defaults to the number of people
    here. Beyond `max_samples`, a random part is compared. A bad item raises, unless `on_error`
    takes it. Check the result's `supported` and `warnings`.
    """
    if model is None and metric is None:
        raise SpecError("give a model or a metric")
    fpir = optional_real(target_fpir, "target_fpir", UsageError)
    if fpir is None or not 1e-12 <= fpir < 1:
        raise UsageError(
            f"the target FPIR must be at least 1e-12 and below 1, such as 0.01 for 1%; not {fpir}"
        )
    if gallery_size is not None:
        gallery_size = positive_count(gallery_size, "the gallery size", UsageError)
    if max_samples is not None and positive_count(max_samples, "max_samples", UsageError) < 8:
        raise UsageError(f"it takes at least 8 samples to choose from, not {max_samples}")
    found = None if model is None else model_of(model, weights_path(weights))
    metric = found.metric if found and metric is None else metric
    metric = choice(metric, "metric", _core.METRICS, SpecError)

    rows = embed(
        samples,
        model=model,
        ids=ids,
        id_column=id_column,
        weights=weights,
        largest_face=largest_face,
        on_error=on_error,
        progress=flag(progress, "progress"),
    )
    if not rows.ids:
        raise SourceError("there are no usable samples")
    dim = rows.embeddings.shape[1]
    # This checks the options, and says what a gallery makes of them. Its bound is arbitrary.
    spec = Spec(
        dim=dim,
        metric=metric,
        min_similarity=0.5 if metric in SIMILARITIES else None,
        max_distance=None if metric in SIMILARITIES else 0 if metric == "hamming" else 0.25,
        covariance=covariance,
        inverse_covariance=inverse_covariance,
        min_overlap=min_overlap,
        max_shift=max_shift,
    )
    warnings: list[str] = []
    usable = gather(rows, spec, Refusals(on_error).add, warnings.append)
    if rows.model == fingercode.MODEL.name and min(map(len, usable.spans)) == 1:
        raise SourceError(
            "saved fingercode rows do not say which are rotations of one print; "
            "calibrate on the images or, for another extractor's rows, give a metric and no model"
        )
    used = usable.limited(max_samples or _affordable(spec, usable.most_templates))
    if len(used.spans) < len(usable.spans):
        warnings.append(
            f"compared a random {len(used.spans):,} of the {len(usable.spans):,} samples, to save "
            "time and memory; raise max_samples to use more"
        )

    matrix = whitening(dim, covariance, inverse_covariance) if metric == "mahalanobis" else None
    scorer, people = scorer_for(spec, used.templates(), matrix), used.people()
    size = gallery_size or int(usable.people().max()) + 1
    target = confidence.fmr_for(fpir, size)
    pairs = Pairs(scorer, people)
    with progress_bar("Comparing", 2 * pairs.work, shown=progress) as advance:
        tally = pairs.tally(advance)
        chosen = choose(pairs, tally, target, advance)

    def point(level: int) -> OperatingPoint:
        fmr, fnmr = float(tally.fmr[level]), float(tally.fnmr[level])
        return OperatingPoint(
            scorer.ladder.threshold(level), fmr, fnmr, round(fmr * tally.impostor_pairs)
        )

    best, (eer, eer_level) = point(chosen.level), equal_error(tally)
    sizes = np.bincount(people)
    largest = confidence.largest_gallery(chosen.lowest_limit, fpir)
    needed = confidence.people_needed(target)
    if chosen.limit > target:
        warnings.append(_shortfall(best, len(sizes), needed, largest, size))
    if (repeaters := int((sizes > 1).sum())) < _FEW_PEOPLE:
        warnings.append(
            f"the false non-match rate and the equal error rate are rough: they rest on the "
            f"genuine pairs of only {repeaters} of the people"
        )
    if best.fnmr > 0.5:
        warnings.append(
            "this bound refuses most genuine pairs; check the labels, then consider a stronger "
            "model, a smaller gallery or a looser target"
        )

    closest = None
    if tally.closest:
        first, second = (name_of(rows, used.spans[at][0]) for at in tally.closest)
        closest = first, second
    return Calibration(
        model=rows.model,
        metric=metric,
        dim=dim,
        people=len(sizes),
        samples=len(people),
        templates_per_sample=used.most_templates,
        genuine_pairs=tally.genuine_pairs,
        impostor_pairs=tally.impostor_pairs,
        gallery_size=size,
        target_fpir=fpir,
        target_fmr=target,
        bound=best.bound,
        fmr=best.fmr,
        fnmr=best.fnmr,
        false_matches=best.false_matches,
        fmr_limit=chosen.limit,
        supported=chosen.limit <= target,
        largest_gallery=largest,
        people_needed=needed,
        eer=eer,
        eer_bound=scorer.ladder.threshold(eer_level),
        operating_points=tuple(map(point, landmarks(tally, target))),
        closest_impostors=closest,
        warnings=tuple(warnings),
        curve=Curve(scorer.ladder.thresholds(), tally.fmr[1:], tally.fnmr[1:]),
    )


def _affordable(spec: Spec, templates: int) -> int:
    """How many samples to compare at most."""
    entries = spec.dim * templates
    products = entries if spec.max_shift is None else entries * 2 * (2 * spec.max_shift + 1)
    by_time = math.isqrt(_MOST_PRODUCTS // products * (2 if templates == 1 else 1))
    return min(_MOST_SAMPLES, _MOST_ENTRIES // entries, by_time)


def _shortfall(best: OperatingPoint, people: int, needed: int, largest: int, size: int) -> str:
    shown = f"a gallery of {largest:,} at most" if largest else "no gallery, not even one of 1"
    if best.false_matches and people >= needed:
        return (
            f"no bound is shown to meet the target at a gallery of {size:,}: even the strictest "
            f"accepts {counted(best.false_matches, 'impostor pair')}. These samples support {shown}"
        )
    return (
        f"too few people to show that any bound meets the target at a gallery of {size:,}: that "
        f"takes at least {needed:,} people ({math.comb(needed, 2):,} pairs of people), and here "
        f"are {people:,}. They support {shown}. More samples of the same people do not help"
    )
