"""Starting a node of Ray that contacts nobody outside its cluster."""

import json
import os
import resource
from collections.abc import Sequence
from pathlib import Path

from .._common.extras import require
from .._text import printable
from ..errors import ConfigError

#: A node runs one worker for each unit of it.
RESOURCE = "veilmatch_worker"


def start(ip: str, head: str | None, workers: int, ray_options: Sequence[str]) -> None:
    """Joins the cluster whose head is at `head`, or starts a new one. Ends as `ray start` does."""
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    # Workers inherit this. A core dump of one would hold its shares.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    command = require("ray.scripts.scripts", "cluster").start
    if head is None:
        stop_cloud_lookups()
    role = ["--head", "--include-dashboard=false"] if head is None else [f"--address={head}"]
    ours = [f"--node-ip-address={ip}", f"--resources={json.dumps(resources(workers))}"]
    command.main([*role, *ours, *ray_options], "ray start")


def resources(workers: int) -> dict[str, int]:
    # Ray would ask Google's metadata server about any TPU that it found.
    return {RESOURCE: workers, "TPU": 0}


def stop_cloud_lookups() -> None:
    """Without this file, a head asks the clouds' metadata addresses where it is, even with its
    usage reports off. Ray has no setting for that."""
    path = Path.home() / "ray_bootstrap_config.yaml"
    try:
        if not path.exists():
            path.write_text("{}\n")
    except OSError as cause:
        raise ConfigError(
            f"{printable(str(path))}: cannot be created ({cause.strerror}), and without it Ray "
            "asks cloud providers where it runs; set HOME to a folder that you can write"
        ) from cause
