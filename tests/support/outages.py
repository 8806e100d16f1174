"""A server that cannot use its database: the link that is cut, and the error that it gives."""

import itertools
import re
import subprocess
import sys
from urllib.parse import urlsplit

from support import PATIENCE
from support.postgres import PASSWORD
from veilmatch._bench.relay import Relay


class Gate(Relay):
    """Stands between a server and its database. While it is shut, it cuts every connection."""

    def __init__(self, deployment, server):
        url = deployment.database(server)
        super().__init__(urlsplit(url).netloc)
        deployment.configure(server, database=re.sub("@[^/]+", f"@{self.address}", url))
        self.shut, self.points_left, self.missed = False, -1, False

    def hold(self, connection, to_target, chunk):
        if b"COMMIT" in chunk or b"COPY" in chunk:
            self.points_left -= 1
            if self.points_left == -1:
                return None
        return None if self.shut else 0

    def cuts(self):
        """Cuts one connection in each turn, a point later than in the last, until none is reached.

        The points are each commit and bulk write, and the answer to it.
        """
        for step in itertools.count():
            self.points_left = step
            yield step
            if self.missed:
                assert step > 5
                return

    def spare(self):
        """Cuts nothing more in this turn."""
        self.missed, self.points_left = self.points_left >= 0, -1


def refusal(config):
    """Why a server does not start."""
    serve = "import sys, veilmatch._core as core; core.serve(sys.argv[1])"
    done = subprocess.run(
        [sys.executable, "-c", serve, config],
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
        check=False,
    )
    assert done.returncode == 1
    assert PASSWORD not in done.stdout + done.stderr
    return done.stderr.splitlines()[-1]
