"""The manual's examples run as written, and its links lead somewhere.

CONTRIBUTING.md gives the rules. An example finds each of the files below that it names.
"""

import os
import re
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image, ImageFilter

from support import ROOT, create, enroll, manual, sample
from support.deployment import Deployment

_ALICE, _ALICE_LATER, _BOB, _STRANGER = (
    f"face_london/img/{name}.jpg"
    for name in ("001_neutral", "001_smiling", "002_neutral", "003_smiling")
)
#: Real samples, and where the test data has them.
SAMPLES = {
    "photos/alice/badge.jpg": _ALICE,
    "photos/bob.jpg": _BOB,
    "badge.jpg": _ALICE,
    "visitor.jpg": _ALICE_LATER,
    "selfie.jpg": _ALICE_LATER,
    "camera.jpg": _ALICE,
    "stranger.jpg": _STRANGER,
    "blurred.jpg": _ALICE,
    "prints/alice.png": "finger_fvc2002/img/101_1.png",
    "prints/bob.png": "finger_fvc2002/img/110_8.png",
    "scan.png": "finger_fvc2002/img/101_2.png",
    "recordings/alice.wav": "voice_librispeech/wav/1688-142285-0000.wav",
    "call.wav": "voice_librispeech/wav/1688-142285-0001.wav",
    **{f"portraits/s{n}": f"face_orl/orl/s{n}" for n in range(1, 6)},
}
#: Files that are made up, or altered from a sample, and how.
MADE = {
    "blurred.jpg": lambda path: blur(path),
    "embeddings.npz": lambda path: save_london(path),
    "people.csv": lambda path: path.write_text("who,site,d0,d1,d2\nann,a,.1,.2,.3\nbo,a,.9,0,.1\n"),
    "door.npy": lambda path: np.save(path, sample("alice")),
    "w600k_r50.onnx": lambda path: averaging_network(path, (1, 3, 112, 112), (2, 3)),
    "face.onnx": lambda path: averaging_network(path, (1, 3, 112, 112), (2, 3)),
    "voice.onnx": lambda path: averaging_network(path, (1, "frames", 80), (1,)),
}
#: What a page's commands are said to print, outside a transcript.
PRINTED = {
    "docs/tutorials/search-photos.md": "['alice']\n",
    "docs/guide/operations.md": "door.npy: match: alice\n",
    "docs/guide/gate.md": "camera.jpg: match: alice\n",
    "docs/guide/login.md": "selfie.jpg: match: alice\ney",
}


def blur(path):
    with Image.open(path) as photo:
        photo.filter(ImageFilter.GaussianBlur(5)).save(path, quality=95)


def save_london(path):
    with np.load(files("veilmatch") / "data" / "london.npz") as london:
        np.savez(path, embeddings=np.concatenate([london["neutral"], london["smiling"]]))


def averaging_network(path, shape, axes):
    graph = helper.make_graph(
        [helper.make_node("ReduceMean", ["input"], ["output"], axes=axes, keepdims=0)],
        "mean",
        [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, None)],
    )
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)


@pytest.fixture
def staff(tmp_path):
    with create(tmp_path / "staff") as gallery:
        enroll(gallery, ["alice", "bob"])
    return tmp_path / "staff"


@pytest.fixture
def server_with_database(staff, postgres):
    deployment = Deployment.of(staff, staff.with_name("trial"))
    deployment.configure("server-a", database=postgres.new_database())
    staff.with_name("server-a").symlink_to(deployment.folder / "server-a")


#: The pages that another's commands go on from. They are run before it, and only there.
AFTER = {"docs/guide/operations.md": ["docs/guide/deployment.md", "docs/reference/http.md"]}
#: The fixture that makes what a page's commands start from.
STARTS_FROM = {
    "docs/guide/operations.md": "staff",
    "docs/guide/postgresql.md": "server_with_database",
}


def provide(code, folder, request):
    named = set(re.findall(r"""(?<=[\s"])[\w.]+""", re.sub("#.*", "", code)))
    for name, source in SAMPLES.items():
        if Path(name).parts[0] in named:
            source = request.getfixturevalue("data") / source
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, folder / name)
    for name in named & MADE.keys():
        MADE[name](folder / name)


def having(languages):
    return [page for page in manual.PAGES if manual.examples(page, languages)]


@pytest.mark.parametrize("page", having(manual.PYTHON))
def test_the_python_runs(page, tmp_path, request):
    code = "".join(block.code for block in manual.examples(page, manual.PYTHON))
    provide(code, tmp_path, request)
    manual.run_python(code, tmp_path)


@pytest.mark.parametrize("page", sorted(set(having(manual.SHELL)).difference(*AFTER.values())))
def test_the_commands_run(page, tmp_path, request):
    pages = [*AFTER.get(page, []), page]
    examples = [block for each in pages for block in manual.examples(each, manual.SHELL)]
    code = "".join(block.code for block in examples)
    if "curl " in code and not shutil.which("curl"):
        pytest.skip("curl is not installed")
    provide(code, tmp_path, request)
    if page in STARTS_FROM:
        request.getfixturevalue(STARTS_FROM[page])
    assert PRINTED.get(page, "") in manual.run_shell(examples, tmp_path)


@pytest.mark.parametrize("page", manual.PAGES)
def test_each_block_is_run_or_says_why_not(page):
    blocks = manual.blocks(page)
    assert 2 * len(blocks) == len(re.findall(r"^\s*```", manual.read(page), re.MULTILINE))
    for block in blocks:
        assert block.language in (*manual.PYTHON, *manual.SHELL, *manual.DATA), block
        if block.excuse.startswith("run by "):
            assert Path(page).name in manual.read(block.excuse.removeprefix("run by ")), block
        elif block.excuse:
            assert re.match(r"not run: \w", block.excuse), block


def destinations(page):
    """Each relative link's file, as a path from the root, and its anchor."""
    for link in manual.links(page):
        if not link.startswith("https://"):
            path, _, anchor = link.partition("#")
            yield os.path.normpath(Path(page).parent / path) if path else page, anchor


@pytest.mark.parametrize("page", manual.PAGES)
def test_each_link_leads_somewhere(page):
    assert not [
        f"{path}#{anchor}"
        for path, anchor in destinations(page)
        if not (ROOT / path).exists() or (anchor and anchor not in manual.anchors(path))
    ]


def test_the_index_lists_every_page():
    listed = {path for path, _ in destinations("docs/index.md") if path.endswith(".md")}
    assert sorted(["README.md", "docs/index.md", *listed]) == sorted(manual.PAGES)


def test_each_page_that_the_code_names_exists():
    sources = ["crates/**/*.rs", "python/**/*.py", "scripts/*.py", "deploy/*", "*.toml"]
    text = "".join(manual.read(path) for pattern in sources for path in ROOT.glob(pattern))
    named = set(re.findall(r"docs/[\w/-]+\.md", text))
    assert named
    assert named <= set(manual.PAGES)


def test_a_transcript_must_show_what_is_printed(tmp_path):
    def run(shown):
        manual.run_shell([manual.Block("", "console", f"$ echo a b c\n{shown}\n")], tmp_path)

    run("a ... c")
    for wrong in ("a b", "a * c", "a ... d"):
        with pytest.raises(AssertionError):
            run(wrong)


def test_the_readme_s_figures_are_the_benchmarks():
    def numbers(text):
        return set(re.findall(r"\d+(?:[.,]\d+)*", text))

    speed = manual.read("README.md").partition("\n## Speed\n")[2].partition("\n## ")[0]
    assert speed
    assert numbers(speed) <= numbers(manual.read("docs/reference/benchmarks.md"))


def test_the_chart_is_drawn_from_the_benchmarks(tmp_path):
    drawn = tmp_path / "speed.svg"
    subprocess.run([sys.executable, ROOT / "scripts" / "speed_chart.py", drawn], check=True)
    new, old = (re.findall(r">([^<]+)</text>", manual.read(it)) for it in (drawn, "docs/speed.svg"))
    assert new == old != [], "run scripts/speed_chart.py"
