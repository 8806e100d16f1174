"""Private biometric matching: no single server sees a template, a probe or a score.

Start with `Gallery.create`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "BusyError",
    "Calibration",
    "ConfigError",
    "ConflictError",
    "CorruptionError",
    "Cost",
    "DuplicateIdError",
    "Embeddings",
    "EnrollmentReport",
    "EnvelopeError",
    "Error",
    "ForbiddenError",
    "FormatError",
    "Gallery",
    "GalleryExistsError",
    "GalleryNotFoundError",
    "IdError",
    "Identification",
    "LimitError",
    "LockedError",
    "ModelError",
    "NotUniqueError",
    "OutOfSyncError",
    "OverBudgetError",
    "PartyCost",
    "ProtocolError",
    "SampleError",
    "SealedVerification",
    "Sealer",
    "SettingError",
    "SourceError",
    "Spec",
    "SpecError",
    "StorageError",
    "TamperingError",
    "TemplateError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnknownIdError",
    "UnsettledError",
    "Usage",
    "UsageError",
    "Verification",
    "admin",
    "calibrate",
    "configure",
    "deploy",
    "embed",
    "fit_eigenfaces",
    "gate",
    "iris",
    "kernels",
    "login",
    "mpc",
    "reference",
    "serve",
]

if TYPE_CHECKING:
    from . import admin, gate, iris, login, mpc, reference
    from ._calibration import calibrate
    from ._calibration.result import Calibration
    from ._common.results import (
        Cost,
        EnrollmentReport,
        Identification,
        PartyCost,
        SealedVerification,
        Usage,
        Verification,
    )
    from ._common.settings import configure, kernels
    from ._gallery.gallery import Gallery
    from ._gallery.sealer import Sealer
    from ._ingest.embedding import embed, fit_eigenfaces
    from ._ingest.export import Embeddings
    from ._spec.spec import Spec
    from .admin import deploy, serve
    from .errors import *

    __version__: str
else:
    # These load on first use, because numpy alone takes longer to import than `--help` should.
    _HOMES = {
        "Calibration": "_calibration",
        "Embeddings": "_ingest.export",
        "Gallery": "_gallery.gallery",
        "Sealer": "_gallery.sealer",
        "Spec": "_spec.spec",
        "calibrate": "_calibration",
        "configure": "_common.settings",
        "deploy": "admin",
        "embed": "_ingest.embedding",
        "fit_eigenfaces": "_ingest.embedding",
        "kernels": "_common.settings",
        "serve": "admin",
    }

    def __getattr__(name):
        if name == "__version__":
            return import_module("._core", __name__).VERSION
        if name in ("admin", "errors", "gate", "iris", "login", "mpc", "reference"):
            return import_module(f".{name}", __name__)
        if name in __all__:
            home = _HOMES.get(name, "errors" if name.endswith("Error") else "_common.results")
            return getattr(import_module(f".{home}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__, "__version__"})
