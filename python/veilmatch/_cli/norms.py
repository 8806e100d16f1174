"""The command that finds the norm limits of a gallery."""

from contextlib import closing
from typing import Any

from .._spec.keywords import COVARIANCES
from .._text import counted
from ..errors import SourceError
from .options import FOR_SAMPLES, SAMPLE, passes
from .output import Output
from .parameters import AsJson, Sources

# Room for templates that are not among the samples: this share of the samples' range, and enough
# for half-precision files if all have one length.
_RANGE_MARGIN, _LEAST_MARGIN = 0.25, 0.01


@passes(*COVARIANCES, *SAMPLE, model=FOR_SAMPLES)
def norms(sources: Sources, as_json: AsJson = False, **keywords: Any) -> None:
    """Find the --min-norm and --max-norm that suit some samples.

    A deployment under inner-product, euclidean or mahalanobis needs them to refuse made-up probes.
    """
    import numpy as np

    from .._ingest.intake import Intake, options_of
    from .._sources.source import BadRecord, Source
    from .._spec.whitening import whitening

    with Output(as_json) as out:
        options = options_of(keywords["weights"], keywords["largest_face"])
        matrices = [keywords[name] for name in COVARIANCES]
        intake = Intake(None, keywords["model"], options, "the samples")
        usable, whitened, plain = [], [], []
        for item in intake.open(sources, "samples"):
            usable.append(item) if isinstance(item, Source) else out.error(item.error)
        with closing(intake.read(usable, enrolling=True)) as streams:
            for record in (record for stream in streams for record in stream):
                if isinstance(record, BadRecord):
                    out.error(record.error)
                    continue
                rows = record.rows[np.isfinite(record.rows).all(axis=1)].astype(np.float64)
                plain += np.linalg.norm(rows, axis=1).tolist()
                if any(matrices):
                    rows = rows @ whitening(rows.shape[1], *matrices).T
                whitened += np.linalg.norm(rows, axis=1).tolist()
        if not plain:
            raise SourceError("there are no usable samples")
        least, most = max(min(whitened) / 2, min(whitened) - _margin(whitened)), max(plain)
        least, most = float(f"{least:.4g}"), float(f"{most + _margin(plain):.4g}")
        text = (
            f"These {counted(len(plain), 'template')} fit, with a margin:\n"
            f"  --min-norm {least:g} --max-norm {most:g}\n"
            "Give those to init, party found or bound. Under inner-product, give only --max-norm."
        )
        out.result(text, templates=len(plain), min_norm=least, max_norm=most)


def _margin(lengths: list[float]) -> float:
    return max(_RANGE_MARGIN * (max(lengths) - min(lengths)), _LEAST_MARGIN * max(lengths))
