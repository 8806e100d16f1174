"""Pickles: each input is read as DeepFace's file, and as a PyTorch checkpoint."""

import pickle
import pickletools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from _harness import IDS, ROWS, Outcome, fuzz, read, saved, tighter_limits

from veilmatch import Error
from veilmatch._models.checkpoint import read_tensors
from veilmatch._sources.readers.confinement import limited_child


def _pushed(value: object) -> bytes:
    return pickletools.optimize(pickle.dumps(value, 2))[2:-1]


def _checkpoint() -> bytes:
    """As `torch.save` writes {"state": OrderedDict(weight=ROWS), "steps": {7: 1}}."""
    storage = b"(%bctorch\nFloatStorage\n%b%b%bNtQ" % tuple(
        map(_pushed, ("storage", "0", "cpu", ROWS.size))
    )
    ordered = b"ccollections\nOrderedDict\n)R"
    place = b"".join(map(_pushed, (0, ROWS.shape, (ROWS.shape[1], 1), False)))
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + place + ordered + b"tR"
    state = _pushed("state") + ordered + _pushed("weight") + tensor + b"s}b"
    whole = b"\x80\x02}(" + state + _pushed("steps") + _pushed({7: 1}) + b"u."
    head = (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})
    pickles = [*(pickle.dumps(value, 2) for value in head), whole, pickle.dumps(["0"], 2)]
    return b"".join([*pickles, ROWS.size.to_bytes(8, "little"), ROWS.astype("<f4").tobytes()])


def seeds() -> Iterator[bytes]:
    paths = [f"db/{id}/1.jpg" for id in IDS]
    for protocol in (0, 2, 4, 5):
        for vectors in (ROWS.tolist(), list(ROWS.astype(np.float32)), list(map(list, ROWS))):
            photos = zip(paths, vectors, strict=True)
            records = [{"identity": path, "embedding": v, "target_x": 3} for path, v in photos]
            yield pickle.dumps(records, protocol)
    yield pickle.dumps([[f"C:\\{id}.png", [1, *ROWS[0].tolist()], 1, 2] for id in IDS], 3)
    yield pickle.dumps([(id, tuple(ROWS[0].tolist())) for id in IDS], 1)
    yield _checkpoint()


def check(data: bytes) -> Outcome:
    photos = read(path := saved("representations_facenet.pkl", data))
    weights = Outcome()
    # The product loads only checkpoints whose hash it knows, and so needs no child for them.
    with suppress(Error), tighter_limits(), limited_child(path, 0) as child:
        weights.rows += child.call(read_tensors, data, "state").values()
    assert all(tensor.dtype == np.float32 for tensor in weights.rows)
    return weights if weights.rows else photos


if __name__ == "__main__":
    fuzz(seeds, check)
