"""The user's own model: an ONNX network, or a basis of eigenfaces.

Users type `net.onnx,channels=bgr`. A gallery records the file's hash and every setting, as in
`onnx:HASH,dim=512,align=arcface,channels=bgr,pixels=-1..1`, so all its clients compute alike.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

from .._common.extras import require
from .._text import printable, quoted
from ..errors import ModelError
from . import eigenfaces, own_face, own_voice
from .kept import HASH_DIGITS, Kept, hash_of, read_file
from .model import Extractor, Model, Options
from .onnx_network import open_session

_SUFFIX = ".onnx"
_RECORDED = re.compile(rf"onnx:([0-9a-f]{{{HASH_DIGITS}}}),dim=([1-9][0-9]{{0,8}})(,.*)?")
_TYPED = re.compile(r"(.*\.onnx|onnx)(,[^/]*)?", re.IGNORECASE | re.DOTALL)
_EIGENFACES = re.compile(r"eigenfaces(:.*)?|.*\.eigenfaces", re.IGNORECASE | re.DOTALL)


def claims(name: str) -> bool:
    """Whether `name` is one for `model_of`."""
    return any(pattern.fullmatch(name) for pattern in (_RECORDED, _TYPED, _EIGENFACES))


def model_of(name_or_path: str, weights: str | None) -> Model:
    """A recorded name needs no file until the model is loaded."""
    if _EIGENFACES.fullmatch(name_or_path):
        return eigenfaces.model_of(name_or_path, weights)
    if recorded := _RECORDED.fullmatch(name_or_path):
        kept = Kept(recorded[1], _SUFFIX, read=_self_contained)
        return _model(kept, int(recorded[2]), _parse_settings(recorded[3]))
    typed = _TYPED.fullmatch(name_or_path)
    path, settings = (typed[1], _parse_settings(typed[2])) if typed else (name_or_path, {})
    if path.lower() != "onnx":
        return _inspect(path, settings)
    if weights is None:
        raise ModelError("give the ONNX file itself as the model, such as --model net.onnx")
    return _inspect(weights, settings)


def _inspect(path: str, settings: dict[str, str]) -> Model:
    name, network = printable(path), _self_contained(path)
    session = _open(network, name)
    if not session.get_inputs():
        raise ModelError(f"{name}: takes no input; export the network with one")
    if len(session.get_inputs()[0].shape) > 3:
        dim, settings = own_face.describe(session, name, settings)
    elif settings:
        raise ModelError(f"{name}: takes recordings, and the settings are only for photos")
    else:
        dim = own_voice.dim_of(session, name)
    kept = Kept(hash_of(network), _SUFFIX, path, _self_contained)
    kept.keep(network)
    return _model(kept, dim, settings)


def _model(kept: Kept, dim: int, settings: dict[str, str]) -> Model:
    """A network for photos always has settings, and one for recordings never has."""
    stated = "".join(f",{key}={value}" for key, value in sorted(settings.items()))
    name, load = f"onnx:{kept.hash},dim={dim}{stated}", partial(_load, kept, settings)
    return Model(name, dim, "cosine", None, "image" if settings else "audio", load)


def _load(kept: Kept, settings: dict[str, str], options: Options) -> Extractor:
    name = printable(kept.seen_at or f"onnx:{kept.hash}")
    session = _open(kept.contents(options.weights), name)
    if settings:
        return own_face.FaceExtractor(session, name, settings, options)
    return own_voice.extractor(session, name)


def _parse_settings(text: str | None) -> dict[str, str]:
    settings: dict[str, str] = {}
    for setting in (text or "").lower().split(",")[1:]:
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals or key in settings:
            raise ModelError(
                f"{quoted(setting)}: give each setting of a model once, as name=value, "
                "such as net.onnx,channels=bgr"
            )
        settings[key] = value
    return settings


def _self_contained(path: str) -> bytes:
    """The file, with any weights that were exported beside it taken in, so the hash covers them."""
    contents = read_file(path)
    # Such weights are named under this key, and importing onnx takes over a second.
    if b"location" not in contents:
        return contents
    onnx = require("onnx", "face")
    try:
        network = onnx.load_model_from_string(contents)
        if not any(map(onnx.external_data_helper.uses_external_data, network.graph.initializer)):
            return contents
        onnx.load_external_data_for_model(network, str(Path(path).absolute().parent))
        return bytes(network.SerializeToString(deterministic=True))
    # Those of protobuf, of onnx and of the system share no base.
    except Exception as cause:
        raise _unusable(printable(path), cause) from cause


def _open(network: bytes, name: str) -> Any:
    try:
        return open_session(network, "face")
    except ModelError:
        raise
    except Exception as cause:
        raise _unusable(name, cause) from cause


def _unusable(name: str, cause: Exception) -> ModelError:
    return ModelError(
        f"{name}: is not a usable ONNX network ({printable(str(cause).strip()[:400])})"
    )
