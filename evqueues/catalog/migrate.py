"""Bringing a catalog up to this release's schema."""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from evqueues.catalog.database import Catalog
from evqueues.model import EvqueuesError

HEAD = "0018"
"""The newest revision, spelled out so that opening a current catalog need not load Alembic."""

_SHAPE = [
    ("locations", "ix_locations_state_mailbox_id_due_at", "1000000 300000 20000 1000"),
    ("locations", "ix_locations_mailbox_id_received", "1000000 50000 2"),
    ("locations", "ix_locations_item_id", "1000000 2"),
    ("locations", "ix_locations_work_id", "10000 100"),
    ("locations", "sqlite_autoindex_locations_1", "1000000 10000 1"),
    ("items", "items", "1000000 1"),
    ("items", "ix_items_file_id", "1000000 200"),
]
"""The statistics of a large catalog. Without any, SQLite finds a batch by going through all of one state."""


def migrate(catalog: Catalog) -> None:
    with catalog.read() as db:
        if _revision(db) == HEAD:
            return

    from alembic import command
    from alembic.config import Config

    with catalog.write() as db:
        refuse_newer(db, catalog)
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", "evqueues.catalog:migrations")
        command.upgrade(config, HEAD)
        if db.dialect.name != "sqlite":
            return
        db.exec_driver_sql("ANALYZE sqlite_schema")
        db.exec_driver_sql("DELETE FROM sqlite_stat1")
        db.exec_driver_sql("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", _SHAPE)
        db.exec_driver_sql("ANALYZE sqlite_schema")


def upgrade_if_readable(catalog: Catalog) -> None:
    """For a catalog that may be missing or damaged, and that is to be read as far as it goes."""
    if isinstance(catalog.place, Path) and not catalog.place.exists():
        return
    with suppress(DBAPIError):
        with catalog.read() as db:
            is_older = (_revision(db) or HEAD) < HEAD
        if is_older:
            migrate(catalog)


def refuse_newer(db: Connection, catalog: Catalog) -> None:
    if (_revision(db) or "") > HEAD:
        raise EvqueuesError(f"{catalog} was written by a newer evqueues; upgrade this one to open it")


def _revision(db: Connection) -> str | None:
    if not db.dialect.has_table(db, "alembic_version"):
        return None
    revision: str | None = db.scalar(text("SELECT version_num FROM alembic_version"))
    return revision
