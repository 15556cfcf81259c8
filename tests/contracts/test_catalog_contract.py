"""What the code takes for granted of a catalog, on SQLite and on PostgreSQL."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, literal, make_url, select
from sqlalchemy.exc import IntegrityError

from evqueues.catalog import locations, mailboxes, tables
from evqueues.catalog.arrays import each_of, one_of
from evqueues.catalog.database import Catalog, insert_new
from evqueues.catalog.migrate import migrate
from evqueues.catalog.settings import Setting
from evqueues.catalog.tables import LocationState, folders, index_queue, metadata, servers
from evqueues.model import Entry


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def catalog(request, tmp_path):
    sqlite = request.param == "SQLite"
    catalog = Catalog(tmp_path / "catalog.db" if sqlite else make_url(request.getfixturevalue("database")))
    migrate(catalog)
    return catalog


def test_the_migrations_give_the_schema(catalog):
    with catalog.read() as db:
        found = compare_metadata(MigrationContext.configure(db), metadata)
    changes = [change for entry in found for change in (entry if isinstance(entry, list) else [entry])]
    assert [
        change for change in changes if "comment" not in change[0]
    ] == []  # Those are for the code's readers.


def test_writers_never_overlap(catalog):
    def count(_):
        with catalog.write() as db:
            Setting("count").set(db, (Setting("count").get(db) or 0) + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(40)))
    with catalog.read() as db:
        assert Setting("count").get(db) == 40


def test_a_read_is_one_snapshot_and_holds_no_writer_up(catalog):
    def write():
        with catalog.write() as db:
            Setting("news").set(db, True)

    with catalog.read() as db:
        assert Setting("news").get(db) is None
        (writer := threading.Thread(target=write)).start()
        writer.join()
        assert Setting("news").get(db) is None
    with catalog.read() as db:
        assert Setting("news").get(db) is True


def test_a_read_can_stream_its_rows(catalog):
    with catalog.write() as db:
        db.execute(servers.insert(), [{"name": name} for name in "abc"])
    with catalog.read() as db:
        names = db.scalars(select(servers.c.name).order_by("name"), execution_options={"yield_per": 2})
        assert list(names.partitions()) == [["a", "b"], ["c"]]


def test_a_write_that_breaks_a_foreign_key_leaves_nothing(catalog):
    with pytest.raises(IntegrityError), catalog.write() as db:
        db.execute(servers.insert().values(name="mail"))
        db.execute(folders.insert().values(mailbox_id="nobody", name="INBOX", present=True))
    assert catalog.rows(select(servers)) == []


def test_inserts_tell_what_they_added(catalog):
    with catalog.write() as db:
        db.execute(servers.insert().values(name="old", error="kept"))
        added = db.scalars(
            insert_new(servers).returning(servers.c.name), [{"name": n} for n in ("old", "a", "a")]
        )
        assert added.all() == ["a"]
        assert db.scalar(select(servers.c.error).where(servers.c.name == "old")) == "kept"
        for name, count in (("a", 1), ("none", 0)):
            chosen = select(servers.c.name, literal(1.5)).where(servers.c.name == name)
            assert db.execute(index_queue.insert().from_select(["item_id", "at"], chosen)).rowcount == count


def test_ids_come_in_the_order_of_the_rows_and_never_twice(catalog):
    adding = index_queue.insert().returning(
        index_queue.c.id, index_queue.c.item_id, sort_by_parameter_order=True
    )
    with catalog.write() as db:
        rows = db.execute(adding, [{"item_id": name, "at": 0} for name in "cab"]).all()
        assert rows == [(1, "c"), (2, "a"), (3, "b")]
        db.execute(index_queue.delete())
        assert db.execute(adding, {"item_id": "d", "at": 0}).one().id == 4


def test_any_text_comes_back_is_found_and_sorts_by_its_bytes(catalog):
    names = ["a", "B", "_x", "a-b", "ab", "é", "😀", "nul\0here", "nul\uffff0000here", "100% 'x' \\", ""]
    with catalog.write() as db:
        db.execute(servers.insert(), [{"name": name} for name in names])
        for name in names:
            assert db.scalars(select(servers.c.name).where(servers.c.name.in_([name]))).all() == [name]
        plain = servers.c.name.not_in(names[7:9])
        ordered = db.scalars(
            select(servers.c.name).where(plain, servers.c.name > "B").order_by(servers.c.name)
        )
        assert ordered.all() == ["_x", "a", "a-b", "ab", "é", "😀"]


def test_any_text_is_found_among_many_that_are_one_parameter(catalog):
    names, name = ["NULL", "é😀\uffff", '"{a,b}" \\', ""], servers.c.name
    stray = os.fsdecode(b"caf\xe9.pack")
    with catalog.write() as db:
        db.execute(insert_new(servers).from_select(["name"], each_of(db, [*names, "other"])))
        assert set(db.scalars(select(name).where(one_of(name, [*names, stray])))) == set(names)
        assert db.scalars(select(name).where(~one_of(name, [*names, stray]))).all() == ["other"]
        assert db.scalars(select(name).where(one_of(name, []))).all() == []
        assert len(db.scalars(select(name).where(~one_of(name, []))).all()) == 5


def test_json_and_numbers_come_back_as_they_were(catalog):
    value = {"z": ["nul\0", "lone \udce9", None], "a": 1798232389.1234567, "big": 2**60}
    with catalog.write() as db:
        Setting("value").set(db, value)
        assert list(Setting("value").get(db).items()) == list(value.items())
        db.execute(servers.insert(), [{"name": name, "period": 2**60 + 1} for name in "ab"])
        total = db.scalar(select(func.sum(servers.c.period)))
        assert (total, type(total)) == (2**61 + 2, int)


def test_each_location_of_a_batch_gets_its_own_values(catalog):
    flags = [["nul\0", "lone \udce9", '"{,}\\'], [], None]
    causes = [("nul\0 \uffff", 0), ("NULL", 0.125), ('"{a,b}"\\', 2**40)]
    with catalog.write() as db:
        folder = locations.folder_named(db, mailboxes.provision(db, "mail", "ann").id, "INBOX")
        entries = [Entry(key, 1, 10**9, frozenset()) for key in "abc"]
        locations.add_scanned(db, folder, [locations.Scanned(one, LocationState.FOUND) for one in entries])
        rows = locations.find_with_items(db)
        locations.begin_replacing(db, [(row, None, its) for row, its in zip(rows, flags, strict=True)])
        assert [row.flags for row in locations.find_with_items(db)] == flags
        assert len(locations.find(db, tables.locations.c.flags.is_(None))) == 1
        locations.skip(db, 0, [(row, *cause) for row, cause in zip(rows, causes, strict=True)], [])
        assert [(row.reason, row.due_at) for row in locations.find_with_items(db)] == causes
