"""The plaintext oracle: what a gallery must answer, computed with no secrecy at all."""

import numpy as np
from numpy.typing import NDArray

from ._screening import all_rows, one_row
from ._sources import Templates
from .spec import Spec, compiled


def decide(spec: Spec, probe: Templates, templates: Templates) -> NDArray[np.bool_]:
    """Whether `probe` matches each row of `templates`. A gallery's decision always equals this."""
    core = compiled(spec)
    return core.decide(one_row(core, probe, "probe"), all_rows(core, templates, "templates"))


def quantize(spec: Spec, templates: Templates) -> NDArray[np.int32]:
    """The integers that stand for `templates` in a gallery, with shape (rows, dim)."""
    core = compiled(spec)
    return core.quantize(all_rows(core, templates, "templates"))
