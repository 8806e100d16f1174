"""A face network in an ONNX file. Its input gives the size and layout, and the user the rest."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._text import printable, quoted
from ..errors import ModelError, SampleError
from .dlib_faces import LANDMARKS, FaceFinder
from .faces import Pixels, arcface_crop
from .images import read_image, resized
from .model import Options
from .onnx_network import FLOATS, OnnxNetwork

_SCALINGS: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "-1..1": lambda rgb: rgb / 127.5 - 1,
    "0..1": lambda rgb: rgb / 255,
    "0..255": lambda rgb: rgb,
    "imagenet": lambda rgb: (rgb / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225),
    "standardised": lambda rgb: (rgb - rgb.mean()) / max(rgb.std(), 1),
}
#: The first of each is the default, and is what InsightFace's networks take.
_CHOICES = {
    "align": ("arcface", "dlib", "none"),
    "channels": ("rgb", "bgr"),
    "pixels": tuple(_SCALINGS),
}
_SIDES = range(16, 1025)


def describe(session: Any, name: str, stated: Mapping[str, str]) -> tuple[int, dict[str, str]]:
    """The length of the embeddings, and every setting, with the defaults filled in."""
    network = _Network(session, name, stated)
    grey = np.full((network.height, network.width, 3), 128, np.uint8)
    return network.embed(grey).shape[1], network.settings


class _Network(OnnxNetwork):
    def __init__(self, session: Any, name: str, stated: Mapping[str, str]) -> None:
        super().__init__(session, name, FLOATS | {"tensor(uint8)": np.uint8}, "floats or bytes")
        self.settings = _settings(name, stated, takes_bytes=self._dtype is np.uint8)

        sizes = self._sizes
        if len(sizes) != 4 or sizes[0] not in (None, 1) or not {sizes[1], sizes[3]} & {1, 3}:
            raise ModelError(
                f"{name}: its input has shape {printable(str(self._input.shape))}; a face network "
                "must take (1, channels, height, width) or (1, height, width, channels), "
                "with 1 or 3 channels"
            )
        self._channels_first = sizes[1] in (1, 3)
        self._grey = sizes[1 if self._channels_first else 3] == 1
        self.height, self.width = self._size(sizes[2:] if self._channels_first else sizes[1:3])

    def embed(self, face: Pixels) -> NDArray[np.float32]:
        rgb = face.astype(np.float64)
        if self._grey:
            rgb = rgb @ np.array([[0.299], [0.587], [0.114]])
        values = _SCALINGS[self.settings["pixels"]](rgb)
        if self.settings["channels"] == "bgr":
            values = values[..., ::-1]
        if self._channels_first:
            values = values.transpose(2, 0, 1)
        output = self._run(values)
        if output.squeeze().ndim != 1:
            raise ModelError(
                f"{self._name}: its first output has shape {output.shape}; "
                "it must be one vector for a face"
            )
        return output.reshape(1, -1)

    def _size(self, fixed: list[int | None]) -> tuple[int, int]:
        stated = self.settings.get("size")
        height, width = (side or int(stated or 0) for side in fixed)
        if not (height and width):
            raise ModelError(
                f"{self._name}: takes pictures of any size; add the one that it was trained on "
                "to the model's name, such as ,size=112"
            )
        shape = f"{self._name}: takes {width} x {height} pixels"
        if height not in _SIDES or width not in _SIDES:
            raise ModelError(f"{shape}; each side must be from {_SIDES[0]} to {_SIDES[-1]}")
        if stated and not height == width == int(stated):
            raise ModelError(f"{shape}; leave out size={stated}")
        if self.settings["align"] == "dlib" and height != width:
            raise ModelError(f"{shape}, but align=dlib gives a square")
        if all(fixed):
            # One model has one name, however it was typed.
            self.settings.pop("size", None)
        return height, width


def _settings(name: str, stated: Mapping[str, str], *, takes_bytes: bool) -> dict[str, str]:
    choices = _CHOICES | ({"pixels": ("0..255",)} if takes_bytes else {})
    for key, value in stated.items():
        if key == "size":
            if value not in map(str, _SIDES):
                raise ModelError(f"{name}: size must be from {_SIDES[0]} to {_SIDES[-1]}")
        elif key not in choices:
            raise ModelError(
                f"{name}: {quoted(key)} is not a setting; they are {', '.join(choices)} and size"
            )
        elif value not in choices[key]:
            allowed = ", ".join(choices[key])
            raise ModelError(f"{name}: {key} must be one of {allowed}, not {quoted(value)}")
    return {key: values[0] for key, values in choices.items()} | dict(stated)


class FaceExtractor:
    def __init__(
        self, session: Any, name: str, stated: Mapping[str, str], options: Options
    ) -> None:
        self._network = _Network(session, name, stated)
        self._align = self._network.settings["align"]
        # The user's weights are the network, and may or may not hold dlib's landmarks too.
        if options.weights and not Path(options.weights, LANDMARKS.name).is_file():
            options = replace(options, weights=None)
        self._finder = None if self._align == "none" else FaceFinder(options)

    def extract(self, path: str, *, enrolling: bool) -> NDArray[np.float32]:
        width, height = self._network.width, self._network.height
        if self._finder is None:
            face = resized(read_image(path, longest=4 * max(width, height)), width, height)
        elif self._align == "dlib":
            face = self._finder.chip(path, width)
        else:
            face = arcface_crop(*self._finder.landmarks(path), width, height)
        template = self._network.embed(face)
        if not (np.isfinite(template).all() and template.any()):
            raise SampleError(f"{printable(path)}: the model gives zeros or NaN for this photo")
        return template
