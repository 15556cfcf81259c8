"""What each command answers, against RFC 3501, 2177, 2342 and 3691."""

import pytest

from tests.support.compliance import entries, ids, with_file
from tests.support.freezing import locked
from tests.support.imapd import Client
from tests.support.imports import bring_in, found
from tests.support.mail import message
from tests.support.recovery import FILE


@pytest.fixture
def user(site, keeping):
    return site.user()


def test_folders_are_listed_as_archived(site, stepper, user, connect):
    names = ("Projects/2020/Plans", "Projects/Büro & Co", 'a "b" (c)', "Shared Archives/bob")
    bring_in(stepper, user, [found(message(), name) for name in names])
    client = connect().logged_in(user)
    leaf, level = {"\\HasNoChildren"}, {"\\Noselect", "\\HasChildren"}
    everything = {
        "INBOX": leaf,
        "Projects": level,
        "Projects/2020": level,
        "Projects/2020/Plans": leaf,
        "Projects/B&APw-ro &- Co": leaf,
        'a "b" (c)': leaf,
        "Shared Archives (own)": level,
        "Shared Archives (own)/bob": leaf,
    }
    assert client.ok('LIST "" *').folders() == everything
    assert client.ok('LIST "" %').folders() == {k: v for k, v in everything.items() if "/" not in k}
    assert set(client.ok("LIST Projects/ %").folders()) == {"Projects/2020", "Projects/B&APw-ro &- Co"}
    assert set(client.ok('LIST "" "*2%/P*"').folders()) == {"Projects/2020/Plans"}
    assert set(client.ok('LIST "" inbox').folders()) == {"INBOX"}
    assert client.ok('LIST "" ""').untagged == [b'LIST (\\Noselect) "/" ""']
    assert client.ok('LSUB "" *').folders() == {k: set() for k, v in everything.items() if v == leaf}
    assert client.ok('LSUB "" P%').folders() == {"Projects": {"\\Noselect"}}
    assert client.ok("NAMESPACE").untagged == [b'NAMESPACE (("" "/")) (("Shared Archives/" "/")) NIL']
    for name in ('"Projects/B&APw-ro &- Co"', '"a \\"b\\" (c)"', "{19}\r\nProjects/2020/Plans"):
        assert b"1 EXISTS" in client.ok(f"SELECT {name}").untagged
    assert b"0 EXISTS" in client.ok("EXAMINE Inbox").untagged
    assert client.ask("SELECT Projects").text.startswith("[NONEXISTENT]")
    assert client.ask("FETCH 1 FLAGS").status == "BAD", "a SELECT that fails closes the folder"


def test_counts_flags_and_numbers(stepper, user, connect):
    flags = [("\\Seen",), ("$Work", "\\Deleted"), ("\\Seen", "\\Flagged", "no atom")]
    raws = [b"Subject: bare\n\nline feeds and a \0\n", message(), message()]
    bring_in(stepper, user, [found(raws[n], flags=flags[n], received=1_500_000_000 + n) for n in (2, 0, 1)])
    client = connect().logged_in(user)
    opened = client.ok("SELECT INBOX")
    assert opened.text.startswith("[READ-ONLY]")
    assert b"FLAGS (\\Answered \\Flagged \\Deleted \\Seen \\Draft $Work)" in opened.untagged
    assert (opened.code("UNSEEN"), opened.code("UIDNEXT")) == (2, 4)
    assert client.ok("STATUS INBOX (UNSEEN MESSAGES UIDNEXT RECENT UIDVALIDITY)").untagged == [
        b"STATUS INBOX (MESSAGES 3 RECENT 0 UIDNEXT 4 UIDVALIDITY %d UNSEEN 1)" % opened.code("UIDVALIDITY")
    ]
    rows = client.ok("FETCH 1:* FAST").fetched()
    assert [row["FLAGS"] for row in rows.values()] == [("\\Seen",), ("$Work",), ("\\Flagged", "\\Seen")]
    assert rows[1] == {
        "FLAGS": ("\\Seen",),
        "INTERNALDATE": b"14-Jul-2017 02:40:00 +0000",
        "RFC822.SIZE": str(len(raws[0])),
    }
    assert client.mail("INBOX") == dict(enumerate(raws, 1))
    assert client.ok("FETCH 1 (RFC822.TEXT BODY[]<9.4> BODY[]<99.1> BODY[7])").fetched() == {
        1: {"RFC822.TEXT": b"line feeds and a \0\n", "BODY[]<9>": b"bare", "BODY[]<99>": b"", "BODY[7]": b""}
    }
    assert list(client.ok("FETCH 3,*:2,1:2 UID").fetched()) == [1, 2, 3]
    assert client.ok("UID FETCH 99:* FLAGS").untagged == [b"3 FETCH (UID 3 FLAGS (\\Flagged \\Seen))"]
    assert client.ok("UID FETCH 4:99 FLAGS").untagged == []
    assert client.ask("FETCH 4 FLAGS").status == "BAD"
    assert client.ask("SEARCH CHARSET KOI8-R ALL").text.startswith("[BADCHARSET (UTF-8 ")
    assert client.ask('SEARCH BODY "?!"').text.startswith("[CANNOT]")


def test_nothing_changes_and_marking_as_read_is_no_error(stepper, user, connect):
    [raw] = user.deliver(message(), flags=())
    stepper.run_now()
    client = connect().logged_in(user, folder="INBOX")
    assert client.ok("UID STORE 1 +FLAGS (\\Seen)").untagged == [b"1 FETCH (UID 1 FLAGS ())"]
    for command in (
        "STORE 1 +FLAGS.SILENT \\Seen Junk",
        "STORE 1 -FLAGS.SILENT (\\Deleted)",
        "EXPUNGE",
        "CHECK",
    ):
        assert client.ok(command).untagged == []
    client.ok("SUBSCRIBE INBOX")
    large = message(size=300_000)
    for command in (
        *("STORE 1 +FLAGS (\\Deleted)", "UID MOVE 1 Trash", "COPY 1 INBOX"),
        *("CREATE Trash", "DELETE INBOX", "RENAME INBOX Old"),
        *(b"APPEND INBOX {%d+}\r\n%b" % (len(one), one) for one in (raw, large)),
        b"APPEND INBOX {%d}" % len(large),
    ):
        refused = client.ask(command)
        assert (refused.status, refused.text, refused.untagged) == (
            "NO",
            "[NOPERM] The archive is read-only",
            [],
        )
    client.ok("CLOSE")
    assert client.mail("INBOX") == {1: raw}
    assert client.ok("SEARCH UNSEEN").numbers() == [1]
    assert client.ok("LOGOUT").untagged == [b"BYE Logging out"]
    assert client.line() == b""


def test_idle_tells_of_new_and_moved_mail(stepper, user, connect, monkeypatch):
    monkeypatch.setattr("evqueues.imapd.session.POLL_SECONDS", 0.05)
    first, _ = user.deliver(message(), message())
    stepper.run_now()
    client = connect().logged_in(user, folder="INBOX")
    client.send(b"i IDLE\r\n")
    assert client.line().startswith(b"+ ")
    [new] = user.deliver(message(), age=900)
    stepper.run_now()
    assert client.line() == b"* 3 EXISTS"
    user.move(next(mail for mail in user.mail() if mail.raw == first), "Other")
    stepper.run_now()
    assert client.line() == b"* 2 EXPUNGE"
    client.send(b"DONE\r\n")
    assert client.answer("i").status == "OK"
    assert client.mail("INBOX")[3] == new, "older mail that is archived later gets a higher UID"
    assert client.mail("Other") == {1: first}


def test_the_trail_has_each_body_and_one_entry_for_all_headers(site, stepper, user, connect):
    raws = user.deliver(*(message() for _ in range(30)))[::-1]
    stepper.run_now()
    items = ids(stepper, *raws)

    def trail(action):
        return [entry["detail"] for entry in entries(site.archive, who=user.name, action=action)]

    client = connect().logged_in(user, folder="INBOX")
    for number in range(1, 31):
        client.ok(f"FETCH {number} (FLAGS ENVELOPE BODYSTRUCTURE BODY.PEEK[HEADER])")
    assert [(one["folder"], one["via"]) for one in trail("synchronized")] == [("INBOX", "imap")]
    assert trail("read") == []
    for piece in ("BODY.PEEK[]<0.100>", "BODY.PEEK[]<100.100>", "BODY[1]"):
        client.ok(f"FETCH 1 {piece}")
    assert trail("read") == [{"items": items[:1], "via": "imap"}]

    client.send(
        b"".join(b"p%d UID FETCH %d BODY.PEEK[]\r\n" % (n, n) for n in range(2, 33)) + b"q FETCH 99 UID\r\n"
    )
    for number in range(2, 33):
        assert [row["BODY[]"] for row in client.answer(f"p{number}").fetched().values()] == raws[
            number - 1 : number
        ]
    assert client.answer("q").status == "BAD"
    assert sorted(one for entry in trail("read") for one in entry["items"]) == sorted(items)
    assert len(trail("read")) == 2, "commands that come together share an entry"
    assert client.ok("SEARCH BODY zanzibar").numbers() == []
    assert trail("searched")[0]["query"] == "BODY zanzibar"


@pytest.mark.usefixtures("any_size")
def test_headers_need_no_attachment_and_damage_costs_only_its_message(
    site, stepper, user, connect, port, monkeypatch
):
    monkeypatch.setattr("evqueues.services.imap.listing._FRESH_FOR_EACH", 0)
    site.damaged = True
    user.deliver(with_file("first", FILE))
    stepper.run_now()
    [pack] = site.vault.glob("packs/**/*.pack")
    raws = user.deliver(with_file("second", FILE), message(), age=300)
    stepper.run_now()
    content = pack.read_bytes()
    pack.unlink()
    client = connect().logged_in(user, folder="INBOX")
    answer = client.ask("UID FETCH 1:* BODY[]")
    assert (answer.status, answer.text) == (
        "NO",
        "[CORRUPTION] 2 of the messages cannot be read, such as UID 1",
    )
    assert answer.fetched() == {2: {"UID": "2", "BODY[]": raws[1]}}
    assert client.ok("FETCH 3 ENVELOPE").fetched()[3]["ENVELOPE"][1] == b"second"
    assert client.ok("SEARCH UNSEEN").numbers() == [1], "its flags are not known"
    pack.write_bytes(content)
    with Client(port) as later:
        assert len(later.logged_in(user).mail("INBOX")) == 3
        assert later.ok("SEARCH UNSEEN").numbers() == []
    site.vault.rename(site.folder / "away")
    refused = client.ask("FETCH 2 BODY[]")
    assert (refused.status, refused.text[:13]) == ("NO", "[UNAVAILABLE]")
    assert str(site.folder) not in refused.text


def test_a_locked_catalog_is_an_outage_that_takes_one_line_of_the_log(
    site, stepper, user, connect, monkeypatch, caplog
):
    bring_in(stepper, user, [found(raw := message(), "INBOX")])
    client = connect().logged_in(user, folder="INBOX")
    with locked(site.archive.catalog, monkeypatch):
        refused = client.ask("FETCH 1 BODY[]")
    assert (refused.status, refused.text[:13], refused.fetched()) == ("NO", "[UNAVAILABLE]", {})
    logged = [(one.message, bool(one.exc_info)) for one in caplog.records if one.levelname == "ERROR"]
    assert logged == [("the catalog cannot be used: another process holds its write lock", False)]
    assert client.ok("FETCH 1 BODY[]").fetched()[1]["BODY[]"] == raw
