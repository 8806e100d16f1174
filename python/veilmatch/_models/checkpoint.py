"""The tensors of a checkpoint in PyTorch's first format, read as data and without PyTorch.

The file is five pickles (a mark, a version, the byte order, the object, the names of its
storages), and then each storage as a count of 8 bytes and that many values.
"""

import io
import math
import re
from collections import OrderedDict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._sources.files import Fault
from .._sources.readers.pickles import Call, Unpickler
from .._sources.readers.records import MISFITS
from ..errors import ModelError

_NAMES = re.compile(r"torch\.FloatStorage|torch\._utils\._rebuild_tensor_v2")


class _Unpickler(Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        ordered = (module, name) == ("collections", "OrderedDict")
        return OrderedDict if ordered else super().find_class(module, name)

    def persistent_load(self, description: object) -> object:
        return description


def read_tensors(content: bytes, section: str) -> dict[str, NDArray[np.float32]]:
    """The contiguous float32 tensors under one key, of a file whose hash has been checked."""
    file = io.BytesIO(content)
    try:
        *_, checkpoint, names = [_Unpickler(file, _NAMES).load() for _ in range(5)]
        storages = {}
        for name in names:
            size = 4 * int.from_bytes(file.read(8), "little")
            data = file.read(size)
            if not isinstance(name, str) or len(data) < size:
                raise ValueError
            storages[name] = np.frombuffer(data, "<f4")
        return {key: _tensor(call, storages) for key, call in checkpoint[section].items()}
    except Fault as fault:
        raise ModelError(f"the checkpoint {fault.problem}") from None
    except (MemoryError, *MISFITS):
        raise ModelError("the checkpoint is damaged, or not one of float32 tensors") from None


def _tensor(call: Call, storages: dict[str, NDArray[np.float32]]) -> NDArray[np.float32]:
    (_, _, name, *_), offset, shape, strides, *_ = call.arguments
    counts = (offset, *shape, *strides)
    if not isinstance(name, str) or len(counts) > 64:
        raise ValueError
    if not all(type(count) is int and count >= 0 for count in counts):
        raise ValueError
    tensor = storages[name][offset : offset + math.prod(shape)].reshape(shape)
    steps = zip(shape, strides, tensor.strides, strict=True)
    if any(size > 1 and 4 * stride != step for size, stride, step in steps):
        raise ValueError
    return tensor
