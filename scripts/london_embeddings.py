"""Compute the demo's embeddings from the photos of the Face Research Lab London Set.

    pip install dlib face_recognition_models numpy
    python scripts/london_embeddings.py PHOTOS python/veilmatch/data/london.npz

PHOTOS holds `NNN_neutral.jpg` and `NNN_smiling.jpg` for each person NNN. The output holds `people`
and one row for each of them in `neutral` and in `smiling`.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

import dlib
import numpy as np
from numpy.typing import NDArray


def weights_folder() -> Path:
    # Importing the package would need pkg_resources, which setuptools no longer ships.
    package = find_spec("face_recognition_models")
    if package is None or package.origin is None:
        raise SystemExit("dlib's weights are missing: pip install face_recognition_models")
    return Path(package.origin).parent / "models"


class Embedder:
    """dlib's face pipeline, with the 5-point landmarks: the 68-point file is non-commercial."""

    def __init__(self, weights: Path) -> None:
        self.detect = dlib.get_frontal_face_detector()
        self.landmarks = dlib.shape_predictor(str(weights / "shape_predictor_5_face_landmarks.dat"))
        self.network = dlib.face_recognition_model_v1(
            str(weights / "dlib_face_recognition_resnet_model_v1.dat")
        )

    def embed(self, photo: Path) -> NDArray[np.float32]:
        image = dlib.load_rgb_image(str(photo))
        faces = self.detect(image)
        if len(faces) != 1:
            raise SystemExit(f"{photo}: expected one face, found {len(faces)}")
        embedding = self.network.compute_face_descriptor(image, self.landmarks(image, faces[0]))
        return np.array(embedding, dtype=np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path, help="the folder of photos")
    parser.add_argument("out", type=Path, help="the .npz file to write")
    args = parser.parse_args()

    people = sorted(photo.name.split("_")[0] for photo in args.photos.glob("*_neutral.jpg"))
    if not people:
        raise SystemExit(f"{args.photos}: no photos named NNN_neutral.jpg")
    embedder = Embedder(weights_folder())
    neutral, smiling = (
        np.stack([embedder.embed(args.photos / f"{person}_{pose}.jpg") for person in people])
        for pose in ("neutral", "smiling")
    )
    np.savez_compressed(args.out, people=np.array(people), neutral=neutral, smiling=smiling)
    print(f"{args.out}: {len(people)} people, two photos each")


if __name__ == "__main__":
    main()
