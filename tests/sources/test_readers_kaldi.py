"""Kaldi's archives."""

import errno
import struct

import numpy as np
import pytest

from support.binary_files import KEYS, archive, binary, text
from support.reading import ROWS, read
from veilmatch._sources.readers import kaldi
from veilmatch.errors import LimitError, SourceError


@pytest.mark.parametrize("form", [binary, text])
@pytest.mark.parametrize("arrays", [ROWS, ROWS.astype(np.float32), ROWS[:, None]])
def test_kaldi(tmp_path, form, arrays):
    data, offsets = archive(arrays, form)
    assert read(tmp_path / "xvector", data).is_clean(KEYS, arrays.reshape(4, -1))
    (tmp_path / "x.ark").write_bytes(data)
    for target in (tmp_path / "x.ark", "x.ark", "/moved/x.ark"):
        lines = "".join(f"{key} {target}:{at}\r\n" for key, at in zip(KEYS, offsets, strict=True))
        assert read(tmp_path / "list", lines).is_clean(KEYS, arrays.reshape(4, -1))


@pytest.mark.parametrize("form", [binary, text])
def test_bad_kaldi_records(tmp_path, form):
    data, _ = archive([ROWS[0, :5], ROWS[:2], *ROWS], form, ["short", "frames", *KEYS])
    result = read(tmp_path / "x.ark", data)
    assert "has 5 numbers" in result.bad.pop(1)
    assert "matrix of 2 rows" in result.bad.pop(2)
    assert result.is_clean(KEYS)


@pytest.mark.parametrize("form", [binary, text])
def test_only_ascii_spaces_end_a_key(tmp_path, form):
    keys = ["山田\u3000太郎", "ann\xa0", "ann", "bo"]
    data, offsets = archive(ROWS, form, keys)
    assert read(tmp_path / "xvector", data).is_clean(keys)
    lines = "".join(f"{key} x.ark:{at}\n" for key, at in zip(keys, offsets, strict=True))
    (tmp_path / "x.ark").write_bytes(data)
    assert read(tmp_path / "list", lines).is_clean(keys)


def test_a_tab_may_follow_a_key(tmp_path):
    data = archive(ROWS, binary)[0].replace(b" \0B", b"\t\0B")
    assert read(tmp_path / "xvector", data).is_clean(KEYS)


def test_a_failed_read_keeps_its_line(tmp_path, monkeypatch):
    def fail_at_first(file):
        monkeypatch.undo()
        raise OSError(errno.EIO, "Input/output error")

    data, offsets = archive(ROWS, binary)
    (tmp_path / "x.ark").write_bytes(data)
    monkeypatch.setattr(kaldi, "_binary_vector", fail_at_first)
    lines = "".join(f"{key} x.ark:{at}\n" for key, at in zip(KEYS, offsets, strict=True))
    result = read(tmp_path / "list", lines)
    assert "x.ark: cannot be read: Input/output error" in result.bad.pop(1)
    assert result.is_clean(KEYS[1:], ROWS[1:])


def test_a_damaged_ark(tmp_path):
    with pytest.raises(SourceError, match="record 4: the archive ends inside a vector"):
        read(tmp_path / "x.ark", archive(ROWS, binary)[0][:-1])
    with pytest.raises(LimitError, match="65,536"):
        read(tmp_path / "x.ark", b"a \0BFV " + struct.pack("<bi", 4, 2**31 - 1))
    assert "cut short" in read(tmp_path / "x.ark", archive(ROWS, text)[0][:-9]).bad[4]


def test_bad_scp_lines(tmp_path):
    (tmp_path / "x.ark").write_bytes(archive(ROWS, binary)[0])
    causes = {
        f"a mkdir {tmp_path}/ran |": "a shell pipe, which is never run",
        "b -": "a shell pipe",
        "c": "names no archive",
        "d gone.ark:4": "is not there",
        "e x.ark:4": "belongs to another key",
        f"f {tmp_path}/x.ark:9": "no vector starts here",
        "g x.ark:99999": "past the end",
        "h x.ark:4[0:3]": "a range",
        f"i {tmp_path}:4": "not a regular file",
    }
    result = read(tmp_path / "list", "\n".join([*causes, "007 x.ark:4"]))
    for line, cause in enumerate(causes.values(), 1):
        assert cause in result.bad.pop(line)
    assert result.is_clean(["007"], ROWS[:1])
    assert not (tmp_path / "ran").exists()
