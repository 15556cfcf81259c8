"""What every FileStore must do. A subclass supplies the fixture `store`."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest


class StoreContract:
    def test_a_file_comes_back_whole_and_by_range(self, store):
        store.create("a/b/file", [b"0123", b"456789"])
        assert store.read("a/b/file") == b"0123456789"
        assert store.read("a/b/file", 3, 4) == b"3456"
        assert store.read("a/b/file", 8, 100) == b"89"
        assert store.read("a/b/file", 10, 100) == b""
        assert store.size("a/b/file") == 10

    def test_a_missing_file_is_told_apart(self, store):
        assert store.size("nothing") is None
        assert store.names("nowhere") == []
        with pytest.raises(FileNotFoundError):
            store.read("nothing")

    def test_of_several_writers_of_one_name_exactly_one_wins(self, store):
        def write(number):
            try:
                store.create("contested", [bytes([number])])
            except FileExistsError:
                return None
            return number

        with ThreadPoolExecutor(8) as pool:
            [winner] = [number for number in pool.map(write, range(8)) if number is not None]
        assert store.read("contested") == bytes([winner])

    def test_a_write_that_fails_leaves_no_file(self, store):
        def chunks():
            yield b"the start"
            raise OSError("no space left")

        with pytest.raises(OSError, match="no space"):
            store.create("packs/file", chunks())
        assert store.names("packs") == []

    def test_names_leave_out_what_is_hidden(self, store):
        for name in ("packs/1/a.pack", "packs/1/._a.pack", "packs/.snapshot/1/a.pack"):
            store.create(name, [b"x"])
        assert store.names("packs") == ["packs/1/a.pack"]

    def test_names_are_those_below_the_folder(self, store):
        for name in ("packs/2/b", "packs/1/a", "packsmore/c", "ledger/d"):
            store.create(name, [b"x"])
        store.delete("packs/none")
        store.discard_unfinished(time.time() + 10)
        assert store.names("packs") == ["packs/1/a", "packs/2/b"]
        assert store.space("packs") == 2 * store.space("ledger") > store.space("nowhere") == 0
        store.delete("packs/1/a")
        assert store.names("packs") == ["packs/2/b"]
