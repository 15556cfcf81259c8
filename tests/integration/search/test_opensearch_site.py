"""An archive whose index is in OpenSearch."""

import time

import pytest

from evqueues.catalog import problems
from evqueues.queues import TaskName
from evqueues.search import generations, ocr, outage, shares, turn
from evqueues.search.backends.opensearch import client
from evqueues.search.backends.opensearch.writer import Writer
from evqueues.search.backends.protocol import IndexDown
from evqueues.search.entries import entry_for
from evqueues.services.check.setup import check_storage
from evqueues.services.upkeep import ask_for_upkeep
from tests.support.certificates import make_certificates
from tests.support.compliance import command, erase, found, ids
from tests.support.documents import docx, mail, picture, report
from tests.support.gateway import Gateway
from tests.support.site import eventually, free_port
from tests.support.stepper import Killed

INDEX = ["storage.index"]


@pytest.fixture
def gateway(shared_opensearch):
    with Gateway(shared_opensearch.port) as made:
        yield made
    client._connected.cache_clear()


@pytest.fixture
def user(site, stepper, gateway, shared_opensearch):
    site.configure(policy={"after_archive": "keep"}, search={"url": gateway.url})
    yield site.user()
    for name in in_cluster(site, shared_opensearch):
        shared_opensearch.call("DELETE", f"/{name}")


def in_cluster(site, node):
    return node.call("GET", f"/evqueues-{site.archive.marker.id[:12]}-*/_alias")


def state(site):
    with site.archive.catalog.read() as db:
        return generations.load(db)


def standing(site):
    with site.archive.catalog.read() as db:
        return [one.cause for one in problems.standing(db, outage.TOPIC)]


def checked(site):
    [finding] = [one for one in check_storage(site.archive.config) if one.what == "search"]
    return finding.ok, finding.detail


@pytest.mark.long
def test_a_worker_that_is_overtaken_neither_undoes_a_move_nor_revives_erased_mail(
    site, stepper, user, monkeypatch
):
    ask_for_upkeep(site.archive)
    stepper.drain()
    raws = user.deliver(mail("moved"), mail("erased"), mail("plain"))
    stepper.run_now(skip=INDEX)
    moved, erased, plain = ids(stepper, *raws)
    commit = Writer.commit

    def overtaken(writer):
        monkeypatch.setattr(Writer, "commit", commit)
        assert erase(site, erased) == {erased: None}
        user.deliver(raws[0], folder="Done")
        stepper.run_now()
        assert found(site) == {moved}
        commit(writer)
        assert (found(site), found(site, "folder:done")) == ({moved, plain}, {moved})

    monkeypatch.setattr(Writer, "commit", overtaken)
    stepper.drain()
    assert (Writer.commit, found(site), stepper.status()["index"]["waiting"]) == (commit, {moved, plain}, 0)
    assert not [result for result in stepper.results if result.failed()]


def test_an_outage_delays_indexing_shows_and_lifts_no_hold(site, stepper, user, gateway):
    held, free = user.deliver(mail("merger"), mail("lunch"))
    stepper.run_now()
    held, free = ids(stepper, held, free)
    command("hold", "add", "Deal", "--query", "merger")
    live, gateway.fault = state(site).live, lambda *_: True
    user.deliver(mail("later"))
    stepper.run_now()
    assert "cannot be reached" in standing(site)[0]
    assert "the search cluster" in command("status")
    assert set(erase(site, held, free).values()) == {'not fully indexed, so held for the case "Deal"'}
    with pytest.raises(IndexDown):
        found(site)

    gateway.fault = lambda _, path: path.startswith("/_bulk") and 429
    for _ in range(2):
        stepper.later()
        stepper.drain()
        assert ("HTTP 429" in standing(site)[0], len(found(site))) == (True, 2)
    gateway.fault = lambda *_: None
    ask_for_upkeep(site.archive, at_once=True)
    stepper.drain()
    assert (standing(site), len(found(site)), state(site).live) == ([], 3, live)
    assert erase(site, held, free) == {held: 'held for the case "Deal"', free: None}


@pytest.mark.long
def test_the_index_moves_there_and_back_while_search_goes_on(
    site, stepper, user, shared_opensearch, monkeypatch
):
    monkeypatch.setattr("evqueues.mime.extract.ocr.NICENESS", 0)
    monkeypatch.setattr(turn, "TURN_SECONDS", 0)
    cluster = site.settings["search"]
    site.configure(search=None, ocr={"languages": ["eng"]})
    user.deliver(mail("one", files=[("a.png", picture("dividend"))]), mail("two"))
    stepper.run_now()
    monkeypatch.setattr(ocr, "recognize", None)  # What OCR has read moves too.
    for search, total in ((cluster, 2), (None, 3)):
        site.configure(search=search)
        command("reindex")
        stepper.step()
        assert (stepper.status()["index"]["state"], len(found(site))) == ("rebuilding", total)
        user.deliver(mail(f"new {total}"))
        stepper.run_now(skip=INDEX)
        while stepper.step():
            assert len(found(site, "dividend")) == 1
        assert (bool(in_cluster(site, shared_opensearch)), len(found(site))) == (True, total + 1)
        stepper.later()  # The old index waits for the searches that still read it.
        stepper.drain()
        assert (len(found(site)), stepper.status()["index"]["unindexed"]) == (total + 1, 0)
        here = {path.name for path in generations.index_dir(site.archive.config).iterdir()} - {"lock"}
        assert (bool(in_cluster(site, shared_opensearch)), bool(here)) == (bool(search), not search)


@pytest.mark.long
def test_a_cluster_that_is_gone_can_be_left(site, stepper, user, gateway):
    user.deliver(mail())
    stepper.run_now()
    gateway.fault = lambda *_: True
    site.configure(search=None)
    command("reindex")
    stepper.drain()
    stepper.later()
    stepper.drain()
    assert len(found(site)) == 1
    assert "still holds the words of the mail" in " ".join(command("status").split())
    command("reindex", "--forget-cluster")
    assert "still holds" not in " ".join(command("status").split())
    assert "no cluster" in command("reindex", "--forget-cluster", status=2)


def test_tls_is_verified_and_the_login_is_sent(site, stepper, shared_opensearch, tmp_path, monkeypatch):
    certificates = make_certificates(tmp_path / "tls")
    with Gateway(shared_opensearch.port, certificates, "archiver:pä:ss") as gateway:
        search = {"url": gateway.url, "user": "archiver", "password_env": "SEARCH_PASSWORD"}
        site.configure(search=search)
        assert "SEARCH_PASSWORD is empty or not set" in checked(site)[1]
        monkeypatch.setenv("SEARCH_PASSWORD", "wrong")
        assert "certificate is not trusted" in checked(site)[1]
        site.configure(search=search | {"ca_file": certificates.ca})
        assert "refuses the login" in checked(site)[1]
        monkeypatch.setenv("SEARCH_PASSWORD", "pä:ss")
        assert checked(site) == (
            True,
            f"OpenSearch at {gateway.url} can be written: version 3.5.0-SNAPSHOT, 1 node",
        )
        site.configure(
            search=search
            | {"ca_file": certificates.ca, "url": [gateway.url, f"https://127.0.0.1:{free_port()}"]}
        )
        assert "Connection refused" in checked(site)[1]
    client._connected.cache_clear()


@pytest.mark.long
def test_shares_of_a_rebuild_and_of_the_queue_survive_their_workers(site, stepper, user, monkeypatch):
    monkeypatch.setattr(shares, "SIZE", 2)
    user.deliver(*(mail(f"n{number}") for number in range(7)))
    stepper.run_now()
    before, calls = state(site).live, []

    def die_now_and_then(*args):
        calls.append(args)
        if len(calls) % 4 == 0:
            raise Killed
        return entry_for(*args)

    monkeypatch.setattr(turn, "entry_for", die_now_and_then)
    command("reindex")
    user.deliver(*(mail(f"m{number}") for number in range(3)))
    stepper.run_now(skip=INDEX)
    while True:
        try:
            stepper.drain()
            break
        except Killed:
            assert len(found(site, "n*")) == 7
            stepper.later()
    assert (len(found(site)), state(site).live != before, len(calls) > 10) == (10, True, True)
    assert stepper.status()["index"]["state"] == "ready"


@pytest.mark.long
def test_an_earlier_report_takes_over_the_entry(site, stepper, user):
    journal, original = site.user(journal=True), mail("Merger")
    for to, age in (("bob", 10), ("eve", 500)):
        journal.deliver(report(["Sender: ann@example.org", f"To: {to}@example.org"], original), age=age)
        stepper.send(TaskName.POLL_JOURNALS)
        stepper.drain()
        assert len(found(site)) == len(found(site, f"to:{to}@example.org to:bob@example.org")) == 1


@pytest.mark.long
def test_any_host_has_the_texts_and_erased_words_leave_the_disks(
    site, stepper, user, shared_opensearch, monkeypatch
):
    monkeypatch.setattr("evqueues.mime.extract.ocr.NICENESS", 0)
    site.configure(ocr={"languages": ["eng"]})
    scan, word = ("a.png", picture("quarterly dividend")), "qzjxkvwpfg"
    raws = user.deliver(
        mail("one", word, files=[scan, ("b.docx", docx("marzipan"))]), mail("two", files=[scan])
    )
    stepper.run_now()
    one, two = ids(stepper, *raws)
    assert (found(site, "dividend"), stepper.status()["index"]["causes"]) == ({one, two}, {})
    assert "quarterly dividend" in command("show", two, "--files")
    assert not (generations.index_dir(site.archive.config) / "texts.db").exists()
    [texts] = [name for name in in_cluster(site, shared_opensearch) if name.endswith("texts")]
    assert shared_opensearch.call("GET", f"/{texts}/_count")["count"] == 4
    assert shared_opensearch.files_with(word)

    def is_purged():
        stepper.later()
        return TaskName.PURGE_INDEX not in [step.message for step in stepper.drain()] or time.sleep(1)

    erase(site, one)
    eventually(is_purged, 600)
    assert (shared_opensearch.files_with(word), found(site, "dividend")) == ([], {two})
    assert shared_opensearch.call("GET", f"/{texts}/_count")["count"] == 2
