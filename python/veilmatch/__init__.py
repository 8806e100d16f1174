"""Private biometric matching: no single server sees a template, a probe or a score.

Start with `Gallery.create`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import (
    CorruptionError,
    DuplicateIdError,
    Error,
    FormatError,
    GalleryExistsError,
    GalleryNotFoundError,
    IdError,
    LimitError,
    OutOfSyncError,
    ProtocolError,
    SettingError,
    SourceError,
    SpecError,
    StorageError,
    TemplateError,
    UnknownIdError,
    UsageError,
)

__all__ = [
    "CorruptionError",
    "Cost",
    "DuplicateIdError",
    "EnrollmentReport",
    "Error",
    "FormatError",
    "Gallery",
    "GalleryExistsError",
    "GalleryNotFoundError",
    "IdError",
    "Identification",
    "LimitError",
    "OutOfSyncError",
    "PartyCost",
    "ProtocolError",
    "SettingError",
    "SourceError",
    "Spec",
    "SpecError",
    "StorageError",
    "TemplateError",
    "UnknownIdError",
    "Usage",
    "UsageError",
    "Verification",
    "configure",
    "kernels",
    "reference",
]

if TYPE_CHECKING:
    from . import reference
    from .gallery import Gallery
    from .results import Cost, EnrollmentReport, Identification, PartyCost, Usage, Verification
    from .settings import configure, kernels
    from .spec import Spec

    __version__: str
else:
    # These load on first use, because numpy alone takes longer to import than `--help` should.
    _HOMES = {
        "Cost": "results",
        "EnrollmentReport": "results",
        "Gallery": "gallery",
        "Identification": "results",
        "PartyCost": "results",
        "Spec": "spec",
        "Usage": "results",
        "Verification": "results",
        "configure": "settings",
        "kernels": "settings",
    }

    def __getattr__(name):
        if name == "__version__":
            return import_module("._core", __name__).VERSION
        if name == "reference":
            return import_module(".reference", __name__)
        if name in _HOMES:
            return getattr(import_module(f".{_HOMES[name]}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__, "__version__"})
