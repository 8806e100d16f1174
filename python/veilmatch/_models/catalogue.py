"""The models that are known by name. A new one needs only a row here."""

from . import dlib_faces, fingercode, ge2e, sface, wespeaker
from .model import Model

_BUILT_IN = (
    sface.MODEL,
    dlib_faces.MODEL,
    wespeaker.MODEL,
    ge2e.MODEL,
    ge2e.TELEPHONE_MODEL,
    fingercode.MODEL,
)

# Users run these themselves. The thresholds are the ones published for 1:1, by DeepFace,
# SpeechBrain and iris-mpc.
_ELSEWHERE = (
    Model("arcface", 512, "cosine", 0.32),
    Model("buffalo_l", 512, "cosine", 0.45),
    # DeepFace crops and scales a face in its own way, so these are not `dlib` and `sface`.
    Model("deepface-dlib", 128, "cosine", 0.93, other_thresholds=(("euclidean", 0.6),)),
    Model("deepface-sface", 128, "cosine", 0.407),
    Model("facenet", 128, "cosine", 0.60),
    Model("facenet512", 512, "cosine", 0.70),
    Model("ghostfacenet", 512, "cosine", 0.35),
    Model("vgg-face", 4096, "cosine", 0.32),
    Model("ecapa", 192, "cosine", 0.25),
    Model("open-iris", 16_384, "masked-hamming", 0.345),
    Model("iris-mpc", 12_800, "masked-hamming", 0.345),
)

MODELS = {model.name: model for model in (*_BUILT_IN, *_ELSEWHERE)}
