"""Rewrites the segments that hold removed mail, since a deleted document's words stay until its segment is merged.

Tantivy's binding has no call for a merge. So the segments are linked into a scratch index, in which its merge policy
finds one due, and the result takes their place in meta.json.

Expiry goes by date, whereas a segment may span all years. So a rewrite sets apart the mail that is next to expire,
and the following days rewrite only that.
"""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from tantivy import Document, FieldType, IndexWriter, Query, Searcher

from evqueues.search.backends.protocol import Removed
from evqueues.search.backends.tantivy_query import any_of, with_ids, without
from evqueues.search.backends.tantivy_schema import SCHEMA, open_index
from evqueues.units import DAY

Segment = dict[str, Any]
"""As meta.json lists it."""

_MERGED_AT = 8
"""Segments of one size that make a merge due. All of up to 10,000 live documents count as one size."""
_TOGETHER = 50_000
"""Documents up to which several segments become one."""
_WORTH_SPLITTING = 1000
_HORIZONS = (512 * DAY, 64 * DAY, 8 * DAY)
"""Of the mail that was received so long after some that expired, the most that is still a minority is set apart."""
_HEAP = 15_000_000


def rewrite_next(path: Path, removed: Sequence[Removed]) -> bool:
    """Rewrite some of the segments that have these items. False if none has."""
    scratch = path / "purge"
    shutil.rmtree(scratch, ignore_errors=True)
    gone = with_ids(one.id for one in removed)
    with _writing(path) as writer:
        writer.delete_documents_by_query(gone)
    try:
        work = _Scratch(path, scratch)
        if group := _smallest(work.having(gone)):
            expired = sorted({one.received for one in removed if one.expired})
            work.replace(group, [work.merged(group, unwanted) for unwanted in work.cuts(group, expired)])
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    with _writing(path):
        return bool(group)  # The commit deletes the files that meta.json no longer names.


def _smallest(segments: list[Segment]) -> list[Segment]:
    group: list[Segment] = []
    for segment in sorted(segments, key=_live)[: _MERGED_AT - 1]:
        if not group or sum(map(_live, [*group, segment])) <= _TOGETHER:
            group.append(segment)
    return group


class _Scratch:
    def __init__(self, path: Path, root: Path) -> None:
        self._path, self._root = path, root
        self._meta = _meta(path)

    def having(self, query: Query) -> list[Segment]:
        """The segments in which a document matches, be it deleted."""
        segments = self._meta["segments"]
        reader = open_index(self._view([one | {"deletes": None} for one in segments])).searcher()
        found = reader.search(query, _count(reader, query) + 1, count=False).hits
        return [segments[number] for number in {address.segment_ord for _, address in found}]

    def cuts(self, group: list[Segment], expired: Sequence[int]) -> list[Query]:
        """For each segment that is to come of the group, what it leaves out."""
        reader = open_index(self._view(group)).searcher()
        for horizon in _HORIZONS if reader.num_docs > _WORTH_SPLITTING else ():
            if 0 < _count(reader, near := _after(expired, horizon)) <= reader.num_docs / 2:
                return [near, without(Query.all_query(), near)]
        return [Query.empty_query()]

    def merged(self, group: list[Segment], unwanted: Query) -> Path:
        """An index with one segment, of the group's live documents but for the unwanted ones."""
        folder = self._view(group)
        with _writing(folder) as writer:
            writer.delete_documents_by_query(unwanted)
        meta = _meta(folder)
        wanted, fillers = sum(map(_live, meta["segments"])), _MERGED_AT - len(meta["segments"])
        # The policy takes a segment's size from here, and the merge takes its deletions from its files.
        for one in meta["segments"]:
            one["deletes"]["num_deleted_docs"] = one["max_doc"] - 1
        meta["segments"] += self._fillers(folder, fillers)
        (folder / "meta.json").write_text(json.dumps(meta))
        with _writing(folder):
            pass
        with _writing(folder) as writer:
            writer.delete_documents_by_query(Query.term_query(SCHEMA, "flag", "filler"))
        made = [(one["max_doc"], _live(one)) for one in _meta(folder)["segments"]]
        if made != [(wanted + fillers, wanted)]:
            raise ValueError("tantivy did not merge the segments that hold removed mail")
        return folder

    def replace(self, group: list[Segment], folders: list[Path]) -> None:
        """A crash leaves the old segments or the new ones in force, and the next commit deletes the others."""
        metas = [_meta(folder) for folder in folders]
        files = [
            file
            for folder, meta in zip(folders, metas, strict=True)
            for file in _files(folder, meta["segments"])
        ]
        managed = self._path / ".managed.json"
        _write_json(managed, json.loads(managed.read_bytes()) + [file.name for file in files])
        for file in files:
            file.rename(self._path / file.name)
        kept = [one for one in self._meta["segments"] if one not in group]
        new = [one for meta in metas for one in meta["segments"]]
        # A commit passes over a segment whose deletions bear its own opstamp.
        opstamp = max(meta["opstamp"] for meta in metas) + 1
        _write_json(self._path / "meta.json", self._meta | {"segments": kept + new, "opstamp": opstamp})

    def _view(self, segments: list[Segment]) -> Path:
        folder = self._root / uuid.uuid4().hex
        folder.mkdir(parents=True)
        for file in _files(self._path, segments):
            (folder / file.name).symlink_to(file.absolute())
        (folder / "meta.json").write_text(json.dumps(self._meta | {"segments": segments}))
        return folder

    def _fillers(self, folder: Path, count: int) -> Iterator[Segment]:
        """Segments of one empty document."""
        source = self._view([])
        with _writing(source) as writer:
            writer.add_document(Document(flag="filler"))
        [segment] = _meta(source)["segments"]
        for name in (uuid.uuid4() for _ in range(count)):
            for file in _files(source, [segment]):
                (folder / f"{name.hex}{file.suffix}").symlink_to(file.absolute())
            yield segment | {"segment_id": str(name)}


def _after(times: Sequence[int], horizon: int) -> Query:
    """The mail that was received at one of these rising times, or up to `horizon` later."""
    spans: list[list[int]] = []
    for time in times:
        if spans and time <= spans[-1][1]:
            spans[-1][1] = time + horizon
        else:
            spans.append([time, time + horizon])
    return any_of(Query.range_query(SCHEMA, "received", FieldType.Integer, low, high) for low, high in spans)


@contextmanager
def _writing(path: Path) -> Iterator[IndexWriter]:
    """Commits, and waits for the merges that are then due."""
    writer = open_index(path).writer(_HEAP, 1)
    try:
        yield writer
        writer.commit()
    finally:
        writer.wait_merging_threads()


def _count(reader: Searcher, query: Query) -> int:
    return int(cast(Any, reader.search(query, 1)).count)


def _live(segment: Segment) -> int:
    return int(segment["max_doc"] - (segment["deletes"] or {}).get("num_deleted_docs", 0))


def _files(path: Path, segments: list[Segment]) -> list[Path]:
    names = {one["segment_id"].replace("-", "") for one in segments}
    return [file for file in path.iterdir() if file.name.partition(".")[0] in names]


def _meta(path: Path) -> dict[str, Any]:
    return dict(json.loads((path / "meta.json").read_bytes()))


def _write_json(path: Path, value: object) -> None:
    """Whole or not at all, and after the files that were moved into its folder."""
    draft = path.with_suffix(".draft")
    with draft.open("w") as file:
        json.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
        draft.replace(path)
        os.fsync(folder)
    finally:
        os.close(folder)
