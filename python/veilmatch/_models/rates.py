"""The error rates of the built-in models, as `scripts/error_rates.py` measured them."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files


@dataclass(frozen=True)
class ErrorRates:
    """How one way of comparing a model's templates errs at each threshold."""

    metric: str
    #: A threshold, its false-match rate for each enrolled template, and its miss rate, from the
    #: loosest to the strictest. The false-match rate is an upper confidence limit, and a voice's
    #: is that of its worst channel. It is never zero, and it falls from each row to the next.
    rows: tuple[tuple[float, float, float], ...]
    #: The largest gallery for which the rows can hold false hits to 1% of searches.
    templates: int
    #: The threshold of a verification.
    default: float
    #: With a centre m, the score of the unit vectors x and y is <x - m, y - m>.
    centre: tuple[float, ...] | None = None


@cache
def measured(model_name: str) -> tuple[ErrorRates, ...]:
    """Empty for a model that has not been measured."""
    models = json.loads(files("veilmatch").joinpath("data", "rates.json").read_bytes())
    return tuple(
        ErrorRates(
            entry["metric"],
            tuple(map(tuple, entry["rows"])),
            entry["templates"],
            entry["default"],
            tuple(entry["centre"]) if "centre" in entry else None,
        )
        for entry in models.get(model_name, ())
    )
