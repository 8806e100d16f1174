"""The plaintext oracle: what a gallery must answer, computed with no secrecy at all."""

import numpy as np
from numpy.typing import NDArray

from ._common.arguments import PathName
from ._ingest.intake import Intake
from ._ingest.screening import all_rows, one_row
from ._sources.source import Rows, Templates
from ._spec.spec import Spec, compiled

__all__ = ["best", "decide", "quantize"]


def decide(
    spec: Spec,
    probe: Templates,
    templates: Templates,
    *,
    weights: PathName | None = None,
    largest_face: bool = False,
) -> NDArray[np.bool_]:
    """Whether `probe` matches each row of `templates`. A gallery's decision always equals this.

    A photo or recording among `templates` gives the rows that enrolling it would.
    """
    core, row = compiled(spec), one_row(spec, probe, "probe", weights, largest_face)
    return core.decide(row, _enrolled(spec, templates, weights, largest_face))


def best(
    spec: Spec,
    probe: Templates,
    templates: Templates,
    *,
    weights: PathName | None = None,
    largest_face: bool = False,
) -> int | None:
    """The row of `templates` that is closest to `probe`, if it matches; of equals, the first."""
    core, row = compiled(spec), one_row(spec, probe, "probe", weights, largest_face)
    return core.best(row, _enrolled(spec, templates, weights, largest_face))


def quantize(
    spec: Spec, templates: Templates, *, weights: PathName | None = None, largest_face: bool = False
) -> NDArray[np.int32]:
    """The integers that stand for `templates` in a gallery, with shape (rows, dim)."""
    return compiled(spec).quantize(_enrolled(spec, templates, weights, largest_face))


def _enrolled(spec: Spec, templates: Templates, weights: PathName | None, largest: bool) -> Rows:
    intake = Intake.of(spec, weights, largest)
    return all_rows(spec, intake, templates, "templates", enrolling=True, progress=False)
