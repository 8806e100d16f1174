"""The command that chooses a bound."""

import shlex
from decimal import Decimal
from typing import Annotated, Any

from typer import Argument, Option

import veilmatch

from .._spec.keywords import COVARIANCES, Keyword
from .._text import counted, printable
from ..errors import UsageError
from .options import flag_name, passes
from .output import Output
from .parameters import AsJson, IdFile, chosen_ids

#: Those that the gallery must be made with too.
_SETTINGS = ("weights", *COVARIANCES, "min_overlap", "max_shift")


@passes(
    "id_column",
    "largest_face",
    *_SETTINGS,
    model=Keyword(str, "NAME", "The gallery's model."),
    metric=Keyword(str, "NAME", "The gallery's metric, if not the model's."),
    gallery_size=Keyword(int, "N", "Samples to be enrolled.  [default: the people here]", least=1),
    target_fpir=Keyword(float, "P", "How often a stranger's search may find someone.", 0.01),
    max_samples=Keyword(int, "N", "Compare a random N at most.  [default: up to 50000]", least=8),
)
def calibrate(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE", help="Labelled photos, recordings or embeddings, as for enroll."
        ),
    ],
    plot: Annotated[
        str | None,
        Option(metavar="FILE", help="Draw the DET curve and the scores: .png, .svg or .pdf."),
    ] = None,
    id_file: IdFile = None,
    as_json: AsJson = False,
    **keywords: Any,
) -> None:
    """Choose a bound from labelled samples.

    It is the loosest that meets the target at the gallery's size with 95% confidence. The samples
    are compared in the clear, on this machine.
    """
    with Output(as_json) as out:
        if keywords["model"] is None and keywords["metric"] is None:
            raise UsageError("give --model or --metric, as for the gallery")
        if plot is not None:
            from .._calibration.result import check_plot

            check_plot(plot)
        ids = chosen_ids(None, id_file)
        result = veilmatch.calibrate(sources, ids, on_error=out.error, progress=True, **keywords)
        keywords["dim"] = None if keywords["model"] else result.dim
        settings = {name: keywords[name] for name in ("model", "dim", "metric", *_SETTINGS)}
        commands = _commands(result, settings)
        text = "\n\n".join([_summary(result, out), _table(result), _advice(result, commands)])
        out.result(text, **result.as_dict(), refused=out.errors, commands=commands)
        for warning in result.warnings:
            out.note(f"warning: {warning.replace('raise max_samples', 'raise --max-samples')}")
        if plot is not None:
            result.plot(plot)


def _summary(result: "veilmatch.Calibration", out: Output) -> str:
    rule = "distance at most" if result.min_similarity is None else "similarity at least"
    verdict = "Meets the target, with 95% confidence."
    if not result.supported:
        verdict = "NOT SHOWN to meet the target: see the warning."
    lines = {
        "Samples": f"{result.samples:,} of {result.people:,} people{out.refused()}",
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


def _commands(result: "veilmatch.Calibration", settings: dict[str, object]) -> dict[str, str]:
    size = result.gallery_size if result.supported else max(1, result.largest_gallery)
    name = "max_distance" if result.min_similarity is None else "min_similarity"
    bound = {name: f"{result.bound:.15g}", "gallery_size": size * result.templates_per_sample}
    commands = {}
    for name, options in (("init", settings | bound), ("bound", bound)):
        words = ["veilmatch", name, "GALLERY"]
        for keyword, value in options.items():
            if value is not None:
                words += [flag_name(keyword), str(value)]
        commands[name] = shlex.join(words)
    return commands


def _rate(rate: float) -> str:
    """Always a percentage, with no exponent, so that any two can be compared at a glance."""
    return f"{Decimal(f'{100 * rate:.3g}'):f}%"
