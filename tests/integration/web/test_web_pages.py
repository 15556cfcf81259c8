"""What the pages show."""

import gc
import hashlib
import re

from evqueues.monitoring import dashboard
from evqueues.queues import TaskName
from evqueues.web.views.charts import chart
from tests.support.api import Program
from tests.support.freezing import locked
from tests.support.mail import message
from tests.support.web import Visitor, archive_all, rich_message

MARKUP = '<img src=x onerror="go()">'


def words(response):
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())


def test_text_from_mail_stays_text(site, stepper):
    user = site.user()
    files = [
        ("../rapport é\u202efdp.html", "text/html", b"<script>go()</script>"),
        (MARKUP, "image/svg+xml", b"<svg/>"),
    ]
    [raw] = user.deliver(
        rich_message(MARKUP, "<p>Hello</p>", files, From='"<img src=x>" <a@example.org>'),
        folder="<img src=x>",
    )
    [plain] = user.deliver(message() + MARKUP.encode() + b"\r\n")
    ids = archive_all(site, stepper)
    visitor = Visitor.mail_user(site, user)
    for path in (
        f"/i/{ids[raw]}",
        f"/i/{ids[plain]}",
        "/search",
        "/search/counts",
        "/search?q=onerror",
        f"/search?q=({MARKUP}",
    ):
        page = visitor.get(path).text
        assert "&lt;img src=x" in page
        assert "<img src=x" not in page
    for number, (_, _, content) in enumerate(files, 2):
        response = visitor.get(f"/i/{ids[raw]}/parts/{number}")
        assert (response.data, response.mimetype) == (content, "application/octet-stream")
        assert response.headers["Content-Disposition"].startswith("attachment;")
        assert response.headers["Content-Security-Policy"].startswith("sandbox;")
    disposition = visitor.get(f"/i/{ids[raw]}/parts/2").headers["Content-Disposition"]
    assert disposition.endswith("filename*=UTF-8''_rapport%20%C3%A9fdp.html")
    assert visitor.get(f"/i/{ids[raw]}/parts/4").status_code == 404


def test_no_page_leaves_mail_in_memory_for_the_cycle_collector(site, stepper):
    user = site.user()
    [raw] = user.deliver(
        rich_message("Offer", '<img src="cid:logo">', [("a.txt", "text/plain", b"a" * 99_000)])
    )
    item = archive_all(site, stepper)[raw]
    visitor = Visitor.account(site, "all", "auditor", "administrator", owns=[user.name])
    of_message = [f"/i/{item}{rest}" for rest in ("", "/download", "/parts/2", "/restore")]
    paths = [
        "/search?q=offer",
        "/search/counts",
        f"/i/{item}?at=1",
        "/audit",
        "/admin",
        "/admin/runs",
        *of_message,
    ]
    for path in paths:  # The first use compiles templates and statements.
        visitor.get(path)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        assert {visitor.get(path).status_code for path in paths} == {200}
        gc.collect()
        left = {type(one).__name__ for one in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not left & {"Archive", "Pack", "Part", "Opened"}


def test_a_message_is_read_by_its_hash_or_else_by_its_record(site, stepper):
    [raw] = site.user().deliver(rich_message("Offer", "Hello", [("a.bin", "application/zip", b"a" * 99_000)]))
    item = archive_all(site, stepper)[raw]
    [pack] = site.archive.vault.names("packs")
    for digest in (hashlib.sha256(raw).hexdigest(), "of another conversion"):
        assert site.archive.read_by_hash(item, pack, digest) == raw


def test_a_missing_vault_is_an_error_that_names_no_path(site, stepper):
    user = site.user()
    [raw] = user.deliver(message())
    item = archive_all(site, stepper)[raw]
    visitor = Visitor.mail_user(site, user)
    away = site.vault.rename(site.folder / "away")
    response = visitor.get(f"/i/{item}")
    assert (response.status_code, str(site.folder) in response.text) == (503, False)
    away.rename(site.vault)


def test_a_locked_catalog_is_an_outage_whose_cause_only_administrators_read(
    site, stepper, monkeypatch, caplog
):
    user = site.user()
    [raw] = user.deliver(message())
    item = archive_all(site, stepper)[raw]
    visitor, admin = Visitor.mail_user(site, user), Visitor.account(site, "root", "administrator")
    program = Program.of(site, "root")
    program.get("/status")
    cause = "another process holds its write lock"
    with locked(site.archive.catalog, monkeypatch):
        answers = [
            visitor.get(f"/i/{item}"),
            admin.post("/admin/pause", server="mail"),
            program.ask("POST", "/servers/mail/pause"),
        ]
    assert [(one.status_code, cause in one.text) for one in answers] == [
        (503, False),
        (503, True),
        (503, True),
    ]
    assert caplog.text.count(cause) == 3 and "Traceback" not in caplog.text


def test_an_unforeseen_error_is_no_outage_and_its_text_is_not_shown(site, stepper, monkeypatch, caplog):
    def broken(*_):
        raise ValueError("Quarterly secret")

    site.user()
    admin, program = Visitor.account(site, "root", "administrator"), Program.of(site, "root")
    monkeypatch.setattr("evqueues.services.runs.pause", broken)
    answers = [admin.post("/admin/pause", server="mail"), program.ask("POST", "/servers/mail/pause")]
    assert [(one.status_code, one.mimetype, "secret" in one.text) for one in answers] == [
        (500, "text/html", False),
        (500, "application/problem+json", False),
    ]
    assert caplog.text.count("in broken") == 2


def test_a_failure_is_shown_and_retried(site, stepper):
    site.user().deliver(message("Zanzibar"))
    site.archive.require_vault()
    (site.vault / "packs").write_text("in the way")
    stepper.run_now()
    admin = Visitor.account(site, "operations", "administrator")
    assert re.search(r"Failed 1 .* 1 message of mail/user-\w+ .* Retry", words(admin.get("/admin")))
    (site.vault / "packs").unlink()
    admin.post("/admin/retry", server="mail")
    stepper.drain()
    page = words(admin.get("/admin"))
    assert re.search(r"Stored 1 .* Failed 0 .* stored, but not yet backed up", page)
    assert "Zanzibar" not in page
    mistake = admin.post("/admin/run-now", server="mail", mailbox="nobody")
    assert (mistake.status_code, "has no mailbox" in mistake.text) == (400, True)


def test_work_waits_while_redis_is_down(site, stepper):
    site.user()
    admin = Visitor.account(site, "operations", "administrator")
    site.configure(broker_url=f"redis+socket://{site.folder}/absent.sock")
    assert admin.post("/admin/run-now", server="mail").status_code == 303
    assert re.search(r"cannot reach Redis.* A3 1 Run Now oldest \d+s", words(admin.get("/admin")))


def test_runs_have_reports(site, stepper):
    user = site.user()
    user.deliver(message(), message())
    user.deliver(message(), age=1)
    admin = Visitor.account(site, "operations", "administrator")
    report = admin.post("/admin/report", server="mail").location
    assert "No worker has taken it up" in admin.get(report).text
    stepper.drain()
    assert re.search(rf"would take 2 items.* {user} 2 .* would leave: \D*\d*\D+ 1 ", words(admin.get(report)))

    stepper.run_now()
    user.deliver(message())
    site.configure(server={"schedule": ["daily 00:00-24:00"]})
    stepper.send(TaskName.TICK)
    stepper.drain()
    links = re.findall(r'href="(/admin/runs/[\w-]+)">(.*?)<', admin.get("/admin/runs").text)
    assert [kind for _, kind in links] == ["Scheduled run", "Run Now", "Report"]
    assert "Archived: 1 item," in words(admin.get(links[0][0]))
    assert "Archived: 2 items," in words(admin.get(links[1][0]))


def test_the_charts_count_what_was_stored_and_freed(site, stepper):
    user = site.user()
    raws = user.deliver(message(size=50_000), message(size=20_000))
    archive_all(site, stepper)
    with site.archive.catalog.read() as db:
        history = dashboard.history(db, 3600, 24)
    assert (len(history.stored), sum(history.stored[-2:]), history.saved[0]) == (24, 2, 0)
    assert history.saved[-1] == sum(map(len, raws)) - sum(map(len, user.raws()))
    assert chart([0, 15, 30]).bars == [(0, "0"), (37.5, "15"), (75, "30")]
    assert chart([3 << 20], in_bytes=True).ticks == ["4\xa0MB", "2\xa0MB", "0"]
