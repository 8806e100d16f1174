"""Login's example application and benchmark run. `test_docs.py` runs its guide."""

import json
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest

from support import PATIENCE, ROOT
from support.logins import ALICE, BOB, create
from veilmatch import login
from veilmatch._bench import login as suite


@pytest.fixture
def server(tmp_path):
    return create(tmp_path)


@pytest.fixture
def app(tmp_path, server):
    """Makes one request to the example, and gives the status, the text and any new cookie."""
    command = [sys.executable, ROOT / "examples/login_app.py", "login/token.pub", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:

        def call(route, body=None, cookie=""):
            with closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
                connection.request("POST" if body else "GET", route, body, {"Cookie": cookie})
                with connection.getresponse() as reply:
                    new = reply.getheader("Set-Cookie", "").partition(";")[0]
                    return reply.status, reply.read().decode().strip(), new

        try:
            address = process.stdout.readline().strip().removeprefix("http://")
            yield call
        finally:
            process.kill()


def test_the_application_takes_one_token_for_its_own_user_and_nonce(tmp_path, server, app):
    alice, bob = (login.Key.enroll(server, *who) for who in [("alice", ALICE), ("bob", BOB)])
    _, nonce, cookie = app("/nonce", "alice")
    assert [app("/", cookie=each)[0] for each in (cookie, "a(b)=c")] == [401, 400]
    token = alice.login(server, ALICE, nonce=nonce).token
    assert [app("/token", token, cookie)[0] for _ in range(2)] == [200, 401]
    assert app("/", cookie=cookie)[:2] == (200, "hello, alice")

    other = create(tmp_path / "other")
    for forge in [
        lambda _: token,
        lambda _: "no token",
        lambda _: alice.login(server, ALICE).token,
        lambda nonce: bob.login(server, BOB, nonce=nonce).token,
        lambda nonce: login.Key.enroll(other, "alice", BOB).login(other, BOB, nonce=nonce).token,
    ]:
        _, nonce, cookie = app("/nonce", "alice")
        assert [app("/token", forge(nonce), cookie)[0], app("/", cookie=cookie)[0]] == [401, 401]


def test_the_benchmark_stands_beside_the_floor_and_the_paper(cli):
    done = cli("bench", "login", "--dim", 8, "--json")
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    assert min(*figures["seconds"].values(), *figures["bytes"].values()) > 0
    report = "\n".join(suite.render(figures | {"dim": 512}))
    assert "of the floor; the paper: 520 ms" in report
