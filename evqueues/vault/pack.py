"""Packs: the self-describing files that hold mail, in the vault and the spool. See docs/vault.md."""

import copy
import hashlib
import json
import struct
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from itertools import accumulate
from typing import Any, TypedDict, cast

import msgspec
import zstandard

from evqueues.model import VaultError
from evqueues.vault.keys import KeyTrouble
from evqueues.vault.recipe import Content, Step, render
from evqueues.vault.stores.protocol import FileStore, NewerFormat, cut

MAGIC = b"EVQPACK\n"
FORMAT = 1
MIME = "mime"
FRAME_SIZE = 256 * 1024
"""Larger frames, like a higher zstd level, save little on text, and slow the reading of shared attachments."""
_FRAMES_KEPT = 3
"""Messages share their last lines and their attachments, so reading them in order leaps back to earlier frames."""
_HELD_WHOLE = 16 * 1024 * 1024
_TRAILER = struct.Struct(">Q32s8s")


@dataclass(frozen=True, slots=True)
class Owner:
    """The mailbox that an item belongs to, as it was called when the item was stored."""

    id: str
    server: str
    name: str
    journal: bool


@dataclass(frozen=True, slots=True)
class Record:
    id: str
    sha256: str
    size: int
    mailbox: Owner
    folder: str
    received: int
    flags: list[str]
    envelope: dict[str, Any] | None = None
    fingerprint: str | None = None
    """Of the content, where the server's MIME is a conversion. The item's id then derives from it."""
    form: str = MIME
    """An item has a MIME record, and beside it in the same pack perhaps its server's export stream."""


@dataclass
class Contents:
    """What a pack says of its parts."""

    records: list[Record] = field(default_factory=list)
    recipes: dict[str, list[Step]] = field(default_factory=dict)
    """By a message's hash. A message without one is a single part."""
    shared: set[str] = field(default_factory=set)
    """The pack's own parts that other packs may refer to."""
    replaces: list[str] = field(default_factory=list)


class _Layout(TypedDict, total=False):
    """A table of contents without its records, which are most of it. Reading by hash needs none of them."""

    format: int
    frames: list[tuple[int, int]]
    parts: dict[str, tuple[int, int]]
    shared: list[str]
    recipes: Any
    replaces: list[str]


class _Items(TypedDict):
    items: list[Record]


# msgspec refuses lone surrogates, which stand for the bytes of a folder's name that are not UTF-8.
# It also refuses other types, which a newer format may have.


def _encoded(table: dict[str, Any]) -> bytes:
    """The format has ASCII with escapes, which msgspec does not write."""
    with suppress(UnicodeEncodeError):
        if (encoded := msgspec.json.encode(table)).isascii():
            return encoded
    return json.dumps(msgspec.to_builtins(table)).encode()


def _layout(table: bytes) -> _Layout:
    try:
        return msgspec.json.decode(table, type=_Layout)
    except msgspec.DecodeError:
        return cast(_Layout, json.loads(table))


def _records(table: bytes) -> list[Record]:
    try:
        return msgspec.json.decode(table, type=_Items)["items"]
    except msgspec.DecodeError:
        return [Record(**item | {"mailbox": Owner(**item["mailbox"])}) for item in json.loads(table)["items"]]


class MissingPart(VaultError):
    """A message needs a part from another pack, and cannot get it."""


def encode_pack(mails: Iterable[tuple[Record, bytes]], level: int = 3) -> Iterator[bytes]:
    """The bytes of a pack of whole messages, in chunks."""
    contents = Contents()

    def parts() -> Iterator[tuple[str, bytes]]:
        for record, raw in mails:
            contents.records.append(record)
            yield record.sha256, raw

    return encode_parts(contents, parts(), level)


def encode_parts(contents: Contents, parts: Iterable[tuple[str, Content]], level: int = 3) -> Iterator[bytes]:
    """The bytes of a pack, in chunks. `contents` is read after the last part."""
    compress = zstandard.ZstdCompressor(level=level, write_checksum=True).compress
    offsets: dict[str, tuple[int, int]] = {}
    frames: list[tuple[int, int]] = []

    def content() -> Iterator[Content]:
        position = 0
        for digest, part in parts:
            if digest not in offsets:
                offsets[digest] = (position, len(part))
                position += len(part)
                yield part

    yield MAGIC
    for plain in cut(content(), FRAME_SIZE):
        frame = compress(plain)
        frames.append((len(frame), len(plain)))
        yield frame
    fields = {
        "format": FORMAT,
        "frames": frames,
        "parts": offsets,
        "shared": sorted(contents.shared),
        "recipes": contents.recipes,
        "items": contents.records,
        "replaces": contents.replaces,
    }
    table = compress(_encoded(fields))
    yield table
    yield _TRAILER.pack(len(table), hashlib.sha256(table).digest(), MAGIC)


def _joined(pieces: Iterable[Content]) -> bytes:
    """bytes.join would hold all the pieces beside the result."""
    whole = BytesIO()
    whole.writelines(pieces)
    return whole.getvalue()


def _digest(pieces: Iterable[Content]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


class Pack:
    """An open pack. Whatever is wrong with it is raised as VaultError."""

    def __init__(
        self, store: FileStore, name: str, elsewhere: Callable[[str], Iterator[bytes]] | None = None
    ) -> None:
        """`elsewhere` gives the parts that other packs hold, in pieces."""
        self.name = name
        self._elsewhere = elsewhere
        self._store = store
        self._table = self._read_table()
        self._layout = table = _layout(self._table)
        if table["format"] > FORMAT:
            raise NewerFormat(f"{self} has format {table['format']}; upgrade evqueues to read it")
        self.recipes: dict[str, list[Step]] = table["recipes"]
        self.shared: list[str] = table["shared"]
        self._parts = table["parts"]
        self._file_offsets = list(accumulate((frame[0] for frame in table["frames"]), initial=len(MAGIC)))
        self._content_offsets = list(accumulate((frame[1] for frame in table["frames"]), initial=0))
        self._frames: dict[int, bytes] = {}

    def __str__(self) -> str:
        return f"{self._store}/{self.name}"

    def over(self, store: FileStore) -> "Pack":
        """This table, with the content of the pack's copy in a store."""
        other = copy.copy(self)
        other._store, other._frames = store, {}
        return other

    def drawing_on(self, elsewhere: Callable[[str], Iterator[bytes]]) -> "Pack":
        """This table, with a way to the parts that other packs hold."""
        other = copy.copy(self)
        other._elsewhere, other._frames = elsewhere, {}
        return other

    @property
    def replaces(self) -> list[str]:
        return list(self._layout["replaces"])

    @cached_property
    def records(self) -> list[Record]:
        return _records(self._table)

    @property
    def ids(self) -> list[str]:
        """Of the records, in their order."""
        return [record.id for record in self.records]

    @cached_property
    def by_id(self) -> dict[str, Record]:
        return self._first_records(mime=True)

    @cached_property
    def exports(self) -> dict[str, Record]:
        return self._first_records(mime=False)

    def _first_records(self, *, mime: bool) -> dict[str, Record]:
        first: dict[str, Record] = {}
        for record in self.records:
            if (record.form == MIME) == mime:
                first.setdefault(record.id, record)
        return first

    def find(self, item_id: str) -> Record | None:
        return self.by_id.get(item_id)

    def read(self, record: Record) -> bytes:
        """A message's bytes, checked against its hash."""
        return self.read_by_hash(record.id, record.sha256)

    def has_message(self, sha256: str) -> bool:
        return sha256 in self.recipes or sha256 in self._parts

    def read_by_hash(self, item_id: str, sha256: str) -> bytes:
        """The same without its record. The id is for the error."""
        raw = self._small(sha256) or _joined(self._message(sha256))
        self._require_item(item_id, sha256, hashlib.sha256(raw).hexdigest())
        return raw

    def before_shared(self, sha256: str, most: int) -> bytes | None:
        """A message up to its first shared part, and so its whole header. None if it is not stored that way,
        or if that is more than `most` bytes."""
        first = self.recipes.get(sha256, [None])[0]
        if not first or first.get("shared") or self._parts.get(first["part"], (0, 0))[1] > most:
            return None
        return self.part(first["part"])

    def position(self, sha256: str) -> int:
        """Where in the pack's content a message begins."""
        return self._parts.get(self._recipe(sha256)[0]["part"], (0, 0))[0]

    def check_record(self, record: Record) -> None:
        """Read a message against its hash, without holding it."""
        small = self._small(record.sha256)
        digest = hashlib.sha256(small).hexdigest() if small else _digest(self._message(record.sha256))
        self._require_item(record.id, record.sha256, digest)

    def _small(self, sha256: str) -> bytes | None:
        """Most messages are one part of a few KB, for which going through a recipe costs more than reading."""
        place = None if sha256 in self.recipes else self._parts.get(sha256)
        return b"".join(self._content(*place)) if place and place[1] <= FRAME_SIZE else None

    def _require_item(self, item_id: str, sha256: str, digest: str) -> None:
        if digest != sha256:
            raise VaultError(f"{self} is damaged: item {item_id} does not match its hash")

    def _message(self, sha256: str) -> Iterator[Content]:
        for step in self._recipe(sha256):
            yield from render(step, self._gather(step["part"]))

    def recipe(self, record: Record) -> list[Step]:
        return self._recipe(record.sha256)

    def _recipe(self, sha256: str) -> list[Step]:
        return self.recipes.get(sha256) or [{"part": sha256}]

    def part(self, digest: str) -> bytes:
        """One of the pack's own parts, checked against its hash."""
        content = _joined(self._content(*self._parts.get(digest, (0, 0))))
        self._require_part(digest, [content])
        return content

    def part_pieces(self, digest: str, start: int = 0) -> Iterator[bytes]:
        """The same from `start` on, checked before it is given. A large one is read twice rather than held."""
        offset, length = self._parts.get(digest, (0, 0))
        if length <= _HELD_WHOLE:
            return iter([self.part(digest)[start:]])
        self._require_part(digest, self._content(offset, length))
        return self._content(offset + start, length - start)

    def _require_part(self, digest: str, content: Iterable[bytes]) -> None:
        if _digest(content) != digest:
            raise VaultError(f"{self} is damaged: part {digest} does not match its hash")

    def _gather(self, digest: str) -> Iterable[bytes]:
        if digest in self._parts:
            return self._content(*self._parts[digest])
        if self._elsewhere is None:
            raise MissingPart(f"{self} needs the shared part {digest} from another pack")
        return self._elsewhere(digest)

    def mails(self) -> Iterator[tuple[Record, bytes]]:
        return ((record, self.read(record)) for record in self.records)

    def check(self, only: Container[str] | None = None) -> None:
        """Read every message back, or those with these ids."""
        for record in self.records:
            if only is None or record.id in only:
                self.check_record(record)

    def _read_table(self) -> bytes:
        size = self._store.size(self.name)
        if size is None:
            raise VaultError(f"{self} is missing")
        end = size - _TRAILER.size
        if end >= len(MAGIC):
            length, digest, magic = _TRAILER.unpack(self._range(end, _TRAILER.size))
            if magic == MAGIC and length <= end:
                table = self._range(end - length, length)
                if hashlib.sha256(table).digest() == digest:
                    return zstandard.decompress(table)
        raise VaultError(f"{self} is damaged: its table of contents cannot be read")

    def _content(self, offset: int, length: int) -> Iterator[bytes]:
        end = offset + length
        number = bisect_right(self._content_offsets, offset) - 1
        while offset < end:
            start = self._content_offsets[number]
            yield self._frame(number)[offset - start : end - start]
            number += 1
            offset = self._content_offsets[number]

    def _frame(self, number: int) -> bytes:
        frames = self._frames
        if next(reversed(frames), None) == number and (frame := frames.get(number)):
            return frame
        frame = frames.get(number) or self._unpacked(number)
        self._frames = dict(
            [*(one for one in frames.items() if one[0] != number), (number, frame)][-_FRAMES_KEPT:]
        )
        return frame

    def _unpacked(self, number: int) -> bytes:
        start, end = self._file_offsets[number : number + 2]
        length = self._content_offsets[number + 1] - self._content_offsets[number]
        try:
            # The table's length is trusted; the one in a damaged frame could be anything.
            return zstandard.ZstdDecompressor().stream_reader(self._range(start, end - start)).read(length)
        except zstandard.ZstdError as error:
            raise VaultError(f"{self} is damaged: {error}") from error

    def _range(self, offset: int, length: int) -> bytes:
        try:
            return self._store.read(self.name, offset, length)
        except (KeyTrouble, NewerFormat):
            raise
        except OSError as error:
            raise VaultError(f"{self} cannot be read: {error}") from error
