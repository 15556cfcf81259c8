"""Processes that parse mail beside the index worker, since the embedded index has only one writer.

They only save time. The worker parses whatever they give back: a message with a file for the sandbox, and all that
a process had in hand when it died or fell silent. So it is the worker that finds out which message kills.
"""

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from evqueues.collector import tune_gc
from evqueues.mime.extract.content import Gatherer
from evqueues.model import EvqueuesError
from evqueues.search.entries import Described, Parsed, StoredItem, entry_for

_MOST = 3
"""The worker's own part, reading the vault and filling the index, is a quarter of all or more."""
_LARGEST = 100_000
"""A larger message nearly always has a file."""
_PER_MESSAGE = 6000
"""What a message's headers cost, in bytes of its text."""
_WORTH_A_START = 15_000_000
"""About a second of parsing."""
_GROUP, _GROUPS_IN_HAND = 150_000, 2
_PATIENCE = 10


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _cost(one: Described) -> int:
    return one.row.size + _PER_MESSAGE


def _is_small(one: Described) -> bool:
    return one.row.size <= _LARGEST and not one.later_rows


class Parsers:
    """The processes start when enough mail has had to wait beside idle cores, and serve until this is closed."""

    def __init__(self, idle_cores: Callable[[], int], read: Callable[[StoredItem], bytes]) -> None:
        self._idle_cores = idle_cores
        self._waited = 0
        self._read = read
        self._parsers: list[_Parser] = []

    def each(
        self, batch: Sequence[Described], withheld: Callable[[Described], bool]
    ) -> Iterator[tuple[Described, Parsed | None]]:
        """Each of the batch once, in about its order: with its entry, or for the caller to parse."""
        if batch and (wanted := min(self._idle_cores(), _MOST)) > len(self._parsers):
            self._waited += sum(map(_cost, filter(_is_small, batch)))
            with suppress(OSError):
                while self._waited >= _WORTH_A_START and len(self._parsers) < wanted:
                    self._parsers.append(_Parser())
        waiting = deque(batch)
        while waiting:
            for parser in self._parsers:
                yield from parser.answers(wait=False)
                while waiting and parser.has_room():
                    group, others = self._next_group(waiting, withheld)
                    parser.give(group)
                    yield from ((one, None) for one in others)
            if waiting:
                yield waiting.popleft(), None
        for parser in self._parsers:
            yield from parser.answers(wait=True)

    def close(self) -> None:
        for parser in self._parsers:
            parser.stop()

    def _next_group(
        self, waiting: deque[Described], withheld: Callable[[Described], bool]
    ) -> tuple[list[tuple[Described, bytes]], list[Described]]:
        group, others, cost = [], [], 0
        while waiting and cost < _GROUP:
            cost += _cost(one := waiting.popleft())
            with suppress(Exception):  # The worker reads it again, and knows what each error means.
                if _is_small(one) and not withheld(one):
                    group.append((one, self._read(one.row)))
                    continue
            others.append(one)
        return group, others


class _Parser:
    """Sending never blocks, or each side could wait for the other to read."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = (sys.executable, "-P", "-m", __name__)
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL)
        self._answers = Connection(os.dup(self._socket.fileno()))
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._unsent = bytearray()
        self._in_hand = deque[list[Described]]([[]])  # Its first answer says that it has started.
        self._has_started = False

    def has_room(self) -> bool:
        return self._has_started and len(self._in_hand) < _GROUPS_IN_HAND and not self._answers.closed

    def give(self, group: list[tuple[Described, bytes]]) -> None:
        if group:
            self._in_hand.append([one for one, _ in group])
            self._unsent += pickle.dumps(group)
            with suppress(OSError):
                self._send()

    def answers(self, *, wait: bool) -> Iterator[tuple[Described, Parsed | None]]:
        """What it has finished, or with `wait` all that it was given."""
        while self._in_hand:
            try:
                if not self._has_answer(wait and self._has_started):
                    return
                parsed = pickle.loads(self._answers.recv_bytes())
            except (OSError, EOFError):
                self.stop()
                parsed = [None] * len(self._in_hand[0])
            self._has_started = True
            yield from zip(self._in_hand.popleft(), parsed, strict=True)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()
        self._answers.close()

    def _has_answer(self, wait: bool) -> bool:
        while True:
            self._send()
            self._poller.modify(self._socket, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            events = self._poller.poll(1000 * _PATIENCE if wait else 0)
            if wait and not events:
                raise TimeoutError
            if (answered := any(event != select.POLLOUT for _, event in events)) or not wait:
                return answered

    def _send(self) -> None:
        if self._answers.closed:
            raise BrokenPipeError
        with suppress(BlockingIOError):
            if self._unsent:
                del self._unsent[: self._socket.send(self._unsent, socket.MSG_DONTWAIT)]


class _HasFile(EvqueuesError):
    pass


def _give_back(*_: object) -> NoReturn:
    raise _HasFile


def _parse(one: Described, raw: bytes) -> Parsed | None:
    with suppress(_HasFile):
        return entry_for(lambda _: raw, lambda: Gatherer(_give_back), one)
    return None


def _serve() -> None:
    tune_gc()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    link, answer = Connection(os.dup(0)), list[Parsed | None]()
    with suppress(EOFError, OSError, pickle.UnpicklingError):  # The worker has gone.
        while True:
            link.send_bytes(pickle.dumps(answer))
            signal.alarm(0)
            group = pickle.load(sys.stdin.buffer)
            signal.alarm(6 * _PATIENCE)  # It ends itself if the worker that would kill it has died.
            answer = [_parse(one, raw) for one, raw in group]


if __name__ == "__main__":
    _serve()
