"""What people bring from other libraries, and the mistakes of a first deployment."""

import io
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import veilmatch
from support import standin
from support.standin import photo
from veilmatch import ConfigError, Gallery, ModelError, Spec, SpecError, admin
from veilmatch._models import catalogue, weights


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(catalogue.MODELS, "standin", standin.MODEL)


def deepface_file(model, dim):
    path = f"db/ds_model_{model}_detector_opencv_aligned_normalization_base_expand_0.pkl"
    rows = zip(["ann", "bo"], np.eye(dim).tolist(), strict=False)
    records = [{"identity": f"db/{name}/1.pgm", "embedding": row} for name, row in rows]
    Path("db").mkdir(exist_ok=True)
    Path(path).write_bytes(pickle.dumps(records))
    return path


@pytest.fixture
def photos():
    return [photo("db/ann/1.pgm", 0), photo("db/bo/1.pgm", 1)]


def test_deepface_s_files_are_passed_over_when_its_photos_are_read(photos):
    deepface_file("facenet", 128)
    deepface_file("standin", standin.DIM)
    assert Gallery.create(None, model="standin").enroll(None, "db").enrolled == len(photos)


def test_a_folder_whose_photos_cannot_be_read_is_one_error_that_names_the_file_to_give(photos):
    other, fitting = deepface_file("arcface", 512), deepface_file("facenet", 128)
    gallery, errors = Gallery.create(None, model="facenet"), []
    assert gallery.enroll(None, "db", on_error=errors.append).enrolled == 0
    (error,) = errors
    assert (fitting in str(error), other in str(error), error.item) == (True, False, "db")
    assert gallery.enroll(None, fitting).enrolled == len(photos)


def test_deepface_s_file_is_read_from_a_folder_without_photos():
    deepface_file("facenet", 128)
    assert Gallery.create(None, model="facenet").enroll(None, "db").enrolled == 2


def test_a_model_may_be_spelt_as_in_deepface_s_file_names():
    assert [Spec(model=name).model for name in ("vggface", "VGG_Face")] == ["vgg-face"] * 2
    with pytest.raises(ModelError, match="dimension, metric and bound"):
        Spec(model="OpenFace")


def test_no_dealer_is_shown_and_taken_as_a_plain_flag(cli):
    assert "\n  --no-dealer " in cli("init", "--help").stdout
    cli("init", "with", "--model", "facenet")
    cli("init", "without", "--model", "facenet", "--no-dealer")
    assert [Gallery.open(name).spec.dealer for name in ("with", "without")] == [True, False]


def test_a_cosine_distance_is_refused_with_its_similarity(cli):
    done = cli("init", "g", "--model", "VGG-Face", "--max-distance", 0.68)
    assert (done.returncode, done.stderr.endswith("give --min-similarity 0.32\n")) == (2, True)
    with pytest.raises(SpecError, match=r"give min_similarity 0\.7$"):
        Gallery.create(None, model="facenet").set_bound(max_distance=0.3)


@pytest.mark.parametrize(
    ("model", "flag", "distance", "similarity"),
    [("facenet512", "--min-similarity", 0.3, "0.7"), ("dlib", "--max-distance", 0.07, "0.93")],
)
def test_deepface_s_distance_taken_for_another_bound_gives_a_warning(
    cli, model, flag, distance, similarity
):
    done = cli("init", "g", "--model", model, flag, distance)
    assert (done.returncode, f"at least {similarity}\n" in done.stderr) == (0, True)
    gallery = Gallery.open("g")
    assert "DeepFace's cosine distance" in gallery.info()["warning"]
    gallery.set_bound(**{flag[2:].replace("-", "_"): distance}, gallery_size=10)
    assert gallery.info()["warning"] is None


@pytest.mark.parametrize(
    ("probe", "advice"),
    [
        ([{"embedding": [1.0] * 8}], "each record's 'embedding'"),
        ({"embedding": [1.0] * 8}, "each record's 'embedding'"),
        (b"\xff\xd8", "give the file's path"),
        (io.BytesIO(), "give the file's path"),
        (np.zeros((20, 20, 3), np.uint8), "picture in memory"),
        ([np.zeros((20, 20, 3), np.uint8)], "picture in memory"),
    ],
)
def test_other_libraries_objects_are_refused_with_what_to_give(probe, advice):
    with pytest.raises(veilmatch.TemplateError, match=advice):
        Gallery.create(None, model="standin").identify(probe)


def test_verifying_one_photo_against_another_says_to_enrol_first(photos):
    gallery = Gallery.create(None, model="standin")
    with pytest.raises(veilmatch.UnknownIdError, match="enrol one of them first"):
        gallery.verify(*photos)
    with pytest.raises(veilmatch.UnknownIdError, match=r"j\.doe.$"):
        gallery.verify("j.doe", photos[0])


def test_a_refused_download_is_not_blamed_on_the_connection(monkeypatch):
    def download(*_):
        raise OSError("check your connection") from RuntimeError("403 Forbidden")

    hub = SimpleNamespace(try_to_load_from_cache=lambda *_: None, hf_hub_download=download)
    monkeypatch.setattr(weights, "require", lambda *_: hub)
    with pytest.raises(ModelError, match=r"\(403 Forbidden\)"):
        weights.WeightsFile("net", "net.onnx", weights.Hub("a/b", "face")).locate(None)


def test_each_file_of_a_deployment_is_named_when_given_for_another():
    Gallery.create("g", model="facenet").close()
    veilmatch.deploy("g", "d")
    admin.client_init("door", "d/deployment.toml")
    config = "d/server-a/config.toml"
    takers = {
        "door/client.toml": Gallery.open,
        "door/client.crt": lambda path: admin.client_add(config, path, "door", "query"),
        "d/deployment.toml": lambda path: admin.client_init("other", path),
        "d/server-b/server-b.card": lambda path: admin.trust("d/client.toml", path),
        config: admin.client_list,
    }
    for wanted, take in takers.items():
        for given in takers.keys() - {wanted}:
            found, advice = (Path(p).name.removeprefix("server-b") for p in (given, wanted))
            with pytest.raises(ConfigError, match=f"it is .*{found}.*; give .*{advice}"):
                take(given)
    assert [client.name for client in admin.client_list(config)] == ["owner"]
