"""Parquet files, pickles and Kaldi archives, for the tests of their readers."""

import pickle
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from support.reading import IDS, ROWS

LISTS = ROWS.tolist()
WIDE = {f"d{at}": column for at, column in enumerate(ROWS.T)}
KEYS = ["007", "Zoë-1", "山田", "NA"]


def parquet(folder, columns, metadata=None, **options):
    pq.write_table(pa.table(columns, metadata=metadata), folder / "table", **options)
    return folder / "table"


TABLES = {
    "list": {"id": IDS, "embedding": LISTS},
    "large list": {"ID": IDS, "v": pa.array(LISTS, pa.large_list(pa.float64()))},
    "fixed size": {"name": IDS, "vector": pa.array(LISTS, pa.list_(pa.float64(), 12))},
    "tensor": {"id": IDS, "embedding": pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS)},
    "text": {"id": IDS, "embedding": list(map(str, LISTS))},
    "categories": {"id": pa.array(IDS).dictionary_encode(), "embedding": LISTS},
    "columns": {"id": IDS} | WIDE,
    "pandas index": WIDE | {"__index_level_0__": IDS},
    "pandas row numbers": {"label": IDS} | WIDE | {"__index_level_0__": [9, 4, 6, 1]},
    "other columns": {
        "area": [{"x": 1, "y": 2}] * 4,
        "bbox": [[1, 2, 3, 4]] * 4,
        "embedding": LISTS,
        "id": IDS,
        "score": [0.5] * 4,
    },
}


def pickled(photos, protocol=pickle.HIGHEST_PROTOCOL):
    records = [
        {"identity": identity, "hash": "0f", "embedding": embedding, "target_x": np.int32(3)}
        for identity, embedding in photos
    ]
    return pickle.dumps(records, protocol)


PHOTOS = [(f"db/{id}/1.jpg", row) for id, row in zip(IDS, LISTS, strict=True)]


def binary(array):
    kind = {4: b"F", 8: b"D"}[array.itemsize] + {1: b"V ", 2: b"M "}[array.ndim]
    sizes = b"".join(struct.pack("<bi", 4, size) for size in array.shape)
    return b"\0B" + kind + sizes + array.tobytes()


def text(array):
    rows = [" ".join(map(str, row)) for row in np.atleast_2d(array).tolist()]
    return (" [ " if array.ndim == 1 else " [\n  ").encode() + "\n  ".join(rows).encode() + b" ]\n"


def archive(arrays, form, keys=KEYS):
    """The bytes of an ark, and where each of its values starts."""
    data, offsets = b"", []
    for key, array in zip(keys, arrays, strict=True):
        data += f"{key} ".encode()
        offsets.append(len(data))
        data += form(array)
    return data, offsets


def pushed(value):
    return pickle.dumps(value, 2)[2:-1]
