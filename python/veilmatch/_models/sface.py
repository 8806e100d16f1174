"""OpenCV's face model: the YuNet detector and the SFace network of 128 outputs."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._common.extras import require
from .face_quality import check_quality
from .faces import Detector, Face, Pixels, find_face
from .model import Model, Options
from .weights import Hub, WeightsFile

DETECTOR = WeightsFile(
    "sface",
    "face_detection_yunet_2023mar.onnx",
    Hub("opencv/face_detection_yunet", "face"),
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
NETWORK = WeightsFile(
    "sface",
    "face_recognition_sface_2021dec.onnx",
    Hub("opencv/face_recognition_sface", "face"),
    "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
)

# YuNet was trained on faces of 10 to 300 pixels.
_SEARCH_SIDE = 512
_MIN_SCORE = 0.9
_LOG_ONLY_ERRORS = 2


class SFace:
    def __init__(self, detector: Path, network: Path, *, largest_face: bool) -> None:
        opencv = require("cv2", "face")
        opencv.setNumThreads(1)
        # OpenCV 5 warns about a setting that it makes itself.
        logging = getattr(opencv.utils, "logging", opencv)  # Where 4.10 has the function.
        level = logging.setLogLevel(_LOG_ONLY_ERRORS)
        try:
            self._yunet = opencv.FaceDetectorYN.create(str(detector), "", (320, 320), _MIN_SCORE)
            self._network = opencv.FaceRecognizerSF.create(str(network), "")
        finally:
            logging.setLogLevel(level)
        self._detector = Detector(self._detect, _SEARCH_SIDE, not_sideways=0.91, not_inverted=0.93)
        self._largest = largest_face

    def extract(self, path: str, *, enrolling: bool) -> NDArray[np.float32]:
        photo, face = find_face(path, self._detector, largest=self._largest)
        check_quality(path, photo, _eyes_and_nose(face))
        # Back to the row that YuNet gives: a corner, a size, five landmarks and a score.
        row = np.concatenate([face[0], face[1] - face[0], face[2:].ravel(), [1]])
        aligned = self._network.alignCrop(_bgr(photo), row[np.newaxis].astype(np.float32))
        return np.array(self._network.feature(aligned), dtype=np.float32).reshape(1, -1)

    def _detect(self, view: Pixels) -> list[tuple[float, Face]]:
        self._yunet.setInputSize(view.shape[1::-1])
        _, rows = self._yunet.detect(_bgr(view))
        if rows is None:
            return []
        faces = rows[:, :14].astype(np.float64).reshape(-1, 7, 2)
        faces[:, 1] += faces[:, 0]
        return list(zip(rows[:, 14].tolist(), faces, strict=True))


def _eyes_and_nose(face: Face) -> NDArray[np.float64]:
    """Where dlib would put them, since the limits on quality are set with its landmarks."""
    # YuNet marks the nose's tip. Its base is a third of the way from there to the mouth.
    points = np.array([face[2], face[3], face[4:].T @ (2 / 3, 1 / 6, 1 / 6)])
    # YuNet's also lie closer together, which would magnify the face and its blur.
    return np.asarray(points + 0.1 * (points - points.mean(axis=0)))


def _bgr(pixels: Pixels) -> Pixels:
    opencv = require("cv2", "face")
    swapped: Pixels = opencv.cvtColor(pixels, opencv.COLOR_RGB2BGR)
    return swapped


def _load(options: Options) -> SFace:
    # A missing library is the first thing to say, and needs no download to find out.
    require("cv2", "face")
    files = DETECTOR.locate(options.weights), NETWORK.locate(options.weights)
    return SFace(*files, largest_face=options.largest_face)


MODEL = Model("sface", 128, "cosine", 0.363, "image", _load)
