"""The command line on real photos, recordings and fingerprints."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import veilmatch


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def copy(source, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, path)


def objects(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_recordings_and_their_bad_neighbours(cli, data):
    clips = sorted((data / "voice_librispeech" / "wav").iterdir())
    copy(clips[0], "voices/Zoë.wav")
    copy(clips[-1], "voices/李/1.wav")
    copy(data / "face_london" / "img" / "001_neutral.jpg", "voices/face.jpg")
    Path("voices/cut.wav").write_bytes(clips[0].read_bytes()[:30])
    cli("init", "g", "--model", "ge2e")

    done = cli("enroll", "g", "voices")
    assert (done.returncode, done.stdout) == (2, "Enrolled 2 templates; refused 2 items.\n")
    assert re.findall(r"error: (\S+):", done.stderr) == ["voices/face.jpg", "voices/cut.wav"]

    done = cli("identify", "g", "voices", "--json")
    answers = [answer.get("ids") or answer["error"]["code"] for answer in objects(done)]
    assert answers == [["Zoë"], "invalid-source", "model", ["李"]]
    assert "2 probes: 2 matched; refused 2 items" in done.stderr


def test_fingerprints_by_way_of_embed(cli, data):
    prints = sorted((data / "finger_fvc2002" / "img").iterdir())
    copy(prints[0], f"prints/ann{prints[0].suffix}")
    copy(prints[-1], f"prints/bob{prints[0].suffix}")
    embed = ("embed", "prints", "--model", "fingercode", "--out")
    assert "--probes" in cli(*embed, "all.npz").stderr
    with np.load("all.npz") as saved:
        assert (saved["model"], set(saved["ids"])) == ("fingercode", {"ann", "bob"})
        templates = len(saved["files"])
    assert templates > 2

    done = cli(*embed, "all.npz")
    assert (done.returncode, "--overwrite" in done.stderr) == (2, True)
    assert cli(*embed, "probes.csv", "--probes").stdout == "Wrote 2 templates to probes.csv.\n"

    cli("init", "g", "--model", "fingercode", "--gallery-size", 2)
    done = cli("enroll", "g", "all.npz")
    assert (done.returncode, done.stdout) == (0, f"Enrolled {templates} templates.\n")
    assert done.stderr.startswith("warning: ")
    assert "veilmatch calibrate SAMPLES --model fingercode --gallery-size 2`" in done.stderr
    assert cli("identify", "g", "probes.csv").stdout == (
        "probes.csv:2 (ann): match: ann\nprobes.csv:3 (bob): match: bob\n"
    )


def test_eigenfaces_are_fitted_and_then_a_model(cli, data):
    people = [data / "face_orl" / "orl" / f"s{number}" for number in (1, 2)]
    done = cli("fit-eigenfaces", *people, "--out", "f.eigenfaces", "--components", 5)
    assert done.stdout == "Wrote 5 eigenfaces to f.eigenfaces.\n"
    with veilmatch.Gallery.create("g", model="f.eigenfaces", max_distance=0.01) as gallery:
        assert gallery.spec.max_norm == 1
        gallery.enroll("ann", people[0])
    assert cli("verify", "g", "ann", min(people[0].iterdir())).returncode == 0
    assert cli("verify", "g", "ann", min(people[1].iterdir())).returncode == 1


def test_a_missing_model_is_one_error_with_its_remedy(cli, data):
    assert cli("init", "g", "--model", "dlib", "--weights", "nowhere").returncode == 0
    done = cli("identify", "g", data / "face_london" / "img", "--weights", "nowhere")
    assert (done.returncode, done.stdout, done.stderr.count("error:")) == (2, "", 1)
    assert "nowhere" in done.stderr


def test_the_bound_changes_and_the_warning_follows(cli):
    with veilmatch.Gallery.create("g", model="facenet") as gallery:
        gallery.enroll(None, np.eye(128))
    done = cli("info", "g", "--json")
    [facts] = objects(done)
    assert (facts["model"], done.stderr) == ("facenet", f"warning: {facts['warning']}\n")

    done = cli("bound", "g", "--min-similarity", 0.8, "--gallery-size", 1000)
    assert (done.stdout, done.stderr) == (
        "g now matches at cosine similarity at least 0.8, chosen for 1,000 templates.\n",
        "",
    )
    done = cli("bound", "g", "--max-distance", 1)
    assert (done.returncode, "--min-similarity" in done.stderr) == (2, True)


def test_models_are_listed(cli):
    models = {model["model"]: model for model in objects(cli("models", "--json"))}
    assert (models["ge2e"]["medium"], models["vgg-face"]["dim"]) == ("audio", 4096)
    assert re.search(r"open-iris +16384 +masked-hamming +0.345", cli("models").stdout)


def test_ids_cannot_turn_a_line_around(cli):
    with veilmatch.Gallery.create("g", dim=2, metric="cosine", min_similarity=0.9) as gallery:
        gallery.enroll(["a\u202eb", "می\u200cروم"], np.ones((2, 2)))
    np.save("p.npy", np.ones(2))
    assert cli("list", "g").stdout == "a\\u202eb\nمی\u200cروم\n"
    assert cli("identify", "g", "p.npy").stdout == "p.npy: match: a\\u202eb, می\u200cروم\n"


def test_a_dealer_founds_a_gallery_for_a_model(cli):
    for port, role in enumerate(("server-a", "server-b", "dealer"), 7401):
        veilmatch.admin.party_init(role, role, f"127.0.0.1:{port}")
    cards = [f"server-{name}/server-{name}.card" for name in "ab"]
    done = cli("party", "found", "dealer/config.toml", *cards, "--model", "sface")
    assert "model sface, dimension 128, cosine similarity at least 0.363" in done.stdout
    assert veilmatch.Sealer("dealer/deployment.toml").spec.model == "sface"
