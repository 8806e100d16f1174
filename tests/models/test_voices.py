"""The voice models: ge2e with its real weights, and ONNX networks that are made here."""

import json
import pickle
import shutil
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import soundfile
import soxr

import veilmatch
from veilmatch import Gallery, ModelError, SampleError
from veilmatch._models import ge2e, own_voice, weights, wespeaker
from veilmatch._models.checkpoint import read_tensors
from veilmatch._models.model import Options
from veilmatch._models.onnx_network import open_session

RATE = 16_000


@pytest.fixture(scope="module")
def clips(data):
    """The files, their speakers, and the embeddings that Resemblyzer gave them."""
    folder = data / "voice_librispeech"
    with np.load(folder / "clips_ge2e.npz") as saved:
        files = [folder / "wav" / f"{name}.wav" for name in saved["utterances"]]
        return files, saved["labels"], saved["embeddings"]


@pytest.fixture(scope="module")
def speech(clips):
    return soundfile.read(clips[0][0], dtype="float32")[0]


@pytest.fixture(scope="module")
def encoder():
    return ge2e.MODEL.load(Options())


def extracted(extractor, path, samples, rate=RATE, **options):
    soundfile.write(path, samples, rate, **options)
    (template,) = extractor.extract(str(path), enrolling=False)
    return template


def test_ge2e_gives_resemblyzers_numbers(clips):
    files, _, expected = clips
    found = veilmatch.embed(files, model="ge2e")
    np.testing.assert_allclose(found.embeddings, expected, atol=1e-5)


def test_the_clips_keep_their_equal_error_rate_in_a_gallery(clips):
    files, speakers, plain = clips
    ids = [file.stem for file in files]
    with Gallery.create(None, model="ge2e", min_similarity=0.6876) as gallery:
        gallery.enroll(ids, files)
        matched = np.array([np.isin(ids, found.ids) for found in gallery.identify_many(files)])
    scores = plain @ plain.T
    assert (matched == (scores >= 0.6876))[abs(scores - 0.6876) > 1e-3].all()
    pairs = np.triu_indices(len(ids), 1)
    genuine, accepted = (speakers[:, None] == speakers)[pairs], matched[pairs]
    false_matches, false_non_matches = accepted[~genuine].mean(), (~accepted[genuine]).mean()
    assert false_matches == pytest.approx(0.0086, abs=0.005)
    assert false_non_matches == pytest.approx(0.0086, abs=0.005)


@pytest.mark.parametrize(("suffix", "least"), [("flac", 0.999), ("ogg", 0.97), ("mp3", 0.97)])
def test_a_voice_survives_being_saved_otherwise(encoder, clips, speech, tmp_path, suffix, least):
    resampled = soxr.resample(speech, RATE, 44_100)
    stereo = np.stack([resampled, -resampled], axis=1)
    assert extracted(encoder, tmp_path / f"a.{suffix}", stereo, 44_100) @ clips[2][0] > least


def test_a_long_recording_goes_in_batches(encoder, speech, tmp_path, monkeypatch):
    whole = extracted(encoder, tmp_path / "a.wav", np.tile(speech, 2))
    monkeypatch.setattr(ge2e, "_BATCH", 3)
    batched = extracted(encoder, tmp_path / "a.wav", np.tile(speech, 2))
    np.testing.assert_allclose(batched, whole, atol=1e-5)


def test_a_word_among_silence_is_too_little(encoder, speech, tmp_path):
    with pytest.raises(SampleError, match=r"word\.wav: has only 0\.\d+ s of speech"):
        extracted(encoder, tmp_path / "word.wav", np.pad(speech[RATE : RATE + 8000], RATE))


def test_ge2e_weights_come_from_a_folder_or_the_package(tmp_path, monkeypatch):
    shutil.copy(ge2e.WEIGHTS.locate(None), tmp_path)
    assert not {"resemblyzer", "torch", "librosa"} & set(sys.modules)
    monkeypatch.setattr(weights, "find_spec", lambda name: None)
    monkeypatch.delenv(weights.FOLDER_VARIABLE, raising=False)
    with pytest.raises(ModelError, match=r"pip install --no-deps resemblyzer$"):
        ge2e.MODEL.load(Options())
    ge2e.MODEL.load(Options(weights=str(tmp_path)))
    (tmp_path / "pretrained.pt").write_bytes(b"other weights")
    with pytest.raises(ModelError, match="is not ge2e's"):
        ge2e.MODEL.load(Options(weights=str(tmp_path)))


def test_a_checkpoint_cannot_call_anything(tmp_path):
    marker = tmp_path / "made"

    class Call:
        def __reduce__(self):
            return marker.mkdir, ()

    with pytest.raises(ModelError, match="could run code"):
        read_tensors(pickle.dumps(Call()), "model_state")
    assert not marker.exists()


@pytest.mark.parametrize("module", ["soundfile", "soxr", "webrtcvad", "onnx", "onnxruntime"])
def test_a_missing_library_is_reported_on_loading(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModelError, match=rf"needs {module}.*\[voice\].*pip install .*{module}"):
        ge2e.MODEL.load(Options())


def network(shape, pooled, copies=1, kind=onnx.TensorProto.FLOAT, **properties):
    """A stand-in that gives the Euclidean norm along the axes `pooled`, `copies` times over."""
    make = onnx.helper
    nodes = [
        make.make_node("ReduceL2", ["feats"], ["norms"], axes=pooled),
        make.make_node("Concat", ["norms"] * copies, ["embs"], axis=-1),
    ]
    graph = make.make_graph(
        nodes,
        "stand-in",
        [make.make_tensor_value_info("feats", kind, shape)],
        [make.make_tensor_value_info("embs", kind, None)],
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 14)], ir_version=8)
    make.set_model_props(model, properties)
    return model.SerializeToString()


def own(*arguments, **options):
    return own_voice.extractor(open_session(network(*arguments, **options), "voice"), "net.onnx")


def kaldi_features(samples):
    """WeSpeaker's features, from Kaldi's definition."""
    frames = np.lib.stride_tricks.sliding_window_view(samples * 32768.0, 400)[::160]
    frames = frames - frames.mean(axis=1, keepdims=True, dtype=float)
    frames = frames - 0.97 * np.hstack([frames[:, :1], frames[:, :-1]])
    power = np.abs(np.fft.rfft(frames * np.hamming(400), 512)) ** 2
    mels = np.log1p(np.fft.rfftfreq(512, 1 / RATE) / 700)
    edges = np.linspace(np.log1p(20 / 700), mels[-1], 82)
    filters = np.array([np.interp(mels, edges[n : n + 3], [0, 1, 0]) for n in range(80)])
    features = np.log(power @ filters.T)
    return features - features.mean(axis=0)


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_features_are_kaldis(speech):
    np.testing.assert_allclose(own_voice.fbank(speech, 80), kaldi_features(speech), atol=1e-2)


def test_wespeaker_feeds_its_file_those_features(speech, tmp_path, monkeypatch):
    (tmp_path / "voxceleb_resnet34_LM.onnx").write_bytes(network(["B", "T", 80], [1]))
    options = Options(weights=str(tmp_path))
    with pytest.raises(ModelError, match="is not wespeaker's"):
        wespeaker.MODEL.load(options)
    monkeypatch.setattr(wespeaker, "WEIGHTS", replace(wespeaker.WEIGHTS, sha256=None))
    extractor = wespeaker.MODEL.load(options)
    expected = unit(np.linalg.norm(kaldi_features(speech), axis=0))
    np.testing.assert_allclose(extracted(extractor, tmp_path / "a.wav", speech), expected, 1e-4)
    hiss = np.random.default_rng(0).normal(0, 0.1, 2 * RATE)
    with pytest.raises(SampleError, match=r"hiss\.wav: has no speech"):
        extracted(extractor, tmp_path / "hiss.wav", hiss)
    with pytest.raises(SampleError, match=r"call\.wav: is narrow-band.*ge2e-telephone"):
        extracted(extractor, tmp_path / "call.wav", soxr.resample(speech, RATE, 8000), 8000)


def test_a_network_takes_narrow_speech_only_if_its_file_says_so(speech, tmp_path):
    call = tmp_path / "call.wav", soxr.resample(speech, RATE, 8000), 8000
    with pytest.raises(SampleError, match=r"is narrow-band.*\{'band': 'telephone'\}"):
        extracted(own([1, "T", 80], [1]), *call)
    extractor = own([1, "N"], [1], copies=2, band="telephone")
    heard = []
    extractor.embed = lambda samples: heard.append(samples) or np.ones((1, 2))
    extracted(extractor, *call)
    extracted(extractor, tmp_path / "wide.wav", speech)
    assert unit(heard[0]) @ unit(heard[1]) > 0.999


@pytest.mark.parametrize(
    ("shape", "time", "pieces"),
    [
        ([1, 80, "T"], 2, [range(398)]),
        (["T", 80], 0, [range(398)]),
        ([1, 300, 80], 1, [range(300), range(98, 398)]),
        (["B", 80, 500], 2, [[*range(398), *range(102)]]),
    ],
)
def test_features_go_in_the_networks_order_and_length(speech, tmp_path, shape, time, pieces):
    features = kaldi_features(speech)
    expected = unit(sum(unit(np.linalg.norm(features[piece], axis=0)) for piece in pieces))
    found = extracted(own(shape, [time]), tmp_path / "a.wav", speech)
    np.testing.assert_allclose(found, expected, 1e-4)


@pytest.mark.parametrize("shape", [["N"], ["B", "N"], [1, 1, "N"], [1, 64_000]])
def test_a_network_may_take_the_waveform(speech, shape):
    found = own(shape, [-1], copies=2, kind=onnx.TensorProto.DOUBLE).embed(speech)
    np.testing.assert_allclose(found, np.full((1, 2), np.linalg.norm(speech)), 1e-4)


def test_a_network_gets_a_minute_at_most():
    found = own([1, "N"], [1], copies=2).embed(np.ones(90 * RATE, np.float32))
    np.testing.assert_allclose(found**2, np.full((2, 2), 45 * RATE), 1e-4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (network(["B", "T", "F"], [1]), "its input has shape"),
        (network([1, 80, 80], [1]), "its input has shape"),
        (network([1, 512], [0]), "its input has shape"),
        (network([4, "T", 80], [1]), "its input has shape"),
        (network([1, "N"], [1], kind=onnx.TensorProto.INT32), r"takes feats as tensor\(int32\)"),
        (network([1, "T", 80], [0]), r"gives shape \(1, 298, 80\)"),
    ],
    ids=["no bands", "square", "no audio", "batch", "integers", "no pooling"],
)
def test_a_network_that_does_not_fit_is_refused(content, message):
    with pytest.raises(ModelError, match=f"net.onnx: {message}"):
        own_voice.dim_of(open_session(content, "voice"), "net.onnx")


def test_an_embedding_of_zeros_is_no_template():
    with pytest.raises(SampleError, match=r"a\.wav: the model gives zeros"):
        own_voice.mean_direction(np.zeros((1, 8), np.float32), "a.wav")


def test_a_gallery_on_the_users_own_network(clips, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path = tmp_path / "net.onnx"
    path.write_bytes(network(["B", 80, "T"], [2]))
    first, other = clips[0][0], clips[0][-1]
    with Gallery.create(None, model=str(path), min_similarity=0.999) as gallery:
        assert gallery.spec.dim == 80
        gallery.enroll(["first"], [first])
        assert gallery.verify("first", first)
        assert not gallery.verify("first", other)


def test_the_command_line_enrols_a_folder_and_names_what_is_bad(cli, clips, tmp_path):
    files, gallery, folder = clips[0], tmp_path / "staff", tmp_path / "voices"
    folder.mkdir()
    shutil.copy(files[1], folder / "Zoë.wav")
    shutil.copy(files[-1], folder / "007.wav")
    soundfile.write(folder / "muted.wav", np.zeros(2 * RATE), RATE)
    (folder / "memo.m4a").write_bytes(b"\0\0\0\x1cftypM4A " + bytes(100))
    assert cli("init", gallery, "--model", "ge2e").returncode == 0
    enrolled = cli("enroll", gallery, folder)
    assert enrolled.returncode == 2
    assert "muted.wav: is silent" in enrolled.stderr
    assert "memo.m4a: is M4A" in enrolled.stderr
    found = cli("identify", gallery, files[0], "--json")
    assert json.loads(found.stdout)["ids"] == ["Zoë"]
