"""WeSpeaker's ResNet34, trained on VoxCeleb with a large margin."""

from .._text import printable
from .model import Extractor, Model, Options
from .onnx_network import open_session
from .own_voice import extractor
from .weights import Hub, WeightsFile

WEIGHTS = WeightsFile(
    "wespeaker",
    "voxceleb_resnet34_LM.onnx",
    Hub("Wespeaker/wespeaker-voxceleb-resnet34-LM", extra="voice"),
    sha256="7bb2f06e9df17cdf1ef14ee8a15ab08ed28e8d0ef5054ee135741560df2ec068",
)


def _load(options: Options) -> Extractor:
    path = WEIGHTS.locate(options.weights)
    return extractor(open_session(path.read_bytes(), "voice"), printable(str(path)))


# The threshold is not measured; docs/guide/voices.md says where it comes from.
MODEL = Model(name="wespeaker", dim=256, metric="cosine", threshold=0.5, medium="audio", load=_load)
