"""Turning photos and recordings into templates. To add a model, see `catalogue`."""

from .model import Model


def find(name: str, weights: str | None = None) -> Model:
    """The model with this name, or in this file. Nothing is loaded."""
    # The models' modules import `_sources`, which imports this package.
    from .catalogue import look_up

    return look_up(name, weights)
