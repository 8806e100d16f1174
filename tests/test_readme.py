"""The README's Python example runs as written."""

import re

from conftest import ROOT
from veilmatch import Gallery


def test_the_example_runs(tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert Gallery.open("team").ids() == ["alice", "bob"]
