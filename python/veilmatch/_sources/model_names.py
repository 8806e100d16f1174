"""The names by which files and users mean a model."""

import re

#: The model of `DeepFace.represent`'s output, which does not say which of DeepFace's it is.
DEEPFACE_UNNAMED = "deepface"

#: Iris codes of another version than open-iris's default.
IRIS_VERSION = re.compile(r"(open-iris|iris-mpc):v\d+\.\d+")


def same_model(first: str, second: str) -> bool:
    return _letters(first) == _letters(second)


def _letters(name: str) -> str:
    name = name.lower().removesuffix(":v0.1")
    if name not in ("deepface:dlib", "deepface:sface"):
        name = name.removeprefix("deepface:")
    return re.sub(r"[-_:]", "", name)
