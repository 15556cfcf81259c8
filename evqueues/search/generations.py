"""Which index is searched, and which is being built.

The catalog keeps this, so that an index which is older than the catalog, or another catalog's, is noticed.
An embedded index has its folder's name. One in a cluster has its address, by which it is still found while the index
moves out of the cluster.
"""

import fcntl
import logging
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, Connection, exists, func, literal, select, tuple_

from evqueues.archive.handle import Archive
from evqueues.catalog import work
from evqueues.catalog.index_queue import ask_for_indexing, ask_to_purge
from evqueues.catalog.settings import INDEX, INDEX_PROBED_AT, INDEX_REBUILD, INDEX_SUSPECT
from evqueues.catalog.tables import index_queue, items
from evqueues.config.file_modes import make_private_folder
from evqueues.config.settings import Config
from evqueues.jobs.periodic import is_due
from evqueues.jobs.reasons import WaitReason
from evqueues.queues import TaskName
from evqueues.search.backends.protocol import FORMAT, IndexDown, IndexUnavailable, SearchIndex
from evqueues.search.backends.sqlite_texts import SqliteTexts
from evqueues.search.backends.tantivy import TantivyIndex
from evqueues.search.backends.text_store import TextStore
from evqueues.units import DAY, MINUTE

if TYPE_CHECKING:
    from evqueues.search.backends.opensearch.index import OpenSearchIndex

log = logging.getLogger(__name__)

LEFT_CLUSTER = "left cluster"
GRACE = 5
"""Seconds for which an index stays after a cluster has taken its place, or it has left one."""


@dataclass
class IndexState:
    format: int = FORMAT
    live: str | None = None
    building: str | None = None
    cursor: tuple[int, str] = (0, "")
    """The file and item up to which the new index is built."""
    versions: dict[str, int] = field(default_factory=dict)
    checked_at: float = 0

    def names(self) -> list[str]:
        return [name for name in (self.live, self.building) if name]

    def is_shared(self) -> bool:
        """Whether all is in a cluster, where any number of workers may write."""
        return bool(self.names()) and all(map(in_cluster, self.names()))

    def is_current(self, config: Config, name: str | None) -> bool:
        """As far as this host can tell at once. It never waits for a cluster."""
        return name is not None and (in_cluster(name) or self.is_whole(config, name))

    def is_whole(self, config: Config, name: str) -> bool:
        """Whether an index has all that was written to it."""
        return index(config, name).version() >= self.versions.get(name, 0)

    def check_is_due(self) -> bool:
        return is_due(self.checked_at, time.time(), DAY)


def index_dir(config: Config) -> Path:
    return config.data_dir / "index"


def in_cluster(name: str) -> bool:
    return "/" in name


def name_in_cluster(archive: Archive, own: str) -> str:
    """The vault's id lets several archives share a cluster."""
    return f"{archive.config.search.url[0]}/evqueues-{archive.marker.id[:12]}-{own}"


def index(config: Config, name: str) -> SearchIndex:
    return cluster_index(config, name) if in_cluster(name) else TantivyIndex(index_dir(config) / name)


def cluster_index(config: Config, name: str) -> "OpenSearchIndex":
    from evqueues.search.backends.opensearch.index import OpenSearchIndex  # Its HTTP library is slow to load.

    url, _, own = name.rpartition("/")
    return OpenSearchIndex(config.search, config.search.url or (url,), own)


def text_stores(config: Config, state: IndexState) -> list[TextStore]:
    """That of the newest index, and then any from which the index is moving."""
    stores: list[TextStore] = [_local_texts(config)]
    if name := next(filter(in_cluster, state.names()), None):
        from evqueues.search.backends.opensearch.texts import ClusterTexts

        stores.insert(not in_cluster(state.names()[-1]), ClusterTexts(cluster_index(config, name)))
    return stores


def _local_texts(config: Config) -> SqliteTexts:
    return SqliteTexts(index_dir(config) / "texts.db")


def load(db: Connection) -> IndexState:
    saved = INDEX.get(db)
    if saved and saved["format"] > FORMAT:
        raise IndexUnavailable(
            f"the search index has format {saved['format']}; upgrade evqueues, or run `evqueues rebuild`"
        )
    return IndexState(**saved) if saved and saved["format"] == FORMAT else IndexState()


def save(db: Connection, state: IndexState) -> None:
    """When the last generation has left a cluster, that is cleared out."""
    before = INDEX.get(db) or {}
    left = [name for name in (before.get("live"), before.get("building")) if name and in_cluster(name)]
    if left and not any(map(in_cluster, state.names())):
        later: dict[str, Any] = {"due_at": time.time() + GRACE, "waits_for": WaitReason.OLD_SEARCHES}
        work.enqueue(db, TaskName.PURGE_INDEX, target=LEFT_CLUSTER, args={LEFT_CLUSTER: left[0]}, **later)
    INDEX.set(db, asdict(state))


def note_versions(db: Connection, versions: Mapping[str, int]) -> None:
    """Other workers may have changed the state meanwhile."""
    state = load(db)
    known = state.versions
    state.versions = {name: max(known.get(name, 0), versions.get(name, 0)) for name in state.names()}
    if state.versions != known:
        save(db, state)


def holds_mail(db: Connection) -> bool:
    return bool(db.scalar(select(exists().where(items.c.file_id.is_not(None)))))


def waiting(db: Connection) -> int:
    """How many items are new, or may have moved, since the index was last written."""
    return db.scalar(select(func.count(index_queue.c.item_id.distinct()))) or 0


def ahead_of(cursor: tuple[int, str]) -> ColumnElement[bool]:
    return tuple_(items.c.file_id, items.c.id) > tuple_(*map(literal, cursor))


def ask_to_rebuild(db: Connection) -> None:
    INDEX_REBUILD.set(db, True)
    ask_for_indexing(db, urgent=True)


def ask_to_check(db: Connection) -> None:
    INDEX_SUSPECT.set(db, True)
    ask_for_indexing(db)


def ask_if_due(db: Connection, config: Config) -> None:
    state = load(db)
    unsound = not state.is_current(config, state.live) or state.check_is_due()
    moving = any(in_cluster(name) != bool(config.search.url) for name in state.names())
    ask_to_purge(db)
    if config.search.url and is_due(INDEX_PROBED_AT.get(db), time.time(), MINUTE):
        # So an outage shows, and its end is noticed, though no mail comes.
        INDEX_PROBED_AT.set(db, time.time())
        ask_for_indexing(db, urgent=True)
    if (
        moving
        or state.building
        or db.scalar(select(exists().select_from(index_queue)))
        or (unsound and holds_mail(db))
    ):
        ask_for_indexing(db)


@contextmanager
def writing(config: Config) -> Iterator[None]:
    """Be the only process that changes an embedded index, or which generations there are."""
    make_private_folder(index_dir(config))
    with (index_dir(config) / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def repair(archive: Archive, state: IndexState, *, rebuild: bool, thorough: bool) -> None:
    """Drop from the state the indexes that cannot be used, and begin a new one if one is needed.

    One is also needed when the config names another place.
    """
    config, thorough = archive.config, thorough or state.check_is_due()

    def in_place(name: str) -> bool:
        return in_cluster(name) == bool(config.search.url)

    def sound(name: str) -> bool:
        try:
            return state.is_whole(config, name) and index(config, name).intact(thorough=thorough)
        except IndexDown as error:
            if in_place(name):
                raise
            log.warning("%s; search waits for the embedded index", error)
            return False

    if state.live and not sound(state.live):
        state.live = None
    if state.building and not in_place(state.building):
        state.building = None
    if rebuild or not (sound(state.building) if state.building else state.live and in_place(state.live)):
        name = secrets.token_hex(8)
        state.building, state.cursor = name_in_cluster(archive, name) if config.search.url else name, (0, "")
        index(config, state.building).create()
    if thorough:
        state.checked_at = time.time()


def discard_others(config: Config, state: IndexState) -> None:
    for path in index_dir(config).glob("[0-9a-f]" * 16):
        if path.name not in state.names():
            shutil.rmtree(path, ignore_errors=True)
    if theirs := [cluster_index(config, name) for name in state.names() if in_cluster(name)]:
        theirs[0].discard_all_but([theirs[0].texts, *(one.name for one in theirs)])
    if state.is_shared() and not state.building:
        _local_texts(config).discard()
