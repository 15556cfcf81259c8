"""Where files are kept. Every implementation passes tests/contracts/store_contract.py."""

from collections.abc import Iterable, Iterator
from typing import Protocol, runtime_checkable

from evqueues.model import VaultError


class NewerFormat(VaultError, OSError):
    """A later release wrote it. It may be sound, so it is neither skipped nor repaired."""


class Locked(PermissionError):
    """The store will not let the file be deleted before a set time."""

    until: float | None = None
    """None under a legal hold of the store's own."""


class FileStore(Protocol):
    """Files that never change, named by relative paths with "/". Failures are raised as OSError."""

    def create(self, name: str, chunks: Iterable[bytes]) -> None:
        """Write a file whole or not at all, and durably. FileExistsError if the name is taken."""

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        """A file or a range of it. FileNotFoundError if it is not there."""

    def size(self, name: str) -> int | None:
        """A file's length, or None if it is not there."""

    def names(self, folder: str) -> list[str]:
        """The files below a folder, sorted, without those in whose path a part `is_stray`."""

    def space(self, folder: str) -> int:
        """The bytes that the files below a folder take."""

    def delete(self, name: str) -> None:
        """Remove a file, if it is there. Returns only when no version of it is left."""

    def discard_unfinished(self, before: float) -> None:
        """Remove what writes that began before this time and never ended have left."""


@runtime_checkable
class VersionedStore(Protocol):
    def remains(self, folder: str) -> list[str]:
        """As `names`, with the files of which only an earlier version is left."""

    def under_markers(self) -> FileStore:
        """The store, with `read` and `size` for such files too."""


@runtime_checkable
class LockingStore(Protocol):
    lock_for: float
    """Seconds for which a new file is locked."""

    def extend_lock(self, name: str, until: float, *, if_before: float) -> None:
        """Lock a file until a time, if it has no lock or one that ends before another."""


def is_stray(part: str) -> bool:
    """Whether a file or folder is another program's by its name: `.snapshot`, `._x.pack`, or one not in UTF-8."""
    return part.startswith(".") or not part.isprintable()


def cut(pieces: Iterable[bytes | memoryview], size: int) -> Iterator[bytes]:
    """The same bytes in chunks of one size, of which only the last may be shorter."""
    chunk = bytearray()
    for piece in pieces:
        rest = memoryview(piece)
        while len(chunk) + len(rest) >= size:
            room = size - len(chunk)
            yield bytes(chunk) + rest[:room]
            chunk.clear()
            rest = rest[room:]
        chunk += rest
    if chunk:
        yield bytes(chunk)


def is_no_damage(error: Exception) -> bool:
    return isinstance(error, NewerFormat | ConnectionError) or isinstance(error.__cause__, ConnectionError)
