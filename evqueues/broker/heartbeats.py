"""Which processes live, on any host. Each says so in one Redis hash, whose clock is the only one that counts."""

import json
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evqueues.model import BrokerError
from evqueues.units import HOUR

if TYPE_CHECKING:
    from evqueues.broker.publisher import RedisPublisher

EVERY = 5
SILENT_AFTER = 30
KEY = "evqueues:heartbeats"

_FORGOTTEN_AFTER = HOUR


@dataclass(frozen=True)
class Process:
    name: str
    serves: frozenset[str]
    """A worker's queues, or else what it is, such as "beat"."""
    age: float
    """Seconds since it was last heard."""
    running_for: float

    @property
    def is_silent(self) -> bool:
        return self.age > SILENT_AFTER


class Heartbeat:
    """Of this process. While Redis is away it does nothing."""

    def __init__(self, redis: "RedisPublisher", name: str) -> None:
        self._redis, self._name = redis, name
        self._started: float | None = None

    def beat(self, serves: Iterable[str]) -> None:
        with suppress(BrokerError), self._redis.client() as client:
            now, is_first = _now(client), self._started is None
            self._started = self._started or now
            client.hset(KEY, self._name, json.dumps([sorted(serves), self._started, now]))
            if is_first and (gone := [one.name for one in _gone(_read(client))]):
                client.hdel(KEY, *gone)  # Only a start adds an entry, so the hash stays small.

    def end(self) -> None:
        with suppress(BrokerError), self._redis.client() as client:
            client.hdel(KEY, self._name)


def process_name(what: str) -> str:
    """In the form of a worker's."""
    return f"{what}-{os.getpid()}@{socket.gethostname()}"


def processes(redis: "RedisPublisher") -> list[Process]:
    with redis.client() as client:
        found = _read(client)
    gone = _gone(found)
    return [one for one in found if one not in gone]


def _now(client: Any) -> float:
    seconds, microseconds = client.time()
    return float(seconds + microseconds / 1e6)


def _read(client: Any) -> list[Process]:
    entries, now, found = client.hgetall(KEY), _now(client), []
    for name, entry in sorted(entries.items()):
        serves, started, heard = json.loads(entry)
        found.append(Process(name.decode(), frozenset(serves), abs(now - heard), now - started))
    return found


def _gone(found: list[Process]) -> list[Process]:
    """The silent ones that were started anew under another name, or that others have long stood in for."""
    living = [one for one in found if not one.is_silent]
    return [
        one
        for one in found
        if one.is_silent
        and any(
            other.serves & one.serves
            and (one.age > _FORGOTTEN_AFTER or (other.serves >= one.serves and other.running_for < one.age))
            for other in living
        )
    ]
