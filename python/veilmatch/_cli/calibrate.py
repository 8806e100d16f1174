"""The command that chooses a bound."""

import shlex
from decimal import Decimal
from typing import Annotated

from typer import Argument, Option

import veilmatch

from .._text import counted, printable
from ..errors import UsageError
from .output import Output
from .parameters import (
    AsJson,
    Covariance,
    IdColumn,
    IdFile,
    InverseCovariance,
    LargestFace,
    MaxShift,
    MinOverlap,
    Weights,
    chosen_ids,
)


def calibrate(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE", help="Labelled photos, recordings or embeddings, as for enroll."
        ),
    ],
    model: Annotated[str | None, Option(metavar="NAME", help="The gallery's model.")] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="The gallery's metric, if not the model's.")
    ] = None,
    gallery_size: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Samples to be enrolled.  [default: the people here]"),
    ] = None,
    target_fpir: Annotated[
        float, Option(metavar="P", help="How often a stranger's search may find someone.")
    ] = 0.01,
    plot: Annotated[
        str | None,
        Option(metavar="FILE", help="Draw the DET curve and the scores: .png, .svg or .pdf."),
    ] = None,
    id_file: IdFile = None,
    id_column: IdColumn = None,
    weights: Weights = None,
    largest_face: LargestFace = False,
    covariance: Covariance = None,
    inverse_covariance: InverseCovariance = None,
    min_overlap: MinOverlap = None,
    max_shift: MaxShift = None,
    max_samples: Annotated[
        int | None,
        Option(min=8, metavar="N", help="Compare a random N at most.  [default: up to 50000]"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Choose a bound from labelled samples.

    It is the loosest that meets the target at the gallery's size with 95% confidence. The samples
    are compared in the clear, on this machine.
    """
    with Output(as_json) as out:
        if model is None and metric is None:
            raise UsageError("give --model or --metric, as for the gallery")
        if plot is not None:
            from .._calibration.plot import check_target

            check_target(plot)
        result = veilmatch.calibrate(
            sources,
            chosen_ids(None, id_file),
            id_column=id_column,
            model=model,
            metric=metric,
            gallery_size=gallery_size,
            target_fpir=target_fpir,
            weights=weights,
            largest_face=largest_face,
            covariance=covariance,
            inverse_covariance=inverse_covariance,
            min_overlap=min_overlap,
            max_shift=max_shift,
            max_samples=max_samples,
            on_error=out.error,
            progress=True,
        )
        commands = _commands(
            result,
            model=model,
            dim=None if model else result.dim,
            metric=metric,
            weights=weights,
            covariance=covariance,
            inverse_covariance=inverse_covariance,
            min_overlap=min_overlap,
            max_shift=max_shift,
        )
        text = "\n\n".join(
            [_summary(result, out.errors), _table(result), _advice(result, commands)]
        )
        out.result(text, **result.as_dict(), refused=out.errors, commands=commands)
        for warning in result.warnings:
            out.note(f"warning: {warning.replace('raise max_samples', 'raise --max-samples')}")
        if plot is not None:
            result.plot(plot)


def _summary(result: "veilmatch.Calibration", refused: int) -> str:
    rule = "distance at most" if result.min_similarity is None else "similarity at least"
    verdict = "Meets the target, with 95% confidence."
    if not result.supported:
        verdict = "NOT SHOWN to meet the target: see the warning."
    lines = {
        "Samples": f"{result.samples:,} of {result.people:,} people"
        + (f"; refused {counted(refused, 'item')}" if refused else ""),
        "Pairs": f"{result.genuine_pairs:,} genuine, {result.impostor_pairs:,} impostor",
        "Target": f"a false hit in at most {_rate(result.target_fpir)} of strangers' searches of "
        f"{counted(result.gallery_size, 'sample')}: FMR {_rate(result.target_fmr)}",
        "Bound": f"{result.metric} {rule} {result.bound:.15g}",
        "Verdict": verdict,
        "False matches": f"FMR {_rate(result.fmr)} ({counted(result.false_matches, 'pair')}); "
        f"at most {_rate(result.fmr_limit)} with 95% confidence",
        "Missed matches": f"FNMR {_rate(result.fnmr)}",
        "Equal errors": f"EER {_rate(result.eer)} at {result.eer_bound:.15g}",
    }
    if result.closest_impostors:
        lines["Most alike"] = " and ".join(result.closest_impostors)
    return "\n".join(f"{label:<16}{text}" for label, text in lines.items())


def _table(result: "veilmatch.Calibration") -> str:
    rows = [("Bound", "FMR", "False matches", "FNMR")] + [
        (f"{point.bound:.15g}", _rate(point.fmr), f"{point.false_matches:,}", _rate(point.fnmr))
        for point in result.operating_points
    ]
    lines = ("{:>10} {:>13} {:>14} {:>9}".format(*row) for row in rows)
    return "\n".join(["Counted at other bounds, with no margin:", *lines])


def _advice(result: "veilmatch.Calibration", commands: dict[str, str]) -> str:
    lines = ["For a new gallery, or one that exists:"]
    lines += [f"  {printable(command)}" for command in commands.values()]
    if not result.supported and result.gallery_size > 1:
        lines.append("The size is lowered, so that the gallery warns beyond what was shown here.")
    if result.templates_per_sample > 1:
        lines.append(f"The size counts templates, {result.templates_per_sample} for each sample.")
    return "\n".join(lines)


def _commands(result: "veilmatch.Calibration", **settings: object) -> dict[str, str]:
    size = result.gallery_size if result.supported else max(1, result.largest_gallery)
    bound = {
        "max_distance"
        if result.min_similarity is None
        else "min_similarity": f"{result.bound:.15g}",
        "gallery_size": size * result.templates_per_sample,
    }
    commands = {}
    for name, options in (("init", settings | bound), ("bound", bound)):
        words = ["veilmatch", name, "GALLERY"]
        for keyword, value in options.items():
            if value is not None:
                words += ["--" + keyword.replace("_", "-"), str(value)]
        commands[name] = shlex.join(words)
    return commands


def _rate(rate: float) -> str:
    """Always a percentage, with no exponent, so that any two can be compared at a glance."""
    return f"{Decimal(f'{100 * rate:.3g}'):f}%"
