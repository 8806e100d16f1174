"""Turning photos and recordings into templates. To add a model, see `catalogue`.

The catalogue loads on first use, since a gallery with no model never needs it.
"""

from dataclasses import replace

from .._sources.model_names import IRIS_VERSION, same_model
from .._text import quoted
from ..errors import ModelError
from .model import Model


def find(name: str, weights: str | None = None) -> Model:
    """The model with this name, or in this file. Its weights are not loaded."""
    from . import catalogue, own

    if model := listed(name):
        return model
    if own.claims(name):
        return own.model_of(name, weights)
    raise ModelError(
        f"there is no model {quoted(name)}; give one of {', '.join(catalogue.MODELS)}, "
        "or the path of a .onnx or .eigenfaces file. For any other model's embeddings, give their "
        "dimension, metric and bound instead"
    )


def listed(name: str | None) -> Model | None:
    """The catalogue's model that a file means by a name such as "deepface:vggface", if any."""
    if not name:
        return None
    from .catalogue import MODELS

    if version := IRIS_VERSION.fullmatch(name):
        base = MODELS[version[1]]
        return base if same_model(base.name, name) else replace(base, name=name)
    return next((model for model in MODELS.values() if same_model(model.name, name)), None)
