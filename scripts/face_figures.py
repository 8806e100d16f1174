"""Measure the `dlib` model for docs/guide/faces.md: errors in a gallery, and speed against dlib.

    python scripts/face_figures.py LONDON ORL

LONDON holds `NNN_neutral.jpg` and `NNN_smiling.jpg` for each person. ORL holds `sN/M.pgm`.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import veilmatch

ORL_EQUAL_ERROR_BOUND = 0.9278
# The least that dlib can do for a photo: it looks once, without enlarging.
DLIB_ALONE = """
import sys
from pathlib import Path
from london_embeddings import Embedder, weights_folder
embedder = Embedder(weights_folder())
for photo in sys.argv[1:]:
    embedder.embed(Path(photo))
"""


def accepted(known: list[Path], probes: list[Path], bound: float) -> np.ndarray:
    """Whether each probe matches each known photo."""
    rows = [str(row) for row in range(len(known))]
    with veilmatch.Gallery.create(None, model="dlib", min_similarity=bound) as gallery:
        gallery.enroll(rows, known)
        return np.array([np.isin(rows, found.ids or []) for found in gallery.identify_many(probes)])


def cpu_seconds(*arguments: str | Path) -> float:
    """Of a new Python process and its workers, from start to end."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, cwd=Path(__file__).parent)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("london", type=Path)
    parser.add_argument("orl", type=Path)
    args = parser.parse_args()

    london = sorted(args.london.resolve().glob("*.jpg"))
    # The first use on a machine fills the cache.
    veilmatch.embed(london[:1], model="dlib")
    for photos in (london[:1], london[:8], london):
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "out.npz")
            ours = cpu_seconds("-m", "veilmatch", "embed", *photos, "--model", "dlib", "--out", out)
        theirs = cpu_seconds("-c", DLIB_ALONE, *photos)
        print(f"{len(photos)} photos: {ours:.2f} s, dlib {theirs:.2f} s, ratio {ours / theirs:.2f}")

    for bound in (0.93, 0.94, 0.95):
        matches = accepted(london[::2], london[1::2], bound)
        own = matches.trace()
        print(f"London at {bound}: {own} own ids, {matches.sum() - own} others")

    orl = sorted(args.orl.glob("s*/*.pgm"))
    first, second = np.triu_indices(len(orl), 1)
    people = np.array([photo.parent.name for photo in orl])
    same = people[first] == people[second]
    for bound in (ORL_EQUAL_ERROR_BOUND, 0.95):
        matches = accepted(orl, orl, bound)[first, second]
        missed, wrong = 1 - matches[same].mean(), matches[~same].mean()
        print(f"ORL at {bound}: {missed:.2%} false non-matches, {wrong:.3%} false matches")


if __name__ == "__main__":
    main()
