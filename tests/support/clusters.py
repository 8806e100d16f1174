"""Real Ray clusters of several nodes, on loopback. As a program, it runs one."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from veilmatch._bench.trial import free_addresses
from veilmatch._cluster import node as ray_node
from veilmatch._common.extras import require

#: For Ray's nodes, and for the parties that use them.
ENV = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    # Else Ray takes 127.0.0.1 to mean this machine's public address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # A lost node is noticed in seconds.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
}


class RayCluster:
    """One node for each count of workers. The first is the head. `with` ends them all."""

    def __init__(self, *workers):
        (self.address,) = free_addresses(1)
        # Ray's sockets need a short path.
        self.folder, self.nodes = Path(tempfile.mkdtemp(prefix="ray")), []
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, __file__, self.address.partition(":")[2]],
                env=os.environ | ENV | dict.fromkeys(["HOME", "RAY_TMPDIR"], str(self.folder)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.first = workers

    def add_node(self, workers, **env):
        """Returns the id of its raylet's process, once it has joined."""
        print(json.dumps([workers, env]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, (self.folder / "log").read_text()
        self.nodes.append(int(answer))
        return self.nodes[-1]

    def __enter__(self):
        try:
            for workers in self.first:
                self.add_node(workers)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        kill_family(self.process.pid)
        self.process.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


def kill_family(pid):
    """For a node, this is as if its machine had lost power."""
    for member in descendants(pid):
        with suppress(ProcessLookupError):
            os.kill(member, signal.SIGKILL)


def descendants(pid):
    """A process, and all that it has started."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    parents = dict(map(int, row.split()) for row in table.splitlines())
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family


def workers(deployment, party):
    """What the party logged of each worker when its roster was last ready."""
    lines = deployment.log(party).read_text().splitlines()
    entries = [json.loads(line) for line in lines if '"worker ready"' in line]
    return entries[-entries[-1]["of"] :] if entries else []


def _run_nodes(port):
    """Adds a node for each line of input. `ray start` would join none to a head on loopback."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    ray_node.stop_cloud_lookups()
    cluster = require("ray.cluster_utils", "cluster").Cluster()
    head = {"gcs_server_port": port, "include_dashboard": False, "no_monitor": True}
    for workers, env in map(json.loads, sys.stdin):
        node = cluster.add_node(
            node_ip_address="127.0.0.1",
            num_cpus=0,
            object_store_memory=80_000_000,
            include_log_monitor=False,
            resources=ray_node.resources(workers),
            env_vars=env,
            **({} if cluster.head_node else head),
        )
        print(node.all_processes["raylet"][0].process.pid, file=answers, flush=True)


if __name__ == "__main__":
    _run_nodes(int(sys.argv[1]))
