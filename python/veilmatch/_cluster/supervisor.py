"""Keeps one worker on each unit of a Ray resource, and says where they are."""

import logging
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayActorError

from ..errors import ConfigError
from .actor import Card, VeilmatchWorker
from .node import RESOURCE

_NAMESPACE = "veilmatch"
_CLAIM = "veilmatch-"
_CONNECT_SECONDS = 5
_POLL_SECONDS = 1
#: New workers start work together, or the first would load all that is meant for the others. One
#: that cannot start is tried again after as long.
_GATHER_SECONDS = 30


def supervise(
    address: str, role: str, certificate: str, warn: Callable[[str], None]
) -> Iterator[list[Card | None]]:
    """Yields the workers whenever they change, with None for each that Ray is restarting."""
    _join(address)
    _claim(address, role)
    working: list[_Place] = []
    new: list[_Place] = []
    told = None
    while True:
        room = int(ray.cluster_resources().get(RESOURCE, 0))
        for failed in [place for place in working if place.fault]:
            new.append(_take_out(working, failed))
        new = [place for place in new if not (place.fault and place.is_overdue())]
        for places in (new, working):
            for lost in [place for place in places if place.card is None]:
                if len(working) + len(new) > room:
                    ray.kill(_take_out(places, lost).actor)
        new += [_Place(certificate, warn) for _ in range(room - len(working) - len(new))]

        if all(place.card or place.fault or place.is_overdue() for place in new):
            working += [place for place in new if place.card]
            new = [place for place in new if not place.card]
        if (cards := [place.card for place in working]) != told:
            yield (told := cards)
        _listen([place for place in working + new if not place.fault])


class _Place:
    """One actor, and the call by which its next start or death is heard of."""

    def __init__(self, certificate: str, warn: Callable[[str], None]) -> None:
        # With no CPU of Ray's, the resource alone decides where it goes.
        remote: Any = ray.remote(num_cpus=0, resources={RESOURCE: 1}, max_restarts=-1)
        self.actor = remote(VeilmatchWorker).remote(certificate)
        self.made, self.warn = time.monotonic(), warn
        #: Whether it could not start on its node. Ray does not try again.
        self.fault = False
        self.card: Card | None
        self.call: ray.ObjectRef[Card]
        self._expect(None)

    def is_overdue(self) -> bool:
        return time.monotonic() > self.made + _GATHER_SECONDS

    def hear(self) -> None:
        try:
            self._expect(ray.get(self.call))
        except RayActorError as error:
            if isinstance(error, ActorDiedError) and error.actor_init_failed:
                cause = str(error).strip().rpartition("\n")[2]
                self.warn(f"a worker cannot start on its Ray node: {cause}")
                self.card, self.fault = None, True
            else:
                self._expect(None)

    def _expect(self, card: Card | None) -> None:
        self.card = card
        asking = self.actor.card.options(max_task_retries=-1)
        self.call = (asking if card is None else self.actor.live).remote()


def _take_out(places: list[_Place], place: _Place) -> _Place:
    """The last takes its position, so that the others keep what they have."""
    places[places.index(place)] = places[-1]
    places.pop()
    return place


def _listen(places: list[_Place]) -> None:
    calls = {place.call: place for place in places}
    if not calls:
        time.sleep(_POLL_SECONDS)
    for call in ray.wait(list(calls), timeout=_POLL_SECONDS)[0]:
        calls[call].hear()


def _join(address: str) -> None:
    host, _, port = address.rpartition(":")
    # Ray itself would try for minutes.
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as cause:
        raise ConfigError(
            f"there is no Ray cluster at {address} ({cause.strerror or cause}); "
            "start one with `veilmatch cluster start`, or correct ray_address"
        ) from None
    ray.init(address, namespace=_NAMESPACE, log_to_driver=False, logging_level=logging.ERROR)


def _claim(address: str, role: str) -> None:
    """Marks the cluster as this role's for as long as it runs, by an empty placement group."""

    def claims() -> list[str]:
        groups = ray.util.placement_group_table().values()
        names = (group["name"] for group in groups if group["state"] != "REMOVED")
        return [name.removeprefix(_CLAIM) for name in names if name.startswith(_CLAIM)]

    if not claims():
        ray.util.placement_group([{"memory": 1}], name=_CLAIM + role, lifetime="detached")
    # Asked again, so that of two parties that come at once at least one is refused.
    if others := set(claims()) - {role}:
        raise ConfigError(
            f"the Ray cluster at {address} belongs to {min(others)}; whoever runs a cluster can "
            "read all that is on it, so each party needs its own"
        )
