"""What the tests of login mode share: a small server, and a device that drops messages."""

import pytest

from support import sample
from support.deployment import set_keys
from veilmatch import login
from veilmatch._bench.trial import free_addresses

DIM = 8
HELLO, ENROLL, LOGIN, ANSWER = 1, 2, 3, 4
ALICE, BOB = (sample(name, DIM) for name in ("alice", "bob"))


class Dropped(Exception):
    """A message that was not sent."""


def create(folder, **settings):
    """A server in `folder`/login, in which a sample matches itself and no other."""
    path = folder / "login"
    login.Server.create(path, dim=DIM, min_similarity=0.95, address=free_addresses(1)[0])
    return reopen(folder, **settings)


def reopen(folder, **settings):
    set_keys(folder / "login" / "config.toml", **settings)
    return login.Server.open(folder / "login")


def through(folder, transport):
    return login.Remote(folder / "login" / "login.card", transport=transport)


def withheld(step, folder, send, act):
    """The messages of `act(remote)` up to that of this step, which is the only one not sent."""
    messages = []

    def transport(message):
        messages.append(message)
        if message[1] == step:
            raise Dropped
        return send(message)

    with pytest.raises(Dropped):
        act(through(folder, transport))
    return messages


def unanswered(folder, send, key, probe):
    """The answer of a login that has got its challenge."""
    return withheld(ANSWER, folder, send, lambda remote: key.login(remote, probe))[-1]


def failures(server):
    return {person.id: person.failures for person in server.people()}
