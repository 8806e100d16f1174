"""PyTorch's checkpoints."""

import os
import pickle
import struct

import numpy as np
import pytest

from support.binary_files import pushed
from veilmatch._models.checkpoint import read_tensors
from veilmatch.errors import ModelError


def checkpoint(offset=2, shape=(2, 3), strides=(3, 1), stored=8):
    """As `torch.save` writes a tensor that is a view of the numbers 0 to 7."""
    storage = b"(%bctorch\nFloatStorage\n%b%bK\x08NtQ" % tuple(map(pushed, ["storage", "0", "cpu"]))
    place = b"".join(map(pushed, [offset, shape, strides]))
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + place + b"tR"
    state = pushed("state") + b"ccollections\nOrderedDict\n)R" + pushed("w") + tensor + b"s}b"
    whole = b"\x80\x02}(" + state + pushed("optimiser") + pushed({2**40: 1}) + b"u."
    values = struct.pack("<Q", 8) + np.arange(stored, dtype="<f4").tobytes()
    return pickle.dumps(0, 2) * 3 + whole + pickle.dumps(["0"], 2) + values


def test_a_checkpoint():
    assert read_tensors(checkpoint(), "state")["w"].tolist() == [[2, 3, 4], [5, 6, 7]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (b"\x80\x04\x8e" + struct.pack("<Q", 2**50), "damaged"),
        (checkpoint(strides=(1, 2)), "damaged"),
        (checkpoint(offset=-8), "damaged"),
        (checkpoint(offset=3), "damaged"),
        (checkpoint(offset=0, stored=7), "damaged"),
        (pickle.dumps(os.getcwd), "getcwd', which could run code"),
    ],
    ids=["empty", "length", "transposed", "before", "beyond", "cut short", "code"],
)
def test_a_bad_checkpoint(content, cause):
    with pytest.raises(ModelError, match=cause):
        read_tensors(content, "state")
