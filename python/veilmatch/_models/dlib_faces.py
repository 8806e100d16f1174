"""dlib's face model: a HOG detector, five landmarks, and a ResNet of 128 outputs."""

from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._common.extras import require
from . import dlib_network
from .face_quality import check_quality
from .faces import Detector, Face, Pixels, find_face
from .kept import cache_folder, store
from .model import Model, Options
from .weights import Package, WeightsFile

_PACKAGE = Package("face_recognition_models", ("face_recognition_models",), folder="models")
# The 68-point file is for non-commercial use only.
LANDMARKS = WeightsFile(
    "dlib",
    "shape_predictor_5_face_landmarks.dat",
    _PACKAGE,
    "c4b1e9804792707d3a405c2c16a80a20269e6675021f64a41d30fffafbc41888",
)
NETWORK = WeightsFile(
    "dlib",
    "dlib_face_recognition_resnet_model_v1.dat",
    _PACKAGE,
    "55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30",
)

_DOUBTFUL_SCORE = -0.2
_CHIP_PADDING = 0.25


class FaceFinder:
    def __init__(self, options: Options) -> None:
        self._dlib = require("dlib", "face")
        self._predictor = self._dlib.shape_predictor(str(LANDMARKS.locate(options.weights)))
        self._hog = _detector(self._dlib)
        self._detector = Detector(self._detect, side=1000, not_sideways=0.4, not_inverted=1.0)
        self._largest = options.largest_face

    def chip(self, path: str, side: int) -> Pixels:
        """The face, upright and cropped as dlib's network was trained on."""
        chip: Pixels = self._dlib.get_face_chip(*self._find(path), side, _CHIP_PADDING)
        return chip

    def landmarks(self, path: str) -> tuple[Pixels, NDArray[np.float64]]:
        """The photo, and in it from left to right the eyes' centres, then the nose's base."""
        photo, shape = self._find(path)
        return photo, _landmarks(shape)

    def _find(self, path: str) -> tuple[Pixels, Any]:
        photo, face = find_face(path, self._detector, largest=self._largest)
        shape = self._predictor(photo, self._dlib.rectangle(*map(round, face.flat)))
        check_quality(path, photo, _landmarks(shape))
        return photo, shape

    def _detect(self, view: Pixels) -> list[tuple[float, Face]]:
        boxes, scores, _ = self._hog.run(view, 0, _DOUBTFUL_SCORE)
        found = list(zip(scores, boxes, strict=True))
        sure = [(score, box) for score, box in found if score >= 0]
        # A tight crop loses the outline of the head, and scores low. Little else fills a frame.
        filling = [(score, box) for score, box in found if 2 * box.width() >= max(view.shape)]
        return [
            (score, np.array([(box.left(), box.top()), (box.right(), box.bottom())], np.float64))
            for score, box in sure or filling[:1]
        ]


def _landmarks(shape: Any) -> NDArray[np.float64]:
    points = np.array([(point.x, point.y) for point in shape.parts()], dtype=np.float64)
    return np.stack([points[2:4].mean(axis=0), points[:2].mean(axis=0), points[4]])


def _detector(dlib: ModuleType) -> Any:
    """Unpacking dlib's detector takes as long as ten photos, and loading a saved one no time."""
    if (folder := cache_folder()) is None:
        return dlib.get_frontal_face_detector()
    saved = folder / f"dlib-{dlib.__version__}-detector.svm"
    # dlib takes a path as Unicode, and reports a missing or damaged file as a RuntimeError.
    with suppress(RuntimeError, TypeError, MemoryError):
        return dlib.fhog_object_detector(str(saved))
    detector = dlib.get_frontal_face_detector()
    with suppress(RuntimeError, TypeError):
        store(saved, lambda scratch: detector.save(str(scratch)))
    return detector


class DlibFaces:
    def __init__(self, options: Options) -> None:
        self._finder = FaceFinder(options)
        self._pools = require("threadpoolctl", "face").ThreadpoolController()
        self._network = dlib_network.Network(NETWORK.locate(options.weights).read_bytes())

    def extract(self, path: str, *, enrolling: bool) -> NDArray[np.float32]:
        chip = self._finder.chip(path, dlib_network.SIDE)
        # On products this small, BLAS threads mostly wait for each other.
        with self._pools.limit(limits=1, user_api="blas"):
            return self._network.embed(chip)[np.newaxis]


MODEL = Model(
    name="dlib",
    dim=dlib_network.DIM,
    metric="cosine",
    # Thresholds for 1:1, near 0.91, name a stranger in about half the searches of 100 people.
    threshold=0.95,
    medium="image",
    load=DlibFaces,
    # LFW's are from 1.19 to 1.70 long. The least admits vectors that were normalised.
    min_norm=0.99,
    max_norm=2.0,
    other_thresholds=(("euclidean", 0.6),),
)
