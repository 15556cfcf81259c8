"""What the tests of retention, holds and erasure share."""

import base64
import json
import time

import zstandard
from click.testing import CliRunner

from evqueues.archive.ledger import seal
from evqueues.cli.main import main
from evqueues.compliance import audit, expiry, removal
from evqueues.search.searcher import Scope, search
from evqueues.vault.paths import segment_number
from evqueues.vault.segment import read_segment
from tests.support.runs import forget_catalog

CATEGORIES = {"year": {"keep_for": "1y"}, "decade": {"keep_for": "10y"}}


def command(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in words else result.output


def entries(archive, *, action=None, item=None, **only):
    """The audit trail, newest first."""
    about = audit.About([item], ()) if item else None
    return [one for _, one in audit.keyed_entries(archive, actions=action and [action], about=about, **only)]


def due(site, days_on=0):
    """For each item whose retention has ended, what keeps it all the same."""
    return {v.item.id: v.obstacle for v in expiry.preview(site.archive, time.time() + days_on * 86400)}


def expire(site):
    archive = site.archive
    verdicts = expiry.expire(archive, "a test", list(due(site)), time.time())
    removal.follow_up(archive)
    return {verdict.item.id for verdict in verdicts if not verdict.obstacle}


def erase(site, *ids):
    return {v.item.id: v.obstacle for v in removal.erase(site.archive, "a test", ids, "asked for")}


def found(site, query=""):
    results = search(site.archive, query, Scope(everything=True), limit=500)
    assert results.total == len(results.hits)
    return {hit.id for hit in results.hits}


def ids(stepper, *raws):
    by_bytes = {stepper.site.archive.read(item["id"])[1]: item["id"] for item in stepper.items()}
    return [by_bytes[raw] for raw in raws]


def lose_catalog(stepper):
    """Go on with the vault alone, in a new data folder."""
    site = stepper.site
    seal(site.archive)
    forget_catalog(site)
    data = site.vault.parent.with_name(site.vault.parent.name + "x")
    data.mkdir()
    site.vault = site.vault.rename(data / "vault")
    stepper.redis.flushall()
    site.configure(data_dir=data.name)


def with_file(word, *files):
    text = f"From: {word}@example.org\r\nSubject: {word}\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n"
    text += f"--b\r\n\r\nAbout {word}.\r\n"
    for content in files:
        text += (
            f"--b\r\nContent-Type: image/png; name={word}.png\r\nContent-Transfer-Encoding: base64\r\n\r\n"
        )
        text += base64.encodebytes(content).decode().replace("\n", "\r\n")
    return (text + "--b--\r\n").encode()


def all_that_is_in(site):
    """The files of vault, replica and spool with every frame unpacked."""
    archive, held = site.archive, {}
    for place in ("vault", "replica", "spool"):
        files, held[place] = getattr(archive, place), b""
        if files is None:
            continue
        for name in (name for top in ("packs", "ledger", "batches", "smtp") for name in files.names(top)):
            if number := segment_number(name):
                held[place] += repr(read_segment(files, number)).encode()
            held[place] += unpacked(files.read(name))
    return held


def unpacked(content):

    pieces, at = [content], 0
    while (at := content.find(zstandard.FRAME_HEADER, at)) >= 0:
        pieces.append(zstandard.ZstdDecompressor().decompressobj().decompress(content[at:]))
        at += 1
    return b"".join(pieces)
