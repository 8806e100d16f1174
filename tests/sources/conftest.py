"""What the readers' tests share."""

import pytest

from veilmatch._sources.readers import confinement


@pytest.fixture
def unconfined(monkeypatch):
    """The readers run in this process, where a test can patch them and sees their warnings."""
    monkeypatch.setattr(confinement, "_stream", lambda read, _, *arguments: read(*arguments))
