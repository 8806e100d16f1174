"""Turning photos and recordings into templates. To add a model, see `catalogue`.

The catalogue loads on first use, since a gallery with no model never needs it.
"""

import re
from dataclasses import replace

from .model import Model

#: The model of `DeepFace.represent`'s output, which does not say which of DeepFace's it is.
DEEPFACE_UNNAMED = "deepface"

_IRIS_VERSION = re.compile(r"(open-iris|iris-mpc):v\d+\.\d+")


def find(name: str, weights: str | None = None) -> Model:
    """The model with this name, or in this file. Its weights are not loaded."""
    from .catalogue import look_up

    return look_up(name, weights)


def listed(name: str) -> Model | None:
    """The catalogue's model that a file means by a name such as "deepface:vggface", if any."""
    from .catalogue import MODELS

    if version := _IRIS_VERSION.fullmatch(name):
        base = MODELS[version[1]]
        return base if same(base.name, name) else replace(base, name=name)
    return next((model for model in MODELS.values() if same(model.name, name)), None)


def same(first: str, second: str) -> bool:
    return _letters(first) == _letters(second)


def is_iris_version(name: str) -> bool:
    """Whether it stands for iris codes of another version than open-iris's default."""
    return _IRIS_VERSION.fullmatch(name) is not None


def _letters(name: str) -> str:
    name = name.lower().removesuffix(":v0.1")
    if name not in ("deepface:dlib", "deepface:sface"):
        name = name.removeprefix("deepface:")
    return re.sub(r"[-_:]", "", name)
