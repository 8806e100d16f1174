"""Libraries that only some users need, and the command that installs each."""

import os
import shlex
import sys
from importlib import import_module
from types import ModuleType

from ..errors import ModelError

#: As in pyproject.toml.
EXTRAS: dict[str, tuple[str, ...]] = {
    "face": (
        "dlib-bin",
        "huggingface_hub",
        "onnx",
        "onnxruntime",
        "opencv-python-headless",
        "pi-heif",
        "pillow",
        "threadpoolctl",
    ),
    "voice": (
        "huggingface_hub",
        "kaldi-native-fbank",
        "onnx",
        "onnxruntime",
        "soundfile",
        "soxr",
        "webrtcvad-wheels",
    ),
    "tables": ("pyarrow",),
    "plot": ("matplotlib",),
    "cluster": ("ray",),
}
#: What stops a library from reporting to its makers. It must be set before the import.
NO_TELEMETRY = {
    "huggingface_hub": {"HF_HUB_DISABLE_TELEMETRY": "1"},
    "onnxruntime": {"ORT_DISABLE_TELEMETRY": "1"},
    # With only the first, Ray still reports that its reports are off.
    "ray": {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""},
}


def require(module: str, extra: str) -> ModuleType:
    """Imports a module that comes with `extra`, such as "face", with its telemetry off."""
    os.environ.update(NO_TELEMETRY.get(module.partition(".")[0], {}))
    try:
        return import_module(module)
    except (ImportError, OSError) as cause:
        absent = isinstance(cause, ModuleNotFoundError)
        problem = "is not installed" if absent else f"cannot be loaded ({cause})"
        # No index has Veilmatch, and installing from the checkout would build the core again.
        command = pip_install(*EXTRAS[extra])
        raise ModelError(
            f"this needs {module}, which {problem}; for the [{extra}] extra, run: {command}"
        ) from cause


def pip_install(*arguments: str) -> str:
    """A command that installs into the environment that is running."""
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])
