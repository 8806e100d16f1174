"""Recordings as people save them, and the ones that cannot be used."""

import os

import numpy as np
import pytest
import soundfile
import soxr

from veilmatch import LimitError, SampleError, SourceError
from veilmatch._models.audio import read_audio
from veilmatch._models.speech import speech_in
from veilmatch._sources.media import medium_of

RATE = 16_000


def chord(rate, seconds=5):
    """Longer than a block of the reader, and known at every rate."""
    time = np.arange(round(rate * seconds)) / rate
    return 0.2 * np.sin(2 * np.pi * 220 * time) + 0.1 * np.sin(2 * np.pi * 1234 * time)


def saved(path, samples, rate=RATE, **options):
    soundfile.write(path, samples, rate, **options)
    return str(path)


def assert_is_chord(samples, within):
    assert samples.dtype == np.float32
    assert samples.shape == (5 * RATE,)
    np.testing.assert_allclose(samples[2000:-2000], chord(RATE)[2000:-2000], atol=within)


@pytest.mark.parametrize(
    ("container", "codec", "rate", "within"),
    [
        ("WAV", "PCM_16", 16_000, 1e-4),
        ("WAV", "PCM_U8", 11_025, 2e-2),
        ("WAV", "ULAW", 8_000, 2e-2),
        ("WAVEX", "PCM_24", 96_000, 1e-4),
        ("WAV", "FLOAT", 44_100, 1e-4),
        ("RF64", "DOUBLE", 12_345, 1e-4),
        ("AIFF", "PCM_16", 22_050, 1e-4),
        ("FLAC", "PCM_24", 48_000, 1e-4),
        ("OGG", "VORBIS", 44_100, 3e-2),
        ("OGG", "OPUS", 48_000, 3e-2),
        ("MP3", "MPEG_LAYER_III", 44_100, 2e-2),
        ("MP3", "MPEG_LAYER_III", 16_000, 2e-2),
    ],
)
def test_formats_are_told_by_content(tmp_path, capfd, container, codec, rate, within):
    path = saved(tmp_path / "声.raw", chord(rate), rate, format=container, subtype=codec)
    assert medium_of((tmp_path / "声.raw").read_bytes()[:4096]) == "audio"
    assert_is_chord(read_audio(path, RATE), within)
    assert capfd.readouterr().err == ""


def test_resampling_in_blocks_equals_resampling_at_once(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, 200_000).astype(np.float32)
    path = saved(tmp_path / "a.wav", noise, 44_100, subtype="FLOAT")
    expected = soxr.resample(noise, 44_100, RATE)
    np.testing.assert_allclose(read_audio(path, RATE), expected, atol=1e-6)


def test_an_mp3_may_start_with_a_large_tag(tmp_path):
    path = tmp_path / "a.mp3"
    saved(path, chord(44_100), 44_100)
    path.write_bytes(b"ID3\x03\0\0\0\x08\0\0" + bytes(8 << 14) + path.read_bytes())
    assert_is_chord(read_audio(str(path), RATE), 2e-2)


def set_flac_length(path, frames):
    content = bytearray(path.read_bytes())
    content[22:26] = frames.to_bytes(4, "big")
    path.write_bytes(content)


def test_files_written_to_a_pipe_have_no_length(tmp_path):
    flac, wav = tmp_path / "a.flac", tmp_path / "a.wav"
    for path in flac, wav:
        saved(path, chord(RATE))
    set_flac_length(flac, 0)
    content = bytearray(wav.read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    wav.write_bytes(content)
    for path in flac, wav:
        assert_is_chord(read_audio(str(path), RATE), 1e-4)


@pytest.mark.parametrize("gains", [(1, 1), (1, -1), (1, 0), (0, 1), (1.2, 0.8), (0, 1, -1, 0, 1)])
def test_channels_mix_to_the_clean_signal(tmp_path, gains):
    # A dead input still has a little noise and an offset.
    dead = np.random.default_rng(0).normal(0.3, 1e-4, 5 * RATE)
    channels = np.stack([gain * chord(RATE) if gain else dead for gain in gains], axis=1)
    assert_is_chord(read_audio(saved(tmp_path / "a.wav", channels), RATE), 1e-4)


@pytest.mark.parametrize("scale", [2**15, 2**31])
def test_floats_on_the_scale_of_integers(tmp_path, scale):
    path = saved(tmp_path / "a.wav", chord(RATE) * scale, subtype="FLOAT")
    assert_is_chord(read_audio(path, RATE), 1e-6)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros(2 * RATE), "is silent"),
        (np.zeros((2 * RATE, 2)), "is silent"),
        (np.full(2 * RATE, 0.5), "is silent"),
        (np.resize([0, 2**-15, 0, -(2**-15)], 2 * RATE), "is silent"),
        (np.zeros((0, 2)), "lasts 0 s"),
        (chord(RATE, 0.999), "lasts 0.99 s, which is too short"),
        (np.append(chord(RATE), np.nan), "has samples that are NaN"),
        (np.append(chord(RATE), -np.inf), "has samples that are NaN, infinite"),
        (chord(RATE) * 1e38, "has samples .* beyond full scale"),
    ],
)
def test_unusable_samples_are_named(tmp_path, samples, message):
    with pytest.raises(SampleError, match=f"bad.wav: {message}"):
        read_audio(saved(tmp_path / "bad.wav", samples, subtype="FLOAT"), RATE)


@pytest.mark.parametrize("level", [0.001, 0.2])
@pytest.mark.parametrize("kind", ["hiss", "rumble", "hum", "tones"])
def test_steady_noise_is_not_speech(kind, level):
    hiss = np.random.default_rng(0).normal(size=4 * RATE)
    noise = {
        "hiss": hiss,
        "rumble": np.convolve(hiss, 0.98 ** np.arange(300), "same"),
        "hum": np.resize(np.repeat([1.0, -1.0], 160), 4 * RATE),
        "tones": chord(RATE),
    }[kind]
    with pytest.raises(SampleError, match=r"room\.wav: has no speech"):
        speech_in((noise * level / noise.std()).astype(np.float32), "room.wav")


def test_length_is_limited_by_the_header_and_without_one(tmp_path):
    path = tmp_path / "long.flac"
    saved(path, chord(RATE))
    set_flac_length(path, 600 * RATE + 1)
    with pytest.raises(LimitError, match=r"long\.flac: .* limit of 10 minutes"):
        read_audio(str(path), RATE)
    saved(path, np.zeros(601 * 8000, np.int16), 8000)
    set_flac_length(path, 0)
    with pytest.raises(LimitError, match="limit of 10 minutes"):
        read_audio(str(path), 8000)


@pytest.mark.parametrize(("channels", "rate"), [(9, RATE), (1, 2_000_000)])
def test_channels_and_rate_are_limited(tmp_path, channels, rate):
    with pytest.raises(LimitError, match="8 channels and 384,000 Hz"):
        read_audio(saved(tmp_path / "a.wav", np.zeros((10, channels)), rate), RATE)


@pytest.mark.parametrize(
    ("head", "kind"),
    [(b"\0\0\0\x1cftypM4A ", "M4A"), (b"\xff\xf1\x50\x80", "AAC"), (b"\x1a\x45\xdf\xa3", "WebM")],
)
def test_other_codecs_get_the_command_that_converts_them(tmp_path, head, kind):
    path = tmp_path / "my memo.m4a"
    path.write_bytes(head + bytes(100))
    assert medium_of(head) == "audio"
    with pytest.raises(SourceError, match=f"is {kind}") as error:
        read_audio(str(path), RATE)
    assert str(error.value).endswith(f"ffmpeg -i '{path}' '{tmp_path}/my memo.flac'")


@pytest.mark.parametrize(
    "head",
    ["id,a".encode("utf-16"), b"ID3,0.5", b"RIFF\0\0\0\0WEBP", b"\0\0\0\x18ftypheic", b"\xff\xd8"],
)
def test_tables_and_photos_are_not_recordings(head):
    assert medium_of(head) != "audio"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read: No such file"),
        (b"", "is empty"),
        (b"<html>Not found</html>", "is not a WAV, FLAC"),
        (b"RIFF\0\0\0\0WAVEfmt ", "is a damaged recording"),
        (b"OggS\0" + bytes(200), "is a damaged recording"),
    ],
)
def test_unreadable_files_are_named_and_closed(tmp_path, content, message):
    path = tmp_path / "a\x1b.wav"
    if content is not None:
        path.write_bytes(content)
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    with pytest.raises(SourceError, match=rf"a\\x1b\.wav: {message}") as error:
        read_audio(str(path), RATE)
    assert str(error.value).isprintable()
    assert len(os.listdir("/dev/fd")) <= before  # noqa: PTH208
