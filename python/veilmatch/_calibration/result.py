"""What a calibration found, as figures and as a plot."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._common.arguments import PathName, path_name
from .._common.extras import require
from .._common.files import writing
from .._spec.thresholds import SIMILARITIES
from .._text import printable
from ..errors import UsageError

_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_GENUINE, _IMPOSTOR = "tab:blue", "tab:orange"
_BARS = 70


@dataclass(frozen=True)
class OperatingPoint:
    """A bound, and the error rates that were counted at exactly that bound."""

    bound: float
    fmr: float
    fnmr: float
    false_matches: int


@dataclass(frozen=True)
class Curve:
    """The rates at every bound that was tried, from the loosest to the strictest."""

    bounds: NDArray[np.float64]
    fmr: NDArray[np.float64]
    fnmr: NDArray[np.float64]


@dataclass(frozen=True)
class Calibration:
    """Rates are fractions. Read `supported` before relying on `bound`."""

    model: str | None
    metric: str
    dim: int
    people: int
    samples: int
    #: What the model enrols for each sample; a gallery's own size counts these.
    templates_per_sample: int
    genuine_pairs: int
    impostor_pairs: int

    #: In enrolled samples.
    gallery_size: int
    target_fpir: float
    #: The false-match rate of one comparison that meets the target at that size.
    target_fmr: float

    #: The loosest that meets the target with 95% confidence; if none does, one at which as few
    #: impostor pairs as possible matched.
    bound: float
    fmr: float
    fnmr: float
    false_matches: int
    #: The upper 95% confidence limit of `fmr`.
    fmr_limit: float
    #: Whether the samples show that `bound` meets the target.
    supported: bool
    #: The largest gallery at which they show that for some bound. It may be 0.
    largest_gallery: int
    #: The fewest people that could show `target_fmr`.
    people_needed: int

    eer: float
    eer_bound: float
    #: The loosest bounds whose counted false-match rates are within the target, 10%, 1% and so on.
    operating_points: tuple[OperatingPoint, ...]
    #: The two samples of different people that are most alike: the first labels to check.
    closest_impostors: tuple[str, str] | None
    #: Whatever weakens these figures, as sentences.
    warnings: tuple[str, ...]
    curve: Curve = field(repr=False, compare=False)

    @property
    def min_similarity(self) -> float | None:
        """`bound`, if the metric is a similarity. A gallery takes this and `max_distance` as is."""
        return self.bound if self.metric in SIMILARITIES else None

    @property
    def max_distance(self) -> float | None:
        return None if self.metric in SIMILARITIES else self.bound

    def as_dict(self) -> dict[str, Any]:
        """Everything but the curve, as JSON can hold it."""
        plain = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return plain | {
            "min_similarity": self.min_similarity,
            "max_distance": self.max_distance,
            "operating_points": list(map(asdict, self.operating_points)),
        }

    def plot(self, path: PathName) -> None:
        """Draws the DET curve and the histograms of scores, in the format of the path's suffix."""
        name = check_plot(path)
        # Not pyplot, which would look for a display and keep the figure.
        figure = require("matplotlib.figure", "plot").Figure(figsize=(12, 5), layout="constrained")
        left, right = figure.subplots(1, 2)
        _det(left, self)
        _histograms(right, self)
        figure.suptitle(
            f"{self.people:,} people, {self.genuine_pairs:,} genuine and "
            f"{self.impostor_pairs:,} impostor pairs"
        )
        with writing(name):
            figure.savefig(name, dpi=120)


def check_plot(path: PathName) -> str:
    """Fails if the plot could not be drawn, so that a caller can know before the long part."""
    name = path_name(path)
    if Path(name).suffix.lower() not in _FORMATS:
        raise UsageError(f"{printable(name)}: a plot's name must end in .png, .svg, .pdf or .jpg")
    require("matplotlib", "plot")
    return name


def _det(axes: Any, result: Calibration) -> None:
    # A rate of zero has no place on these scales, and is drawn on the edge.
    least_fmr = min(0.5 / result.impostor_pairs, result.target_fmr / 2, 0.005)
    least_fnmr = min(0.5 / result.genuine_pairs, 0.005)
    most = max(0.6, min(0.99, max(result.fnmr, result.eer, result.target_fmr) + 0.1))

    def place(fmr: ArrayLike, fnmr: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
        return _deviates(fmr, least_fmr), _deviates(fnmr, least_fnmr)

    rates = np.stack([result.curve.fmr, result.curve.fnmr])
    corners = rates[:, np.r_[True, np.diff(rates).any(axis=0)]]
    axes.plot(*place(*corners), color=_GENUINE, linewidth=2, zorder=3)
    marked = {"clip_on": False, "zorder": 4, "color": "black"}
    axes.plot(
        *place(result.eer, result.eer),
        "s",
        mfc="none",
        ms=9,
        **marked,
        label=f"EER {result.eer:.2%}",
    )
    axes.plot(*place(result.fmr, result.fnmr), "o", **marked, label=_bound_label(result))
    target = _deviates(result.target_fmr, least_fmr)
    axes.axvline(target, color="tab:red", ls="--", label=f"target for {result.gallery_size:,}")
    floor = min(most, max(least_fmr, 6 / (result.people * (result.people - 1))))
    axes.axvspan(
        *_deviates([least_fmr, floor], least_fmr), color="0.9", label="too few people to show"
    )

    ticks = [10.0**power for power in range(-30, 0)] + [0.3, 0.5, 0.8, 0.95]
    for axis, least, top in ((axes.xaxis, least_fmr, most), (axes.yaxis, least_fnmr, most)):
        shown = [tick for tick in ticks if least < tick < top]
        labels = [f"{100 * tick:g}%" if tick >= 1e-4 else f"{tick:.0e}" for tick in shown]
        axis.set_ticks(_deviates(shown, least), labels)
    axes.tick_params(axis="x", labelrotation=45)
    axes.set_xlim(*_deviates([least_fmr, most], least_fmr))
    axes.set_ylim(*_deviates([least_fnmr, most], least_fnmr))
    axes.set(title="DET curve", xlabel="false-match rate", ylabel="false non-match rate")
    axes.grid(alpha=0.4)
    axes.legend(loc="upper right")


def _histograms(axes: Any, result: Calibration) -> None:
    curve = result.curve
    # The share of pairs whose strictest matching bound is each one.
    shares = {
        ("impostor", _IMPOSTOR): -np.diff(curve.fmr, append=0),
        ("genuine", _GENUINE): np.diff(curve.fnmr, append=1),
    }
    at_bound = np.abs(curve.bounds - result.bound).argmin()
    filled = np.union1d(np.flatnonzero(sum(shares.values())), at_bound)
    width = (filled[-1] - filled[0]) // _BARS + 1
    starts = np.arange(filled[0], filled[-1] + 1, width)
    step = curve.bounds[1] - curve.bounds[0] if len(curve.bounds) > 1 else -1.0
    edges = curve.bounds[filled[0]] + step * (width * np.arange(len(starts) + 1) - 0.5)
    for (label, colour), share in shares.items():
        bars = np.add.reduceat(share, starts)
        axes.stairs(bars, edges, fill=True, alpha=0.55, color=colour, label=f"{label} pairs")
    axes.axvline(result.bound, color="black", label=_bound_label(result))
    kind = "distance" if result.min_similarity is None else "similarity"
    axes.set(title="Scores", xlabel=f"{result.metric} {kind}", ylabel="share of pairs")
    # The bound is decided by the tails, which a linear scale would hide.
    axes.set_yscale("log")
    axes.set_ylim(0.5 / max(result.impostor_pairs, result.genuine_pairs), 1)
    axes.legend(loc="upper center", ncols=3, bbox_to_anchor=(0.5, -0.12), frameon=False)


def _bound_label(result: Calibration) -> str:
    return f"bound {result.bound:.15g}{'' if result.supported else ' (target not shown)'}"


def _deviates(rates: ArrayLike, least: float) -> NDArray[np.float64]:
    """Rates on the scale on which normally distributed scores give a straight line."""
    return np.asarray(np.vectorize(NormalDist().inv_cdf)(np.clip(rates, least, 0.9999)))
