import hashlib
import json

import pytest
import zstandard

from evqueues.model import VaultError
from evqueues.vault import pack
from evqueues.vault.pack import FRAME_SIZE, Owner, Pack, Record, encode_pack
from evqueues.vault.stores.folder import FolderStore
from tests.support.seed import seeded

OWNER = Owner("box", "mail", "user", False)


def write(folder, raws):
    mails = [
        (
            Record(f"item{n}", hashlib.sha256(raw).hexdigest(), len(raw), OWNER, "Año/\udcff", n, ["\\Seen"]),
            raw,
        )
        for n, raw in enumerate(raws)
    ]
    FolderStore(folder).create("pack", encode_pack(mails))
    return mails


@pytest.mark.parametrize("seed", range(8))
def test_messages_of_any_size_come_back_in_any_order(tmp_path, seed):
    chance = seeded(seed)
    sizes = [0, 1, 5000, FRAME_SIZE - 1, FRAME_SIZE, FRAME_SIZE + 1, 2 * FRAME_SIZE]
    mails = write(tmp_path, [chance.randbytes(chance.choice(sizes)) for _ in range(seed * 2)])
    opened = Pack(FolderStore(tmp_path), "pack")
    assert list(opened.mails()) == mails
    for record, raw in chance.sample(mails, len(mails)):
        assert opened.read(record) == raw


@pytest.mark.parametrize("folder", ["Work", "Año", "\udcff"])
def test_the_table_is_ascii(tmp_path, folder):
    record = Record("item", hashlib.sha256(b"a").hexdigest(), 1, OWNER, folder, 0, [])
    FolderStore(tmp_path).create("pack", encode_pack([(record, b"a")]))
    assert (
        json.loads(Pack(FolderStore(tmp_path), "pack")._table.decode("ascii"))["items"][0]["folder"] == folder
    )


@pytest.mark.parametrize("style", [{}, {"separators": (",", ":")}, {"indent": 2, "sort_keys": True}])
@pytest.mark.parametrize("folder", ['}, "format": 2', '}, "format": \udcff', "\U0001f4e6"])
def test_a_table_reads_as_its_json_in_any_order_and_spacing(tmp_path, style, folder):
    record = Record("item", hashlib.sha256(b"mail").hexdigest(), 4, OWNER, folder, 0, [])
    *content, table, _ = encode_pack([(record, b"mail")])
    table = zstandard.compress(json.dumps(json.loads(zstandard.decompress(table)), **style).encode())
    trailer = pack._TRAILER.pack(len(table), hashlib.sha256(table).digest(), pack.MAGIC)
    FolderStore(tmp_path).create("pack", [*content, table, trailer])
    assert list(Pack(FolderStore(tmp_path), "pack").mails()) == [(record, b"mail")]


def test_no_changed_or_missing_byte_gives_wrong_mail(tmp_path):
    mails = write(tmp_path, [b"Subject: one\r\n\r\nfirst", b"Subject: two\r\n\r\nsecond"])
    good, refused = (tmp_path / "pack").read_bytes(), 0
    for at in range(len(good)):
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 0x55]) + good[at + 1 :]):
            (tmp_path / "pack").write_bytes(bad)
            try:
                assert list(Pack(FolderStore(tmp_path), "pack").mails()) == mails
            except VaultError:
                refused += 1
    assert refused > 2 * len(good) - 20


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(pack, "FORMAT", pack.FORMAT + 1)
        write(tmp_path, [b"mail"])
    with pytest.raises(VaultError, match="upgrade evqueues"):
        Pack(FolderStore(tmp_path), "pack")
