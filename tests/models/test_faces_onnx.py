"""The user's own ONNX file, and SFace, with small networks whose answers are known."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from veilmatch import Gallery, ModelError, SampleError
from veilmatch._models import dlib_faces, faces, find, sface
from veilmatch._models.model import Options

COLOUR = np.array([200, 100, 50])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def plain(tmp_path):
    Image.new("RGB", (60, 80), tuple(COLOUR)).save(tmp_path / "plain.png")
    return str(tmp_path / "plain.png")


def save(path, nodes, shape, outputs, constants=(), kind=TensorProto.FLOAT, **options):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("input", kind, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in dict(constants).items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    # OpenCV 4 wants the shapes of the outputs.
    onnx.save(onnx.shape_inference.infer_shapes(model), path, **options)
    return str(path)


def mean_colour(path, shape=(1, 3, 112, 112), axes=(2, 3), gain=1, **options):
    nodes = [
        helper.make_node("Cast", ["input"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["real"], ["mean"], axes=axes, keepdims=0),
        helper.make_node("Mul", ["mean", "gain"], ["output"]),
    ]
    return save(path, nodes, shape, ["output"], {"gain": np.full(3, gain, np.float32)}, **options)


def pixels_seen(path, shape):
    return save(path, [helper.make_node("Flatten", ["input"], ["output"])], shape, ["output"])


def embed(name, photo, weights=None):
    model = find(name, weights)
    (template,) = model.load(Options(weights)).extract(str(photo), enrolling=True)
    assert template.shape == (model.dim,)
    return template


@pytest.mark.parametrize(
    ("network", "settings", "expected"),
    [
        ({}, "", COLOUR / 127.5 - 1),
        ({}, ",channels=BGR, pixels=0..1", COLOUR[::-1] / 255),
        ({}, ",pixels=imagenet", [1.307, -0.285, -0.933]),
        ({}, ",pixels=standardised", (COLOUR - COLOUR.mean()) / COLOUR.std()),
        ({"shape": ("n", 160, 160, 3), "axes": (1, 2)}, ",pixels=0..255", COLOUR),
        ({"shape": ("n", 3, "h", "w")}, ",size=64,pixels=0..255", COLOUR),
        ({"kind": TensorProto.UINT8}, "", COLOUR),
        ({"kind": TensorProto.FLOAT16}, ",pixels=0..255", COLOUR),
    ],
)
def test_the_recorded_name_feeds_a_network_as_stated(tmp_path, plain, network, settings, expected):
    path = mean_colour(tmp_path / "сеть, v2.onnx", **network)
    name = find(f"{path},align=none{settings}").name
    assert find(name).name == name
    np.testing.assert_allclose(embed(name, plain), expected, atol=2e-3)


def test_a_grey_network_gets_luma(tmp_path, plain):
    path = pixels_seen(tmp_path / "net.onnx", (1, 1, 32, 16))
    np.testing.assert_allclose(embed(f"{path},align=none,pixels=0..255", plain), [124.2] * 512)


def test_the_name_depends_on_contents_and_settings_only(tmp_path):
    path = mean_colour(tmp_path / "a.onnx")
    name = find(path).name
    assert name.endswith(",dim=3,align=arcface,channels=rgb,pixels=-1..1")
    assert find(f"{shutil.copy(path, tmp_path / 'B.ONNX')},size=112,channels=rgb").name == name
    assert find("onnx", path).name == name
    assert find(f"{path},channels=bgr").name != name
    assert find(mean_colour(tmp_path / "c.onnx", gain=2)).name != name


def test_a_file_is_named_once_on_each_machine_and_no_other_will_do(tmp_path, plain, cache):
    path = mean_colour(tmp_path / "a.onnx")
    name = find(f"{path},align=none").name
    shutil.rmtree(cache)
    with pytest.raises(ModelError, match="not found; name it once with --weights"):
        embed(name, plain)
    with pytest.raises(ModelError, match=r"b\.onnx: has the hash"):
        embed(name, plain, mean_colour(tmp_path / "b.onnx", gain=2))
    from_folder = embed(name, plain, str(tmp_path))
    (tmp_path / "a.onnx").unlink()
    assert (embed(name, plain) == from_folder).all()


def test_weights_exported_beside_a_network_are_part_of_it(tmp_path, plain):
    names = []
    for gain in (1, 2):
        beside = {"save_as_external_data": True, "location": "net.data", "size_threshold": 0}
        path = mean_colour(tmp_path / "net.onnx", gain=gain, **beside)
        names.append(find(f"{path},align=none,pixels=0..255").name)
        (tmp_path / "net.data").unlink()
    np.testing.assert_allclose([embed(name, plain) for name in names], [COLOUR, 2 * COLOUR])
    with pytest.raises(ModelError, match=r"not a usable ONNX network.*net\.data"):
        find(path)


@pytest.mark.parametrize(
    ("network", "settings", "problem"),
    [
        ({}, ",bgr", "as name=value"),
        ({}, ",colour=bgr", "'colour' is not a setting"),
        ({}, ",pixels=255", "pixels must be one of -1..1, 0..1"),
        ({}, ",size=160", "takes 112 x 112 pixels"),
        ({"shape": (1, 3, "h", "w")}, "", "size=112"),
        ({"shape": (1, 3, "h", "w")}, ",size=99999", "size must be from 16 to 1024"),
        ({"shape": (1, 3, 50_000, 50_000)}, "", "each side must be"),
        ({"shape": (8, 3, 112, 112)}, "", "its input has shape"),
        ({"shape": (1, 3, 112, 96)}, ",align=dlib", "gives a square"),
        ({"axes": (1, 2), "shape": (1, 16, 16, 3), "kind": TensorProto.INT64}, "", "one input of"),
        ({"axes": (1,), "shape": (1, 16, 16, 3)}, "", "one vector for a face"),
    ],
)
def test_a_network_that_cannot_be_fed_is_refused(tmp_path, network, settings, problem):
    with pytest.raises(ModelError, match=problem):
        find(mean_colour(tmp_path / "net.onnx", **network) + settings)


@pytest.mark.parametrize("contents", [b"", b"version https://git-lfs", b"location", None])
def test_a_file_that_is_no_network_is_named(tmp_path, contents):
    if contents is not None:
        (tmp_path / "net.onnx").write_bytes(contents)
    with pytest.raises(ModelError, match=r"net\.onnx: (is not a usable|cannot be read)"):
        find(str(tmp_path / "net.onnx"))


def test_a_template_of_zeros_is_refused(tmp_path, plain):
    with pytest.raises(SampleError, match=r"plain\.png: the model gives zeros"):
        embed(mean_colour(tmp_path / "net.onnx", gain=0) + ",align=none", plain)


def test_a_gallery_runs_its_own_network_later(tmp_path, plain):
    Image.new("RGB", (40, 40), "blue").save(blue := tmp_path / "blue.png")
    model = mean_colour(tmp_path / "net.onnx") + ",align=none"
    Gallery.create(tmp_path / "g", model=model, min_similarity=0.9).close()
    (tmp_path / "net.onnx").unlink()
    with Gallery.open(tmp_path / "g") as gallery:
        gallery.enroll(["plain"], [plain])
        assert [gallery.identify(probe).ids for probe in (plain, blue)] == [["plain"], []]


def test_a_network_for_recordings_is_told_by_its_input(tmp_path):
    node = helper.make_node("ReduceMean", ["input"], ["output"], axes=[1], keepdims=0)
    model = find(save(tmp_path / "voice.onnx", [node], (1, "frames", 80), ["output"]))
    assert (model.medium, model.dim, find(model.name).medium) == ("audio", 80, "audio")


# The larger face is smoothed first, which OpenCV does not do.
@pytest.mark.parametrize(("side", "tolerance"), [(400, 1), (500, 3)])
def test_a_tilted_face_is_aligned_as_opencv_aligns_it(tmp_path, data, side, tolerance):
    with Image.open(data / "face_london" / "img" / "001_neutral.jpg") as photo:
        photo.resize((side, side)).rotate(12).save(path := tmp_path / "tilted.png")
    network = pixels_seen(tmp_path / "net.onnx", (1, 112, 112, 3))
    seen = embed(f"{network},pixels=0..255", path).reshape(112, 112, 3)

    finder = dlib_faces.FaceFinder(Options())
    photo, landmarks = finder.landmarks(str(path))
    matrix, _ = cv2.estimateAffinePartial2D(landmarks, faces.TEMPLATE, ransacReprojThreshold=20)
    assert np.abs(seen - cv2.warpAffine(photo, matrix, (112, 112))).mean() < tolerance
    Image.fromarray(seen.astype(np.uint8)).save(tmp_path / "seen.png")
    _, moved = finder.landmarks(str(tmp_path / "seen.png"))
    np.testing.assert_allclose(moved[:2], [(38.3, 51.7), (73.5, 51.5)], atol=2)

    chip = embed(f"{network},pixels=0..255,align=dlib", path).reshape(112, 112, 3)
    assert (chip == finder.chip(str(path), 112)).all()


@pytest.mark.parametrize("align", ["arcface", "dlib"])
def test_a_network_sees_only_good_faces_and_sees_them_upright(tmp_path, data, align):
    model = pixels_seen(tmp_path / "net.onnx", (1, 112, 112, 3)) + f",align={align}"
    with Image.open(path := data / "face_london" / "img" / "001_neutral.jpg") as photo:
        photo.rotate(180).save(tmp_path / "turned.png")
        photo.point(lambda value: value // 8).save(tmp_path / "dark.png")
    assert (embed(model, tmp_path / "turned.png") == embed(model, path)).all()
    with pytest.raises(SampleError, match="too dark"):
        embed(model, tmp_path / "dark.png")


# SFace's template, about the point (56, 56).
FIVE_POINTS = np.array([(38.3, 51.7), (73.5, 51.5), (56.0, 71.7), (41.5, 92.4), (70.7, 92.2)]) - 56


def stand_in_yunet(path):
    """YuNet's inputs and outputs. Each cell of 32 pixels that is pure red is a face's centre."""
    nodes, outputs, constants = [], [], {"row": np.array([1, -1], np.int64)}
    for stride in (8, 16, 32):
        redness = np.zeros((1, 3, stride, stride), np.float32)
        redness[0, 2], redness[0, :2] = 1, -1
        heads = {
            "cls": (redness / (255 * stride**2), [0]),
            "obj": (0 * redness, [stride == 32]),
            "bbox": (0 * redness.repeat(4, 0), [0.5, 0.5, 1, 1]),
            "kps": (0 * redness.repeat(10, 0), 0.5 + FIVE_POINTS.ravel() / 32),
        }
        for head, (filters, biases) in heads.items():
            name = f"{head}_{stride}"
            constants |= {f"{name}w": filters, f"{name}b": np.array(biases, np.float32)}
            inputs = ["input", f"{name}w", f"{name}b"]
            square = {"strides": (stride, stride), "kernel_shape": (stride, stride)}
            nodes += [
                helper.make_node("Conv", inputs, [f"{name}c"], **square),
                helper.make_node("Transpose", [f"{name}c"], [f"{name}t"], perm=(0, 2, 3, 1)),
                helper.make_node("Reshape", [f"{name}t", "row"], [name]),
            ]
            outputs.append(name)
    # As in the real file, the size is fixed, and OpenCV is to take no notice.
    save(path, nodes, (1, 3, 640, 640), outputs, constants)
    return path


def test_sface_crops_each_face_where_its_detector_says(tmp_path):
    detector = stand_in_yunet(tmp_path / "detector.onnx")
    network = pixels_seen(tmp_path / "network.onnx", (1, 3, 112, 112))
    extractor = sface.SFace(detector, network, largest_face=False)
    photo = np.zeros((256, 512, 3), np.uint8)
    # A texture with about as much detail as a face has.
    coarse = np.random.default_rng(0).integers(0, 256, (32, 64, 2), np.uint8)
    photo[..., 1:] = cv2.resize(coarse, (512, 256))
    red = np.zeros((32, 32, 3), np.uint8)
    red[..., 0] = 255 - coarse[:, :32, 0] // 16

    def extract():
        # Twice the size of what the detector is shown.
        Image.fromarray(photo.repeat(2, 0).repeat(2, 1)).save(tmp_path / "a.png")
        return extractor.extract(str(tmp_path / "a.png"), enrolling=True)

    with pytest.raises(SampleError, match="no face"):
        extract()
    photo[96:128, 320:352] = red
    seen = extract().reshape(3, 112, 112).transpose(1, 2, 0)
    assert np.abs(seen - photo[56:168, 280:392]).mean() < 1
    photo[96:128, 64:96] = red
    with pytest.raises(SampleError, match="shows 2 faces"):
        extract()
    photo[:] = 0
    photo[96:128, 320:352] = red
    with pytest.raises(SampleError, match="the face is too dark"):
        extract()


def test_sface_takes_only_its_published_weights(tmp_path):
    stand_in_yunet(tmp_path / sface.DETECTOR.name)
    with pytest.raises(ModelError, match="is not sface's face_detection_yunet"):
        sface.MODEL.load(Options(str(tmp_path)))


def test_a_refused_download_gives_the_command_to_run_elsewhere(tmp_path, plain, cli):
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(403)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever).start()
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
            "no_proxy": "127.0.0.1",
        }
        try:
            run = cli("embed", plain, "--model", "sface", "--out", tmp_path / "a.npz", env=env)
        finally:
            hub.shutdown()
    assert run.returncode == 2
    assert f"hf download opencv/face_detection_yunet {sface.DETECTOR.name}" in run.stderr
    assert f"/opencv/face_detection_yunet/resolve/main/{sface.DETECTOR.name}" in asked
