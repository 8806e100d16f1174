"""Measure the refusals of poor samples: good ones lost, and strangers matched among the rest.

    VEILMATCH_DATA=DATA python scripts/poor_samples.py good --lfw LFW
    VEILMATCH_DATA=DATA python scripts/poor_samples.py faces [DAMAGE...]
    VEILMATCH_DATA=DATA python scripts/poor_samples.py prints [--prints PRINTS]

DATA is the tests' folder of real data. LFW has a folder of photos for each person, and PRINTS has
scans named as `101_1.tif`. The limits for faces were set on every second person of each set, from
the first; this measures the others. "Unchecked" neither turns a photo nor judges it.
"""

import argparse
import io
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from veilmatch import SampleError
from veilmatch._models import dlib_faces, faces, fingercode
from veilmatch._models.model import Extractor, Options

Array = NDArray[Any]
Damage = Callable[[Image.Image], Image.Image]
Result = TypeVar("Result")

LFW_PEOPLE = 700
FACE_THRESHOLD, PRINT_THRESHOLD = 0.95, 0.88


def blurred(radius: float, image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(radius))


def moved(length: int, step: tuple[int, int], image: Image.Image) -> Image.Image:
    shifts = np.outer(np.arange(length) - length // 2, step).tolist()
    frames = [np.roll(np.array(image), shift, (0, 1)) for shift in shifts]
    return Image.fromarray(np.mean(frames, axis=0).round().astype(np.uint8))


def lit(gain: float, offset: float, noise: float, image: Image.Image) -> Image.Image:
    pixels = np.array(image)
    grain = np.random.default_rng(int(pixels.sum())).normal(0, noise, pixels.shape[:2])
    values = (pixels.T * float(gain) + offset + grain.T).T
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


def compressed(quality: int, image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def part(radius: int, image: Image.Image) -> Image.Image:
    """What a fingertip leaves when it barely touches."""
    pixels = np.array(image)
    y, x = np.indices(pixels.shape)
    touched = np.hypot(y - 0.45 * image.height, x - image.width / 2) < radius
    return Image.fromarray(np.where(touched, pixels, np.median(pixels[:20])).astype(np.uint8))


# Lengths are in pixels. In the London photos the eyes are about 46 apart.
FACE_DAMAGE: dict[str, Damage] = {
    "none": lambda image: image,
    "upside-down": lambda image: image.rotate(180),
    "sideways": lambda image: image.rotate(90),
    **{f"blur-{radius}": partial(blurred, radius) for radius in (2, 3, 4, 5)},
    "motion-across-15": partial(moved, 15, (0, 1)),
    "motion-down-9": partial(moved, 9, (1, 0)),
    "motion-down-15": partial(moved, 15, (1, 0)),
    "light-30%": partial(lit, 0.3, 0, 0),
    "light-8%": partial(lit, 0.08, 0, 0),
    "light-220%": partial(lit, 2.2, 0, 0),
    "haze-80%": partial(lit, 0.2, 204, 0),
    "noise-25": partial(lit, 1, 0, 25),
    "size-40%": lambda image: image.resize((128, 128)),
    "jpeg-8": partial(compressed, 8),
    "jpeg-4": partial(compressed, 4),
}
PRINT_DAMAGE: dict[str, Damage] = {
    "none": lambda image: image,
    "blank": partial(lit, 0, 200, 4),
    "blur-3": partial(blurred, 3),
    "motion-9": partial(moved, 9, (0, 1)),
    "faint-10%": partial(lit, 0.1, 175, 4),
    **{f"radius-{radius}": partial(part, radius) for radius in (70, 90)},
}


def remembered(function: Callable[[Array], Result]) -> Callable[[Array], Result]:
    """The checked and the unchecked run show a model mostly the same pixels."""
    results: dict[int, Result] = {}

    def call(pixels: Array) -> Result:
        if (key := hash((pixels.shape, pixels.tobytes()))) not in results:
            results[key] = function(pixels)
        return results[key]

    return call


@contextmanager
def face_model() -> Iterator[Extractor]:
    model = dlib_faces.DlibFaces(Options(largest_face=True))
    detector = model._finder._detector
    model._finder._detector = replace(detector, detect=remembered(detector.detect))
    with patch.object(model._network, "embed", remembered(model._network.embed)):
        yield model


@contextmanager
def unchecked_faces() -> Iterator[None]:
    with patch.object(faces, "_QUARTERS", (0,)), patch.object(dlib_faces, "check_quality"):
        yield


def extract(model: Extractor, paths: Sequence[Path]) -> tuple[dict[Path, Array], dict[Path, str]]:
    """The unit templates of the accepted samples, and the reasons for refusing the others."""
    templates, reasons = {}, {}
    for path in paths:
        try:
            rows = model.extract(str(path), enrolling=True)
            templates[path] = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        except SampleError as error:
            reasons[path] = str(error).removeprefix(f"{path}: ").partition(";")[0]
    return templates, reasons


def strangers(templates: dict[Path, Array], threshold: float) -> str:
    """Each sample probes every other. A file's name starts with its person's number."""
    if not templates:
        return "none accepted"
    people = np.array([path.name[:3] for path in templates])
    rows = np.array(list(templates.values()))
    scores = np.einsum("id,jtd->ijt", rows[:, 0], rows).max(axis=2)
    # With one template for each sample, the order within a pair makes no difference.
    pairs = people[:, None] < people if rows.shape[1] == 1 else people[:, None] != people
    matches = (scores[pairs] >= threshold).sum()
    return f"{len(rows)} accepted, {matches} of {pairs.sum()} pairs of strangers match"


def report_good(model: Extractor, name: str, paths: Sequence[Path]) -> None:
    with unchecked_faces():
        before, faceless = extract(model, paths)
    after, reasons = extract(model, list(before))
    changed = sum(not np.array_equal(before[path], after[path]) for path in after)
    print(f"{name}: {len(paths)} photos, {len(faceless)} with no face, {changed} turned, ", end="")
    print(f"{len(reasons)} refused {dict(Counter(reasons.values()))}", flush=True)


def report_damaged(
    model: Extractor,
    paths: Sequence[Path],
    damages: dict[str, Damage],
    threshold: float,
    unchecked: Callable[[], AbstractContextManager[object]],
) -> None:
    for name, damage in damages.items():
        with tempfile.TemporaryDirectory() as folder:
            copies = [Path(folder, path.stem + ".jpg") for path in paths]
            for path, copy in zip(paths, copies, strict=True):
                with Image.open(path) as image:
                    damage(image).save(copy, quality=90)
            with unchecked():
                before, _ = extract(model, copies)
            after, reasons = extract(model, copies)
        print(f"{name}\n  unchecked: {strangers(before, threshold)}")
        print(f"  checked: {strangers(after, threshold)}")
        print(f"  refused: {dict(Counter(reasons.values()))}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    data = Path(os.environ["VEILMATCH_DATA"])
    parser.add_argument("what", choices=("good", "faces", "prints"))
    parser.add_argument("damage", nargs="*", default=list(FACE_DAMAGE))
    parser.add_argument("--lfw", type=Path)
    parser.add_argument("--prints", type=Path, default=data / "finger_fvc2002" / "img")
    args = parser.parse_args()

    if args.what == "prints":
        assert fingercode.MODEL.load
        model, scans = fingercode.MODEL.load(Options()), sorted(args.prints.iterdir())
        lenient = partial(patch.object, fingercode, "_LEAST_COVER", 0.25)
        print('"Unchecked" asks for ridges on only a quarter of the disc round the core.')
        report_damaged(model, scans, PRINT_DAMAGE, PRINT_THRESHOLD, lenient)
        return
    london = sorted((data / "face_london" / "img").glob("*.jpg"))
    london = [photo for at, photo in enumerate(london) if at // 2 % 2]
    with face_model() as model:
        if args.what == "faces":
            damages = {name: FACE_DAMAGE[name] for name in args.damage}
            report_damaged(model, london, damages, FACE_THRESHOLD, unchecked_faces)
            return
        report_good(model, "ORL", sorted(data.glob("face_orl/orl/s*[02468]/*.pgm")))
        report_good(model, "London", london)
        if args.lfw:
            people = sorted(args.lfw.iterdir())[1::2]
            chosen = np.random.default_rng(0).permutation(len(people))[:LFW_PEOPLE]
            report_good(model, "LFW", [min(people[at].iterdir()) for at in chosen])


if __name__ == "__main__":
    main()
