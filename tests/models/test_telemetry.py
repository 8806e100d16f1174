"""No library reports to its makers, whatever the user's environment says."""

import os
import resource
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import ROOT
from support.clusters import ENV, kill_family
from support.deployment import eventually
from veilmatch import ConfigError
from veilmatch._bench.trial import free_addresses
from veilmatch._cluster import node
from veilmatch._common.extras import NO_TELEMETRY, require

# Prints the variable as it is when the library starts to load.
AT_IMPORT = """
import os, sys
from veilmatch._common.extras import require
module, variable = sys.argv[1:]
class Watcher:
    def find_spec(name, *_):
        if name == module:
            print(os.environ[variable])
            sys.exit()
sys.meta_path.insert(0, Watcher)
require(module, "face")
"""


@pytest.mark.parametrize(
    ("module", "variable"),
    [("onnxruntime", "ORT_DISABLE_TELEMETRY"), ("huggingface_hub", "HF_HUB_DISABLE_TELEMETRY")],
)
def test_telemetry_is_off_before_a_library_loads(module, variable):
    command = [sys.executable, "-c", AT_IMPORT, module, variable]
    assert subprocess.check_output(command, env=os.environ | {variable: "0"}) == b"1\n"


def test_the_image_has_the_same_settings_for_ray():
    recipe = (ROOT / "deploy" / "Containerfile").read_text()
    (line,) = (line for line in recipe.splitlines() if line.startswith("ENV RAY_"))
    assert (
        dict(pair.split("=") for pair in line.replace('"', "").split()[1:]) == NO_TELEMETRY["ray"]
    )
    assert "> /home/veilmatch/ray_bootstrap_config.yaml" in recipe


def test_starting_a_head_stops_its_cloud_lookups(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"HOME": str(tmp_path)})
    monkeypatch.setattr(resource, "setrlimit", lambda *_: None)
    usage, asked = require("ray._common.usage.usage_lib", "cluster"), []
    monkeypatch.setattr(usage, "get_cloud_from_metadata_requests", lambda: asked.append(1))

    def head(*_):
        usage.get_cluster_config_to_report(str(tmp_path / "ray_bootstrap_config.yaml"))

    monkeypatch.setattr(require("ray.scripts.scripts", "cluster").start, "main", head)
    head()
    assert asked.pop()
    node.start("127.0.0.1", None, 0, [])
    assert not asked
    os.environ["HOME"] = str(tmp_path / "absent")
    with pytest.raises(ConfigError, match="set HOME"):
        node.start("127.0.0.1", None, 0, [])


def test_a_real_head_sends_no_usage_report_and_dumps_no_core():
    (address,) = free_addresses(1)
    # Ray's sockets need a short path.
    with socket.create_server(("127.0.0.1", 0)) as collector, tempfile.TemporaryDirectory() as home:
        # Made here, so that not even a faulty command could reach a cloud's metadata.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        env = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "1",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{collector.getsockname()[1]}",
        }
        ours = ["cluster", "start", "--ip", "127.0.0.1", "--workers", "2"]
        rays = ["--block", "--num-cpus=0", "--object-store-memory=80000000"]
        command = [sys.executable, "-m", "veilmatch", *ours, "--", *rays]
        command.append(f"--port={address.partition(':')[2]}")

        def logged(name, words):
            logs = Path(home).glob(f"ray/session_latest/logs/{name}")
            return any(words in log.read_text() for log in logs)

        with subprocess.Popen(command, env=os.environ | ENV | env) as head:
            try:
                assert eventually(lambda: logged("dashboard.log", "Usage reporting is disabled"))
                assert eventually(lambda: logged("raylet.out", node.RESOURCE))
                assert resource.prlimit(head.pid, resource.RLIMIT_CORE) == (0, 0)
            finally:
                kill_family(head.pid)
        collector.setblocking(False)
        with pytest.raises(BlockingIOError):
            collector.accept()
