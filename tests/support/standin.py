"""A model that is quick and does as it is told, in a module that a worker process can import."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from veilmatch import ModelError, SampleError
from veilmatch._models.model import Model

DIM = 8
_HEADER = b"P5 16 1 255\n"


def photo(path, order):
    """Writes a real image whose pixels spell a number below `DIM`, or one of the orders below."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(_HEADER + str(order).encode().ljust(16))
    return str(path)


class Extractor:
    def __init__(self, options):
        if options.weights and options.weights.endswith("missing"):
            raise ModelError("the stand-in's weights are missing")
        if options.weights and options.weights.endswith("fatal"):
            os._exit(3)
        self._options = options
        self._loaded_at = time.monotonic_ns() % 2**24

    def extract(self, path, *, enrolling):
        order = Path(path).read_bytes().removeprefix(_HEADER).decode().strip()
        Path(path).with_name(f".{Path(path).name}.read").touch()
        match order:
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            case "raise":
                raise IndexError("out of bounds")
            case "hang":
                time.sleep(3600)
            case "print":
                os.write(1, b"chatter\n")
            case "whoami":
                return np.array([[os.getpid(), self._loaded_at]], np.float32)
            case "crowd" if not self._options.largest_face:
                raise SampleError(f"{path}: has 2 faces")
            case "turned":
                return np.eye(DIM, dtype=np.float32)[: 3 if enrolling else 1]
        return np.eye(DIM, dtype=np.float32)[[int(order) if order.isdigit() else 0]]


def was_read(path):
    return Path(path).with_name(f".{Path(path).name}.read").exists()


MODEL = Model("standin", DIM, "cosine", 0.9, "image", Extractor)
