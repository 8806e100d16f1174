"""A deployed gallery for tests: three real processes on free loopback ports.

deployment = Deployment.of(tmp_path / "gallery", tmp_path / "out")
deployment.configure("server-a", "server-b", budget=5)
with deployment, deployment.open() as gallery:
    ...
"""

import json
import subprocess
import sys
import threading
import time
import tomllib
from contextlib import closing
from dataclasses import dataclass
from email.message import Message

from support import PATIENCE, SERVERS
from veilmatch import Gallery, admin
from veilmatch._bench.trial import PARTIES, Trial, free_addresses

_WRITING = threading.Lock()


@dataclass
class Response:
    status: int
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


class Deployment(Trial):
    """`Trial` has start, wait, stop, kill, config, log, address, tls, connect and processes."""

    @classmethod
    def of(cls, gallery, out, *flags, env=None):
        """Deploys an embedded gallery through the command line. Starts nothing."""
        command = [sys.executable, "-m", "veilmatch", "deploy", gallery, out, *flags]
        for party, address in zip(PARTIES, free_addresses(), strict=True):
            command += [f"--{party}", address]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        assert done.returncode == 0, done.stderr
        return cls(out, env)

    @property
    def public(self):
        return self.folder / "deployment.toml"

    def data(self, party):
        return self.folder / party / "data"

    def database(self, server):
        """The URL in a server's config."""
        return tomllib.loads(self.config(server).read_text())["database"]

    def configure(self, *parties, **settings):
        """Sets keys in these parties' configs, or in all, for their next start."""
        for party in parties or PARTIES:
            set_keys(self.config(party), **settings)

    def restart(self, *parties):
        """Stops and starts these parties, or all. Call `wait` to wait for readiness too."""
        self.stop(*parties)
        self.start(*parties)

    def open(self, client=None):
        """The gallery, as its owner or as the client with this client.toml."""
        return Gallery.open(client or self.client)

    def add_client(self, name, roles, budget=None, servers=SERVERS, reveal=None):
        """Makes a credential, registers it with `servers`, and returns its client.toml."""
        folder = self.folder / "clients" / name
        folder.parent.mkdir(exist_ok=True)
        admin.client_init(folder, self.public)
        for server in servers:
            config, certificate = self.config(server), folder / "client.crt"
            admin.client_add(config, certificate, name, roles, budget=budget, reveal=reveal)
        return folder / "client.toml"

    def identity(self, client):
        """The key and certificate in a client.toml, as a PEM file for `tls` and `connect`."""
        path = client.with_suffix(".pem")
        with _WRITING:
            if not path.exists():
                path.write_text(tomllib.loads(client.read_text())["identity"])
        return path

    def request(self, party, method, route, body=None, client=None, headers=None):
        """One HTTPS request, with the certificate of a client.toml or none. A dict goes as JSON."""
        headers = dict(headers or {})
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            headers.setdefault("Content-Type", "application/json")
        with closing(self.connect(party, client and self.identity(client))) as connection:
            connection.request(method, route, body, headers)
            with connection.getresponse() as response:
                return Response(response.status, response.headers, response.read())

    def metrics(self, party):
        """The value of each Prometheus sample, by its name and labels as they are printed."""
        lines = self.request(party, "GET", "/metrics").body.decode().splitlines()
        samples = (line.rpartition(" ") for line in lines if line and not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def audit(self, server):
        lines = (self.folder / server / "audit.log").read_text().splitlines()
        return list(map(json.loads, lines))


def set_keys(path, **settings):
    """Sets top-level keys in a config.toml or a client.toml."""
    lines = path.read_text().splitlines(keepends=True)
    top = next((at for at, line in enumerate(lines) if line.startswith("[")), len(lines))
    kept = [line for line in lines[:top] if line.partition("=")[0].strip() not in settings]
    added = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items()]
    path.write_text("".join([*added, *kept, *lines[top:]]))


def eventually(condition):
    """Waits until `condition()` is true, and says whether it became so."""
    deadline = time.monotonic() + PATIENCE
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return holds
