"""Arguments in the wrong place: none is dropped unsaid, and no error repeats a sample."""

import base64
import json
import traceback
from pathlib import Path

import numpy as np
import pytest

import veilmatch
from veilmatch import Gallery, embed, iris

ROW = np.random.default_rng(0).normal(size=128).round(4)
ENCODED = base64.b64encode(np.random.default_rng(1).bytes(30_000)).decode()
SAMPLES = {
    "data URL": f"data:image/jpeg;base64,{ENCODED}",
    "short data URL": f"data:image/png;base64,{ENCODED[:100]}",
    "base64": ENCODED[:700],
    "vector": str(ROW.tolist()),
    "short vector": str(ROW[:8].tolist()),
}


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def saved(record):
    Path("t.json").write_text(json.dumps(record), encoding="utf-8")
    return "t.json"


def test_an_option_given_twice_is_an_error(cli):
    done = cli("init", "g", "--model", "dlib", "--model=ge2e")
    assert (done.returncode, Path("g").exists()) == (2, False)
    assert "'--model': it is given 2 times" in done.stderr


@pytest.mark.parametrize("kind", SAMPLES)
def test_no_error_repeats_a_sample(kind):
    gallery = Gallery.create(None, model="facenet")
    sample = SAMPLES[kind]
    for call in (
        gallery.identify,
        Gallery.open,
        lambda text: gallery.enroll("ann", [text]),
        lambda text: gallery.verify(text, ROW),
        gallery.remove,
        lambda text: embed(ROW, model=text),
        lambda text: embed(ROW).save(text),
        lambda text: embed(saved({"id": text, "embedding": None})),
        lambda text: embed(saved({"embedding": text + "?"})),
        lambda text: gallery.identify(ROW, reveal=text),
        lambda text: gallery.identify(ROW, weights=text),
        lambda text: gallery.identify(text.encode()),
        lambda text: gallery.identify(np.array([text])),
        lambda text: Gallery.create(None, dim=2, metric=text),
        lambda text: veilmatch.configure(kernel=text),
        lambda text: veilmatch.admin.party_init("party", "dealer", text),
        lambda text: iris.template({"iris_codes": text, "mask_codes": ""}),
    ):
        with pytest.raises(veilmatch.Error) as caught:
            call(sample)
        told = "".join(traceback.format_exception(caught.value)) + str(vars(caught.value))
        assert sample[30:50] not in told


def test_no_command_repeats_a_sample(cli):
    sample = SAMPLES["data URL"]
    cli("init", "g", "--model", "facenet")
    for words in (["verify", "g", "ann", sample, "--json"], ["list", "g", sample], [sample]):
        done = cli(*words)
        assert (done.returncode, "a data URL of 40,023 characters" in done.stderr) == (2, True)
        assert sample[30:50] not in done.stdout + done.stderr
