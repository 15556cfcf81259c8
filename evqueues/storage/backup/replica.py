"""The replica: a second copy of the vault, which evqueues fills and reads back itself."""

from contextlib import suppress

from sqlalchemy import select

from evqueues.archive.apply import record_and_apply
from evqueues.archive.handle import Archive
from evqueues.archive.texts import refs_named
from evqueues.catalog.database import Row
from evqueues.catalog.events import ReplicaUsed
from evqueues.catalog.settings import REPLICA, REPLICAS
from evqueues.catalog.tables import files, texts
from evqueues.model import VaultError
from evqueues.pipeline.steps.backup_check import BY_REPLICA
from evqueues.storage.backup.mark_secured import secure, securing
from evqueues.storage.text_files import OF_ONE_FILE, replicate_texts
from evqueues.vault.keys import KeyTrouble
from evqueues.vault.marker import MARKER, first_use, require_marker
from evqueues.vault.paths import LEDGER, chunks, measure, numbers_in, segment_name, segment_number
from evqueues.vault.private import close_vault
from evqueues.vault.replica_place import require_apart, require_other_files
from evqueues.vault.segment import read_segment, segment_hash
from evqueues.vault.stores.encrypted import on_disk
from evqueues.vault.stores.protocol import FileStore, is_no_damage

_BYTES_IN_A_TURN = 64 * 1024 * 1024


def open_replica(archive: Archive, replica: FileStore) -> None:
    """Mark a replica on its first use. From then on, a missing marker means a disk that is not mounted."""
    require_apart(archive.config)
    with archive.catalog.read() as db:
        current, used = REPLICA.get(db), REPLICAS.get(db) or []
    if str(replica) not in used:
        if replica.size(MARKER) is not None:
            require_other_files(archive.config, archive.vault, replica)
        first_use(replica, archive.marker)
    require_marker(replica, archive.marker)
    close_vault(archive.config.storage.replica)
    if current != str(replica):
        with archive.catalog.write() as db:
            db.execute(files.update().values(replicated=False))
            db.execute(texts.update().where(texts.c.text.is_not(None)).values(replicated=False))
            REPLICA.set(db, str(replica))
            if str(replica) not in used:
                # In the ledger, or a new catalog would take an empty mount point for a new replica.
                record_and_apply(db, ReplicaUsed(str(replica)))


def replicate(archive: Archive, replica: FileStore) -> bool:
    """Copy some of the files that the replica lacks. True if there may be more."""
    require_marker(archive.vault, archive.marker)
    archive.require_newest()
    open_replica(archive, replica)
    copied, size, probed = [], 0, False
    lacking = archive.catalog.rows(select(files).where(~files.c.replicated).order_by(files.c.id))
    failed_texts = replicate_texts(archive, replica)
    damage = next(iter(failed_texts.values()), None)
    for row in lacking:
        if size >= _BYTES_IN_A_TURN:
            break
        there = on_disk(replica).size(row.name) is not None
        if there and not probed:
            require_other_files(archive.config, archive.vault, replica)
            probed = True
        try:
            require_apart(archive.config, row.name)
            if failed_texts and refs_named(archive.vault, row.name) & failed_texts.keys():
                continue  # A hold must not count as backed up without its query.
            _copy(archive.vault, replica, row, there)
        except OF_ONE_FILE as error:
            damage = damage or error
        else:
            copied.append(row)
            size += row.size + 65536
    if copied:
        require_marker(replica, archive.marker)
        with archive.catalog.write(securing(copied)) as db:
            db.execute(
                files.update().where(files.c.id.in_([row.id for row in copied])).values(replicated=True)
            )
            secure(db, archive.config, copied, BY_REPLICA)
    if damage and size < _BYTES_IN_A_TURN:
        raise damage
    return size >= _BYTES_IN_A_TURN


def reads(store: FileStore, number: int) -> bool:
    try:
        read_segment(store, number)
    except (VaultError, OSError) as error:
        if isinstance(error, KeyTrouble) or is_no_damage(error):
            raise
        return False
    return True


def has_diverged(store: FileStore, other: FileStore, number: int) -> bool:
    """Whether both have a sound segment with this number, and not the same."""
    both = reads(store, number) and reads(other, number)
    return both and segment_hash(store, number) != segment_hash(other, number)


def diverged(replica: FileStore, number: int) -> str:
    return (
        f"the replica's ledger has diverged from the vault's at {replica}/{segment_name(number)}, "
        "so it is left as it is; keep that replica, and name a new one in storage.replica"
    )


def _copy(vault: FileStore, replica: FileStore, row: Row, there: bool) -> None:
    expected = (row.size, row.sha256)
    if there:
        if measure(replica, row.name) == expected:
            return
        if measure(vault, row.name) != expected:
            raise VaultError(
                f"{row.name} is damaged in the vault and in the replica; put it back from a backup"
            )
    # A volume would hide the segments that the replica has. By the chain, the newest of them speaks for all.
    newest, numbers = row.segment, numbers_in(row.name)
    if len(numbers) > 1 and not there:
        newest = max(
            (one for one in map(segment_number, replica.names(LEDGER)) if one and one in numbers),
            default=None,
        )
    if newest and has_diverged(replica, vault, newest):
        raise VaultError(diverged(replica, newest))
    if there:
        replica.delete(row.name)
    with suppress(FileExistsError):
        on_disk(replica).create(row.name, chunks(vault, row.name))
    if measure(replica, row.name) != expected:
        raise VaultError(
            f"{replica}/{row.name} did not read back as it was stored; `evqueues verify` tells more"
        )
