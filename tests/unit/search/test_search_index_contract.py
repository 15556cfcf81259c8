"""The embedded index."""

import json
import secrets
from contextlib import closing
from dataclasses import replace

import pytest
from tantivy import Index

from evqueues.search.backends import tantivy_purge
from evqueues.search.backends.protocol import IndexUnavailable, Removed, Search
from evqueues.search.backends.tantivy import TantivyIndex
from evqueues.search.query import parse
from evqueues.units import DAY
from tests.contracts.search_contract import (
    AUDITOR,
    A,
    B,
    C,
    D,
    SearchIndexContract,
    entry,
    found,
    purge,
    write,
)


def segments(index):
    """Each one's documents, deleted ones included."""
    listed = json.loads((index.path / "meta.json").read_text())["segments"]
    return {one["segment_id"]: one["max_doc"] for one in listed}


def files_with(index, word):
    return [file for file in index.path.rglob("*") if file.is_file() and word.encode() in file.read_bytes()]


def entries_with(index, word):
    """By the term dictionaries, deleted ones included. Those do not spell a word out."""
    return Index.open(str(index.path)).searcher().doc_freq("body", word)


class TestTantivy(SearchIndexContract):
    @pytest.fixture
    def absent(self, tmp_path):
        return TantivyIndex(tmp_path / "index")

    def test_a_thorough_check_finds_a_flipped_byte(self, index):
        write(index, entry(A, body="some words"))
        [file] = index.path.glob("*.pos")
        data = bytearray(file.read_bytes())
        data[0] ^= 1
        file.write_bytes(data)
        assert (index.intact(thorough=False), index.intact(thorough=True)) == (True, False)

    def test_a_reader_sees_one_commit(self, index):
        write(index, entry(A))
        with index.reader() as earlier:
            write(index, entry(B))
            assert earlier.page(Search(parse(""), AUDITOR), 5, 0, by_score=False) == (1, [A])

    def test_a_purge_takes_every_version_out_of_the_files_and_leaves_other_segments(self, index):
        secret = replace(entry(A, body="quokka"), labels={"sender": ["zebra@x"]}, folders=["Yak"])
        write(index, secret, entry(B, body="wombat", subject="one two"))
        write(index, entry(C, body="other"), entry(D))
        with closing(index.writer()) as writer:
            writer.delete([A, D])
            writer.add(replace(secret, folders=["Moved"]))
            writer.add(entry(D))
            writer.commit()
        before, words = segments(index), ("zebra@x", "Yak", "Moved")
        assert (entries_with(index, "quokka"), all(files_with(index, word) for word in words)) == (2, True)
        purge(index, Removed(A, 0, False))
        assert (entries_with(index, "quokka"), [word for word in words if files_with(index, word)]) == (0, [])
        assert (found(index), found(index, 'wombat subject:"one two"')) == ([B, D, C], [B])
        assert (len(before.keys() & segments(index).keys()), index.intact(thorough=True)) == (1, True)
        with closing(index.writer()) as writer:
            writer.delete([B])
            writer.commit()
        assert found(index) == [D, C]

    def test_after_the_first_days_an_expiry_rewrites_only_the_mail_near_its_date(self, index):
        """Each segment spans all years, as after the first run on old mailboxes."""
        days = {f"{day:032x}": day for day in range(12_000)}
        for start in range(3):
            write(
                index, *(entry(one, received=day * DAY // 3) for one, day in days.items() if day % 3 == start)
            )
        rewritten = []
        for today in range(4):
            before, gone = segments(index), [one for one, day in days.items() if day // 3 == today]
            purge(index, *(Removed(one, days.pop(one) * DAY // 3, True) for one in gone))
            rewritten.append(sum(size for name, size in segments(index).items() if name not in before))
        assert (rewritten[0] > 11_000, rewritten[1] < 1600, max(rewritten[2:]) < 220) == (True, True, True)
        assert (found(index), len(segments(index))) == (sorted(days), 3)

    def test_many_segments_and_one_that_is_too_large_for_the_merge_policy_are_purged(self, index):
        write(index, *(entry(f"{number:032x}") for number in range(17_000)), entry(A, body="quokka"))
        for _ in range(7):
            with closing(index.writer()) as writer:
                writer.delete([A])
                writer.add(entry(A, body="quokka"))
                writer.add(entry(secrets.token_hex(16)))
                writer.commit()
        assert entries_with(index, "quokka") == 8
        purge(index, Removed(A, 0, False))
        assert (entries_with(index, "quokka"), len(found(index))) == (0, 17_007)

    @pytest.mark.parametrize("written", [0, 1, 2])
    def test_a_purge_that_is_cut_short_loses_nothing_and_is_finished_by_the_next(
        self, index, monkeypatch, written
    ):
        write(index, entry(A, body="quokka"), entry(B, body="wombat"))
        real, done = tantivy_purge._write_json, []

        def fail(*args):
            if len(done) < written:
                done.append(real(*args))
            if len(done) == written:
                raise OSError("no space left")

        with monkeypatch.context() as patch, pytest.raises(IndexUnavailable):
            patch.setattr(tantivy_purge, "_write_json", fail)
            purge(index, Removed(A, 0, False))
        assert (found(index, "wombat"), index.intact(thorough=True)) == ([B], True)
        purge(index, Removed(A, 0, False))
        assert (found(index), entries_with(index, "quokka"), len(list(index.path.glob("*.term")))) == (
            [B],
            0,
            1,
        )
