"""The tensors of a checkpoint in PyTorch's first format, read as data and without PyTorch.

The file is five pickles (a mark, a version, the byte order, the object, the names of its
storages), and then each storage as a count of 8 bytes and that many values.
"""

import io
import math
import pickle
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class _Tensor(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]


class _DataOnly(pickle.Unpickler):
    """Imports nothing: the three names that a checkpoint uses stand for plain containers."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", "FloatStorage":
                return None
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, shape, *_: _Tensor(storage, offset, shape)
        raise pickle.UnpicklingError(f"{module}.{name} is not data")

    def persistent_load(self, pid: Any) -> Any:
        return pid[2]


def read_tensors(content: bytes, section: str) -> dict[str, NDArray[np.float32]]:
    """The contiguous float32 tensors under one key of the checkpoint."""
    stream = io.BytesIO(content)
    *_, checkpoint, names = [_DataOnly(stream).load() for _ in range(5)]
    storages = {}
    for name in names:
        count = int.from_bytes(stream.read(8), "little")
        storages[name] = np.frombuffer(stream.read(4 * count), "<f4")
    return {
        key: storages[storage][offset : offset + math.prod(shape)].reshape(shape)
        for key, (storage, offset, shape) in checkpoint[section].items()
    }
