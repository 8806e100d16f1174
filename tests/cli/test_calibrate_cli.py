"""`veilmatch calibrate`, and the commands that it prints."""

import json
import shlex

import numpy as np
import pytest
from PIL import Image

import veilmatch


@pytest.fixture
def samples(tmp_path):
    random = np.random.default_rng(0)
    ids = np.repeat(np.arange(60), 2)
    rows = random.normal(size=(60, 8))[ids] + 0.2 * random.normal(size=(120, 8))
    np.savez(tmp_path / "people.npz", embeddings=rows, ids=ids)
    np.save(tmp_path / "rows.npy", rows)
    (tmp_path / "ids.txt").write_text("\n".join(map(str, ids)))
    np.save(tmp_path / "the covariance.npy", np.eye(8))
    return tmp_path


def test_the_printed_commands_apply_the_bound(cli, samples):
    done = cli(
        *("calibrate", "rows.npy", "--ids", "ids.txt", "--metric", "mahalanobis", "--json"),
        *("--covariance", "the covariance.npy", "--gallery-size", 2),
        cwd=samples,
    )
    assert (done.returncode, done.stderr) == (0, "")
    result = json.loads(done.stdout)
    assert result["supported"] is True
    assert (result["min_similarity"], result["max_distance"]) == (None, result["bound"])

    assert cli(*shlex.split(result["commands"]["init"])[1:], cwd=samples).returncode == 0
    with veilmatch.Gallery.open(samples / "GALLERY") as gallery:
        assert (gallery.spec.max_distance, gallery.spec.gallery_size) == (result["bound"], 2)
        rows = np.load(samples / "rows.npy")
        gallery.enroll(range(120), rows)
        answers = gallery.identify_many(rows)
        gallery.set_bound(max_distance=result["bound"] / 2)
    wrong = sum(int(id) // 2 != at // 2 for at, answer in enumerate(answers) for id in answer.ids)
    assert wrong == 2 * result["false_matches"] > 0

    assert cli(*shlex.split(result["commands"]["bound"])[1:], cwd=samples).returncode == 0
    with veilmatch.Gallery.open(samples / "GALLERY") as gallery:
        assert (gallery.spec.max_distance, gallery.spec.gallery_size) == (result["bound"], 2)


def test_too_few_people_is_said_and_the_commands_claim_no_more(cli, data, tmp_path):
    source, plot = data / "face_london/london_dlib.npz", tmp_path / "det.PNG"
    done = cli("calibrate", source, "--model", "dlib", "--gallery-size", 10**6, "--plot", plot)
    assert done.returncode == 0
    assert "NOT SHOWN to meet the target" in done.stdout
    assert "at least 24,434 people" in done.stderr
    assert "a gallery of 17 at most" in done.stderr
    commands = [line.split() for line in done.stdout.splitlines() if "veilmatch " in line]
    assert [words[-2:] for words in commands] == [["--gallery-size", "17"]] * 2
    with Image.open(plot) as picture:
        red, _, blue = np.array(picture.convert("RGB"), int)[:, picture.width // 2 :].T
    # Both histograms are there.
    assert min((red - blue > 60).mean(), (blue - red > 60).mean()) > 0.02


def test_a_bad_file_is_named_and_the_rest_are_used(cli, samples):
    (samples / "broken.npy").write_bytes(b"\x93NUMPY")
    done = cli("calibrate", "people.npz", "broken.npy", "--metric", "cosine", cwd=samples)
    assert done.returncode == 2
    assert "error: broken.npy" in done.stderr
    assert "120 of 60 people; refused 1 item" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["people.npz"], "--model or --metric"),
        (["rows.npy", "--metric", "cosine"], "no labels"),
        (["absent.npz", "--metric", "cosine", "--plot", "det.gif"], "must end in .png"),
    ],
)
def test_mistakes(cli, samples, arguments, words):
    done = cli("calibrate", *arguments, cwd=samples)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_unlabelled_rows_beside_labelled_ones_are_pointed_out(samples):
    rows = np.load(samples / "rows.npy")
    np.savez(samples / "named.npz", embeddings=rows[:4] + 1, ids=["ann", "ann", "bo", "bo"])
    result = veilmatch.calibrate([samples / "named.npz", samples / "rows.npy"], metric="cosine")
    assert "rows.npy: has no labels but its row numbers" in result.warnings[0]


def test_a_plot_of_the_fewest_samples_and_one_that_cannot_be_written(tmp_path):
    result = veilmatch.calibrate([[0, 0], [0, 1], [1, 1]], ["a", "a", "b"], metric="hamming")
    result.plot(tmp_path / "det.svg")
    assert "hamming distance" in (tmp_path / "det.svg").read_text()
    with pytest.raises(veilmatch.StorageError, match="cannot be written"):
        result.plot(tmp_path / "absent" / "det.pdf")
