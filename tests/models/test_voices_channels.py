"""Real voices through telephones and noise: the right person matches, and strangers do not."""

from contextlib import suppress
from functools import cache

import numpy as np
import pytest
import soundfile
import soxr

from veilmatch import SampleError
from veilmatch._models import find
from veilmatch._models.model import Options
from veilmatch._models.rates import measured
from veilmatch._models.speech import read_speech

RATE = 16_000


def filtered(samples, gain):
    hertz = np.fft.rfftfreq(len(samples), 1 / RATE).clip(1)
    return np.fft.irfft(np.fft.rfft(samples) * gain(hertz), len(samples))


def line(samples):
    return filtered(samples, lambda hertz: (hertz > 300) & (hertz < 3400))


def analogue_line(samples):
    return filtered(
        samples, lambda hertz: 1 / np.hypot(1, (300 / hertz) ** 6 + (hertz / 3400) ** 6)
    )


def halved(samples):
    return soxr.resample(samples, RATE, 8000)


def interpolated(samples):
    low = halved(samples)
    return np.interp(np.arange(len(samples)) / 2, np.arange(len(low)), low)


def hiss(samples, decibels):
    noise = np.random.default_rng(len(samples)).normal(size=len(samples))
    return samples + noise * samples.std() * 10 ** (-decibels / 20)


#: The samples, rate and codec of a recording as it arrives.
WIDE = {
    "wide": lambda samples: (samples, RATE),
    "11 kHz": lambda samples: (soxr.resample(samples, RATE, 11_025), 11_025),
    "quiet": lambda samples: (samples / 30, RATE),
    "loud": lambda samples: (samples * 0.3 / samples.std(), RATE, "FLOAT"),
    "hiss": lambda samples: (hiss(samples, 25), RATE),
}
NARROW = {
    "8 kHz": lambda samples: (halved(samples), 8000),
    "8 kHz as 48": lambda samples: (soxr.resample(halved(samples), 8000, 48_000), 48_000),
    "interpolated": lambda samples: (interpolated(samples), RATE),
    "line": lambda samples: (line(samples), RATE),
    "analogue line": lambda samples: (analogue_line(samples), RATE),
    "mu-law": lambda samples: (halved(analogue_line(samples)), 8000, "ULAW"),
}


@pytest.fixture(scope="module")
def clips(data):
    """Six for each of ten speakers."""
    return sorted((data / "voice_librispeech" / "wav").glob("*.wav"))


@pytest.fixture(scope="module")
def through(clips, tmp_path_factory):
    @cache
    def files(channel):
        folder = tmp_path_factory.mktemp("channel")
        for clip in clips:
            soundfile.write(folder / clip.name, *(WIDE | NARROW)[channel](soundfile.read(clip)[0]))
        return [str(folder / clip.name) for clip in clips]

    return files


@pytest.fixture(scope="module")
def errors(through):
    """False matches of 3,240 ordered pairs, and misses of 50 callers with one clip enrolled."""
    speakers = np.arange(60) // 6

    @cache
    def embeddings(model, channel):
        extractor = find(model).load(Options())
        return np.vstack([extractor.extract(file, enrolling=False) for file in through(channel)])

    def count(model, enrolled, probed, *, centred):
        (rates,) = (rates for rates in measured(model) if bool(rates.centre) == centred)
        first, second = (embeddings(model, at) - (rates.centre or 0) for at in (enrolled, probed))
        matches = first @ second.T >= rates.default
        callers = np.flatnonzero(np.arange(60) % 6)
        misses = ~matches[callers // 6 * 6, callers]
        return matches[speakers[:, None] != speakers].sum(), misses.sum()

    return count


@pytest.mark.parametrize("channel", WIDE)
def test_wideband_speech_is_never_refused(through, channel):
    for file in through(channel):
        assert len(read_speech(file, telephone=False, if_narrow="")[1]) > RATE


def test_few_lines_with_a_gentle_filter_pass_for_a_dull_microphone(through):
    passed = 0
    for file in through("analogue line"):
        with suppress(SampleError):
            read_speech(file, telephone=False, if_narrow="")
            passed += 1
    assert passed <= 6


@pytest.mark.parametrize("channel", [channel for channel in NARROW if channel != "analogue line"])
def test_ge2e_refuses_narrow_speech_by_name(through, channel):
    extractor = find("ge2e").load(Options())
    for file in through(channel):
        with pytest.raises(SampleError, match=r"\.wav: is narrow-band.*model ge2e-telephone"):
            extractor.extract(file, enrolling=False)


def test_ge2e_knows_its_callers(errors):
    assert errors("ge2e", "wide", "wide", centred=True)[1] <= 8


@pytest.mark.parametrize("probed", ["8 kHz", "line", "mu-law"])
def test_a_telephone_gallery_misses_about_as_many_on_any_channel(errors, probed):
    alike, mixed = (
        errors("ge2e-telephone", "wide", at, centred=True)[1] for at in ("wide", probed)
    )
    # The network tells voices apart mostly by what a telephone removes.
    assert alike <= 38
    assert mixed <= alike + 5


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(
    ("model", "enrolled", "probed"),
    [
        *(("ge2e", channel, channel) for channel in ("wide", "loud", "hiss")),
        *(("ge2e-telephone", channel, channel) for channel in ("wide", "8 kHz", "line", "mu-law")),
        *(("ge2e-telephone", "wide", channel) for channel in ("8 kHz", "line", "mu-law")),
    ],
)
def test_one_stranger_in_a_thousand_matches_at_most(errors, model, enrolled, probed, centred):
    assert errors(model, enrolled, probed, centred=centred)[0] <= 3


@pytest.mark.parametrize("model", ["ge2e", "ge2e-telephone"])
def test_the_bound_is_the_measured_one(model):
    plain, centred = measured(model)
    assert (plain.centre, plain.default) == (None, find(model).threshold)
    assert np.linalg.norm(centred.centre) <= 0.75
    for rates in plain, centred:
        assert next(rate for at, rate, _ in rates.rows if at == rates.default) <= 1e-3


@pytest.mark.parametrize("telephone", [False, True])
def test_loud_noise_and_noise_in_bursts_are_refused(clips, tmp_path, telephone):
    path, speech = str(tmp_path / "a.wav"), soundfile.read(clips[0])[0]
    bursts = (
        np.random.default_rng(0).normal(0, 0.1, 4 * RATE) * np.sin(np.arange(4 * RATE) / 700) ** 4
    )
    for samples, message in (hiss(speech, 5), "too much noise"), (bursts, "no speech"):
        soundfile.write(path, samples, RATE)
        with pytest.raises(SampleError, match=rf"a\.wav: has {message}"):
            read_speech(path, telephone=telephone, if_narrow="")


def test_strangers_who_say_little_do_not_match(clips, tmp_path):
    path, extractor, rows = str(tmp_path / "a.wav"), find("ge2e").load(Options()), []
    for clip in clips:
        speech = read_speech(str(clip), telephone=False, if_narrow="")[1]
        soundfile.write(path, speech[: round(1.1 * RATE)], RATE)
        rows.append(np.full(256, np.nan))
        with suppress(SampleError):
            rows[-1] = extractor.extract(path, enrolling=False)[0]
    rates, speakers = measured("ge2e")[1], np.arange(60) // 6
    centred = np.array(rows) - rates.centre
    strangers = (centred @ centred.T)[speakers[:, None] != speakers]
    assert np.isfinite(strangers).mean() > 0.5
    assert (strangers >= rates.default).mean() <= 1e-3
