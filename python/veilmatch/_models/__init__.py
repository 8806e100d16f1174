"""Turning photos and recordings into templates. To add a model, see `catalogue`.

The catalogue loads on first use, since a gallery with no model never needs it.
"""

from .model import Model


def find(name: str, weights: str | None = None) -> Model:
    """The model with this name, or in this file. Its weights are not loaded."""
    from .catalogue import look_up

    return look_up(name, weights)


def listed(name: str) -> Model | None:
    """The catalogue's model that a file means by a name such as "deepface:vggface", if any."""
    from .catalogue import MODELS

    return next((model for model in MODELS.values() if same(model.name, name)), None)


def same(first: str, second: str) -> bool:
    return _letters(first) == _letters(second)


def _letters(name: str) -> str:
    return name.lower().removeprefix("deepface:").replace("-", "").replace("_", "")
