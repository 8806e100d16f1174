"""Running a model in this process, which is either the user's own or one of its workers."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._common.children import working_directory
from .._text import printable
from ..errors import Error, ModelError, SampleError
from .model import Extractor, Model, Options
from .weights import FOLDER_VARIABLE

Outcome: TypeAlias = NDArray[np.float32] | Error

_MODELS_KEPT = 4


@dataclass(frozen=True)
class Job:
    """What to do with each file. Jobs are equal if one loaded model serves them both."""

    name: str
    options: Options
    #: As the user's environment is now, which may not be as it was when a worker started.
    weights_folder: str
    load: Callable[[Options], Extractor] = field(compare=False)
    enrolling: bool = field(compare=False)

    @classmethod
    def of(cls, model: Model, options: Options, enrolling: bool) -> Self:
        assert model.load
        directory = working_directory()
        if options.weights:
            options = replace(options, weights=str(directory / options.weights))
        folder = os.environ.get(FOLDER_VARIABLE, "")
        return cls(model.name, options, folder and str(directory / folder), model.load, enrolling)


def run(job: Job, path: str) -> Outcome:
    """One file's templates or error. A model that cannot load raises."""
    # The models' libraries are not safe to share between threads.
    with _lock:
        extractor = _loaded(job)
        try:
            return extractor.extract(path, enrolling=job.enrolling)
        except Error as error:
            # A missing library that only this format needs is reported without the file.
            name = printable(path)
            return error if name in str(error) else type(error)(f"{name}: {error}")
        # Decoders and models raise whatever they like at odd files.
        except Exception as cause:
            reason = printable(f"{type(cause).__name__}: {cause}")
            return SampleError(f"{printable(path)}: the model {job.name} failed on it ({reason})")


@lru_cache(_MODELS_KEPT)
def _loaded(job: Job) -> Extractor:
    try:
        return job.load(job.options)
    except Error:
        raise
    except Exception as cause:
        reason = printable(f"{type(cause).__name__}: {cause}")
        raise ModelError(f"the model {job.name} cannot be loaded ({reason})") from cause


def _new_lock() -> None:
    global _lock
    _lock = threading.Lock()


_lock = threading.Lock()
# A fork may come while another thread holds it.
os.register_at_fork(after_in_child=_new_lock)


def prepare(job: Job) -> None:
    """Loads the model in a worker."""
    os.environ[FOLDER_VARIABLE] = job.weights_folder
    _loaded(job)
