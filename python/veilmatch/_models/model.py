"""What a model is: how its templates are compared, and how to get them from a sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .._sources.source import Medium


@dataclass(frozen=True)
class Options:
    """What the user chose. It can be sent to another process."""

    #: The file or folder of weights, if the user named one.
    weights: str | None = None
    #: Whether to take the largest of several faces, instead of refusing the photo.
    largest_face: bool = False


class Extractor(Protocol):
    """A loaded model. It uses one core; each worker has its own."""

    def extract(self, path: str, *, enrolling: bool) -> NDArray[np.float32]:
        """The templates in one file, with shape (templates, dim). A probe is always one.

        Raises a `veilmatch.Error` that names the file.
        """


@dataclass(frozen=True)
class Model:
    #: What a gallery records.
    name: str
    dim: int
    metric: str
    #: The default, in the metric's own direction, if there is one.
    threshold: float | None
    #: What it reads. None for a model that runs elsewhere, whose embeddings users bring.
    medium: Medium | None = None
    #: Imports the libraries and finds the weights, or raises a `ModelError` with the remedy. It is
    #: sent to workers, so it must be picklable.
    load: Callable[[Options], Extractor] | None = None
    #: The usual threshold under other metrics than its own.
    other_thresholds: tuple[tuple[str, float], ...] = ()
    #: No template is shorter or longer than these, if that is known.
    min_norm: float | None = None
    max_norm: float | None = None
    #: How many templates enrolling one sample adds.
    templates_per_sample: int = 1
