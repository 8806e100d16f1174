"""What holds for every binary format: odd numbers, and damage anywhere."""

import json

import numpy as np
import pytest

from support.binary_files import LISTS, PHOTOS, TABLES, archive, binary, parquet, pickled
from support.reading import IDS, ROWS, read
from veilmatch.errors import Error

SIGNALLING_NAN = np.array([0x7F80_0001] * 12, np.uint32).view(np.float32)


@pytest.mark.parametrize("format", ["ark", "pickle", "parquet"])
@pytest.mark.usefixtures("unconfined")
def test_a_signalling_nan_is_widened_in_silence(tmp_path, format):
    path = tmp_path / f"x.{format}"
    if format == "ark":
        path.write_bytes(archive([SIGNALLING_NAN, ROWS[0]], binary, "ab")[0])
    elif format == "pickle":
        path.write_bytes(pickled([("a.jpg", SIGNALLING_NAN)]))
    else:
        path = parquet(tmp_path, {"d0": SIGNALLING_NAN, "d1": ROWS[0]})
    assert np.isnan(read(path).rows[0][0])


@pytest.mark.parametrize("suffix", [".parquet", ".pkl", ".ark", ".json", ".csv"])
def test_damage_anywhere_gives_a_message(tmp_path, suffix):
    pairs = list(zip(IDS, LISTS, strict=True))
    whole = {
        ".parquet": parquet(tmp_path, TABLES["list"]).read_bytes(),
        ".pkl": pickled([*PHOTOS, ("db/x.jpg", ROWS[0])]),
        ".ark": archive(ROWS, binary)[0],
        ".json": json.dumps([{"id": id, "embedding": row} for id, row in pairs]).encode(),
        ".csv": "".join(f'{id},"{row}"\n' for id, row in pairs).encode(),
    }[suffix]
    rng, faults = np.random.default_rng(0), []
    for at in rng.integers(len(whole), size=150):
        for data in (whole[:at], whole[:at] + rng.bytes(1) + whole[at + 1 :]):
            try:
                faults += read(tmp_path / f"x{suffix}", data).bad.values()
            except Error as error:
                faults.append(str(error))
    assert len(faults) > 100
    assert all(f"x{suffix}" in fault for fault in faults)
