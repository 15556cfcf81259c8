"""A FileStore in a folder."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evqueues.config.file_modes import create_private, make_private_folder
from evqueues.units import HOUR
from evqueues.vault.stores.protocol import is_stray

_WRITTEN_BACK = HOUR
"""Seconds after which the kernel has long since written a change out by itself."""


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._unfinished = root / "tmp"

    def __str__(self) -> str:
        return str(self.root)

    def create(self, name: str, chunks: Iterable[bytes]) -> None:
        path = self.root / name
        _make_folder(path.parent)
        make_private_folder(self._unfinished)
        draft = self._unfinished / secrets.token_hex(8)
        try:
            with open(draft, "xb", opener=create_private) as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
                if hasattr(os, "posix_fadvise"):
                    # Reading back should ask the disk, not the cache that this write filled.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            # A hard link would refuse a taken name by itself, but backup disks often have none.
            with opened(path.parent, lock=True) as folder:
                if path.exists():
                    os.fsync(folder)  # Its writer may have died before doing so.
                    raise FileExistsError(f"{path} exists")
                draft.rename(path)
                os.fsync(folder)
        finally:
            draft.unlink(missing_ok=True)

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        with open(f"{self.root}/{name}", "rb") as file:  # noqa: PTH123 - a Path costs more than a small read.
            file.seek(offset)
            return file.read(length)

    def size(self, name: str) -> int | None:
        try:
            return (self.root / name).stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            return None

    def names(self, folder: str) -> list[str]:
        return sorted(self._walk(folder))

    def _walk(self, folder: str) -> Iterator[str]:
        try:
            entries = os.scandir(f"{self.root}/{folder}")
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return
        with entries:
            for entry in entries:
                if is_stray(entry.name):
                    continue
                name = f"{folder}/{entry.name}" if folder else entry.name
                if entry.is_dir(follow_symlinks=False):
                    yield from self._walk(name)
                elif entry.is_file():
                    yield name

    def space(self, folder: str) -> int:
        return sum(self.size(name) or 0 for name in self.names(folder))

    def delete(self, name: str) -> None:
        path = self.root / name
        with suppress(FileNotFoundError), opened(path.parent) as folder:
            path.unlink()
            os.fsync(folder)  # Or a power cut could bring back erased mail, or a trigger that is used up.

    def confirm(self, name: str) -> None:
        """Make a file durable that was found here: its writer may have died just before doing so."""
        path = self.root / name
        if time.time() - path.stat().st_ctime < _WRITTEN_BACK:
            with opened(path.parent) as folder:
                os.fsync(folder)

    def discard_unfinished(self, before: float) -> None:
        for draft in self._unfinished.glob("*"):
            with suppress(FileNotFoundError):
                if draft.is_file() and draft.stat().st_mtime < before:
                    draft.unlink()


@contextmanager
def opened(folder: Path, *, lock: bool = False) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if lock:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    """Make a folder and its parents, so that they outlive a power cut.

    Only one that holds something is known to: the maker of an empty one may not have synced it yet.
    """
    try:
        with os.scandir(folder) as entries:
            if any(entries):
                return
    except PermissionError:  # Such as the parent of a mount point, which is not ours to make.
        return
    except FileNotFoundError:
        _make_folder(folder.parent)
        make_private_folder(folder)
    with suppress(PermissionError), opened(folder.parent) as parent:
        os.fsync(parent)
