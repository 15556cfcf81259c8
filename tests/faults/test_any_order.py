"""No order of messages, user's actions, operator's mistakes, backups and kills loses, doubles or strands mail."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import select

from evqueues import queues
from evqueues.catalog import mailboxes
from evqueues.catalog.tables import removals
from evqueues.jobs.execute import dispatch
from evqueues.model import FLAGGED, PENDING_MARK, SEEN
from evqueues.recovery.verify import verify
from evqueues.services import runs
from evqueues.services.actor import operator
from evqueues.services.mailboxes import confirm
from evqueues.services.requests import ask_to_restore
from evqueues.storage.backup import external
from evqueues.units import DAY, HOUR, MINUTE
from tests.support.crash import Fuse, watch_steps
from tests.support.disk import write_tree
from tests.support.mail import message
from tests.support.moments import Recording
from tests.support.seed import SEED
from tests.support.world import INDEX, World, whole_in

QUEUES = [name for name in queues.names(["mail"]) if name != INDEX]
ANY = st.integers(0, 11)
FOLDERS = st.sampled_from(["INBOX", "Work", "Filed"])
FLAGS = st.sampled_from([(SEEN,), (SEEN, FLAGGED), (SEEN, "$Label1"), ()])
DEEDS = st.tuples(st.sampled_from(["move", "copy", "flag", "delete"]), ANY, FOLDERS, FLAGS)

SPELLINGS = st.sampled_from(["Board", "board ", "INBOX.Board", "Board\N{NO-BREAK SPACE}", "/Board/"])
JUMP = 4 * 366 * DAY


class Mailbox(RuleBasedStateMachine):
    """The model is what the user has made of the mailbox. Whether a message is a shortcut is no part of it."""

    def __init__(self, world, fuse, listeners):
        super().__init__()
        self.world, self.fuse, self.listeners = world, fuse, listeners
        self.user, self.stepper, self.redis = world.user, world.stepper, world.stepper.redis
        self.deletes = world.site.policy["after_archive"] == "delete"
        self.model = Counter()
        self.blurred = set()
        """Messages that the user touched while they were being exchanged. They must only not be lost."""
        self.restored, self.stored, self.sent, self.backup = set(), set(), [], None
        self.untouchable = set()
        """Messages that are young or in the excluded folder."""
        self.jumped, self.server_backup = 0, None
        self.renumbered, self.mail_has_left = False, self.deletes
        self.sound_config = {
            "after_archive": world.site.policy["after_archive"],
            "exclude_folders": ["Board"],
        }

    def place(self, mail):
        raw = self.world.site.archive.read(mail.item)[1] if mail.item else mail.raw
        return raw, mail.folder, mail.flags - {PENDING_MARK}

    @initialize(stage=st.integers(0, 2))
    def begin(self, stage):
        """With mail that is asked for, stored, or due for release."""
        for folder in ("INBOX", "INBOX", "Work"):
            self.deliver(folder)
        self.world.ask_to_archive()
        for step in (lambda: self.world.drain("storage.backup"), self.world.back_up)[:stage]:
            step()

    @rule(folder=FOLDERS)
    def deliver(self, folder):
        self.world.ahead += 1
        self.world.deliver(raw := message(), folder=folder)
        self.model[raw, folder, frozenset([SEEN])] += 1

    @rule(young=st.booleans())
    def deliver_what_must_stay(self, young):
        folder, age = ("INBOX", 1) if young else ("Board", 400)
        self.world.deliver(raw := message(), folder=folder, age=age)
        self.model[raw, folder, frozenset([SEEN])] += 1
        self.untouchable.add(raw)

    @rule(to=st.sampled_from([-JUMP, 0, JUMP]))
    def the_clock_is_set(self, to):
        self.world.ahead += to - self.jumped
        self.jumped = to

    @rule(spelling=SPELLINGS, keeps=st.booleans())
    def the_config_is_edited(self, spelling, keeps):
        edit = {"exclude_folders": [spelling]} | ({"after_archive": "keep"} if keeps else {})
        self.world.site.configure(policy=self.sound_config | edit)

    @rule(order=st.lists(ANY, min_size=1, max_size=4))
    def the_list_is_cut_short_for_a_while(self, order):
        listing = self.world.site.folder / "mailboxes"
        for names in ("", self.user.name):
            listing.write_text(names)
            runs.synchronize(self.world.site.archive, operator(), "mail")
            self.workers_take_messages_in_any_order(order)

    @rule()
    def the_server_is_backed_up_or_put_back(self):
        """With its list of UIDs, so that it gives some of them out again."""
        world, home = self.world, self.world.site.dovecot.maildir(self.user.name)
        if self.server_backup is None:
            exchanged = {place[0] for place in Counter(map(self.place, self.user.mail())) - self.model}
            files = Recording(world, lambda: None).moments[0].dovecot
            self.server_backup = files, self.model.copy(), exchanged
            return
        (files, model, exchanged), self.server_backup = self.server_backup, None
        write_tree(home, files, world.site.dovecot.own)
        self.mail_has_left = True
        self.model, self.blurred = model, self.blurred | exchanged | self.restored
        there = set(self.user.raws())
        world.owed &= there | world.tape | whole_in(world.replica)
        self.untouchable &= there

    @rule(deed=DEEDS)
    def user_acts(self, deed):
        self.do(deed)

    def do(self, deed):
        """Gives the message that it was done to."""
        what, which, folder, flags = deed
        if not (seen := self.user.mail()):
            return None
        mail, places = seen[which % len(seen)], Counter(map(self.place, seen))
        raw, _, had = place = self.place(mail)
        if raw in self.untouchable:
            return None
        if any(one[0] == raw for one in places - self.model) or (what == "delete" and raw in self.restored):
            self.blurred.add(raw)
        if what != "copy":
            self.model -= Counter([place])
        if what == "delete":
            self.user.delete(mail)
            self.mail_has_left = True
            if raw not in self.user.raws() and raw not in self.world.tape | whole_in(self.world.replica):
                self.world.owed -= {raw}
        elif what == "flag":
            self.user.flag(mail, *flags, *(mail.flags & {PENDING_MARK}))
            self.model[raw, mail.folder, frozenset(flags)] += 1
        else:
            self.user.move(mail, folder, keep=what == "copy")
            self.model[raw, folder, had] += 1
        return raw

    @rule(which=ANY)
    def user_asks_to_restore(self, which):
        if items := sorted(self.stored):
            raw = items[which % len(items)]
            self.restored.add(raw)
            if self.deletes or not any(place[0] == raw for place in self.model):
                self.blurred.add(raw)  # It comes back to where it last was.
            archive = self.world.site.archive
            stored = (item["id"] for item in self.stepper.items() if item["state"] != "pending")
            ask_to_restore(archive, [one for one in stored if archive.read(one)[1] == raw])

    @rule()
    def uidvalidity_changes(self):
        self.world.renumber()
        self.renumbered = True

    @rule()
    def run_now(self):
        self.world.ask_to_archive()

    @rule(seconds=st.sampled_from([MINUTE, 2 * HOUR]))
    def tick(self, seconds):
        self.world.ahead += seconds
        self.world.tick()

    def waiting(self):
        dispatch(self.world.site.archive, self.stepper.publisher)
        found = [(queue, entry) for queue in QUEUES for entry in self.redis.lrange(queue, 0, -1)]
        self.sent += [one for one in found if one not in self.sent]
        return found

    @rule(order=st.lists(ANY, min_size=1, max_size=4))
    def workers_take_messages_in_any_order(self, order):
        for which in order:
            if waiting := self.waiting():
                queue, entry = waiting[which % len(waiting)]
                self.redis.lrem(queue, 1, entry)
                self.redis.rpush(queue, entry)
                self.stepper.step({INDEX, *QUEUES} - {queue})

    @rule(which=ANY)
    def a_message_comes_again(self, which):
        self.waiting()
        if self.sent:
            self.redis.rpush(*self.sent[-1 - which % len(self.sent)])

    @rule(which=ANY)
    def a_message_is_dropped(self, which):
        if waiting := self.waiting():
            queue, entry = waiting[which % len(waiting)]
            self.redis.lrem(queue, 0, entry)

    @rule(at=st.integers(0, 15))
    def a_worker_is_killed(self, at):
        self.fuse.kills(self.world.drain, at, lambda step: step == "after a commit" or _is_a_change(step))
        self.world.ahead += MINUTE

    @rule(at=st.integers(0, 3), deed=DEEDS)
    def user_acts_while_a_worker_does(self, at, deed):
        changes = []

        def meddle(step):
            if step.startswith("before") and _is_a_change(step):
                changes.append(step)
                if len(changes) == at + 1:
                    self.blurred.add(self.do(deed))

        self.listeners.append(meddle)
        try:
            self.world.drain()
        finally:
            self.listeners.clear()

    @rule(succeeds=st.booleans(), pause=st.booleans())
    def a_backup_begins_or_ends(self, succeeds, pause):
        """A replica's disk goes away, or comes back."""
        world, away = self.world, self.world.disk / "unmounted"
        if (archive := world.site.archive).replica:
            world.tape |= whole_in(world.replica)
            self.backup = away.rename(world.replica) and None if self.backup else world.replica.rename(away)
        elif not self.backup:
            self.backup = external.begin(archive, hooks=True, pause=pause), whole_in(world.site.vault)
        else:
            (begun, copied), self.backup = self.backup, None
            if succeeds:
                world.tape = frozenset(copied)
                external.commit(archive, begun, "a test")
            else:
                external.end(archive, begun.id)

    @invariant()
    def nothing_is_lost(self):
        self.world.check_nothing_is_lost()
        before, self.stored = self.stored, whole_in(self.world.site.vault)
        assert before <= self.stored
        assert not self.untouchable or self.untouchable <= set(self.user.raws()), "taken against the policy"
        assert not self.world.site.archive.catalog.rows(select(removals)), "expired early"

    @invariant()
    def the_person_is_confirmed(self):
        self.confirm_if_asked()

    def confirm_if_asked(self):
        """Nothing tells a renumbered mailbox that lacks its known mail from a new person's. No other is in doubt."""
        archive = self.world.site.archive
        with archive.catalog.read() as db:
            mailbox = mailboxes.active(db, "mail", self.user.name)
        if asked := bool(mailbox and mailbox.unconfirmed):
            assert self.renumbered and self.mail_has_left, "taken for somebody else's"
            confirm(archive, operator(), "mail", self.user.name, same_person=True)
        return asked

    def teardown(self):
        if self.backup:
            self.a_backup_begins_or_ends(succeeds=False, pause=False)
        self.the_clock_is_set(0)
        self.world.site.configure(policy=self.sound_config)
        self.world.let_time_pass()
        self.world.ask_to_archive()
        self.world.let_time_pass()
        if self.confirm_if_asked():
            self.world.ask_to_archive()
            self.world.let_time_pass()
        self.nothing_is_lost()
        self.world.on_the_server()
        seen = self.user.mail()
        places = Counter(map(self.place, seen))
        assert not self.unexplained(places - self.model), "doubled"
        if not self.deletes:
            # A restore takes an original beside a shortcut for the work of an earlier try.
            beside = {place[:2] for place in places if place[0] in self.restored}
            assert not self.unexplained(one for one in self.model - places if one[:2] not in beside), (
                "missing"
            )
        due = [mail for mail in seen if not mail.item and SEEN in mail.flags and FLAGGED not in mail.flags]
        assert not [
            (mail.folder, mail.uid) for mail in due if mail.raw not in self.restored | self.untouchable
        ], "not archived"
        assert set(self.stepper.states()) <= {"archived"}
        assert verify(self.world.site.archive).damage == []

    def unexplained(self, places):
        return [(raw[60:80], *rest) for raw, *rest in places if raw not in self.blurred]


def _is_a_change(step):
    return any(f"Session.{name}(" in step for name in ("mark", "append", "remove"))


@pytest.mark.parametrize(
    ("after_archive", "replica", "examples"),
    [
        ("shortcut", False, 4),
        pytest.param("shortcut", False, 40, marks=pytest.mark.long),
        pytest.param("shortcut", True, 20, marks=pytest.mark.long),
        pytest.param("delete", False, 20, marks=pytest.mark.long),
    ],
)
def test_any_order(stepper, monkeypatch, after_archive, replica, examples):
    machine = seed(SEED + examples)(machines(stepper, monkeypatch, after_archive, replica))
    # Shrinking would take hours at a second or two for each example.
    limits = {"max_examples": examples, "stateful_step_count": 40, "phases": [Phase.generate]}
    quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(machine, settings=settings(**limits, **quiet))


def test_each_of_an_operators_mistakes_with_a_whole_run_after_it(stepper, monkeypatch):
    """A few random examples reach only some of them, and seldom with work going on."""
    box = machines(stepper, monkeypatch, "shortcut", False)()
    box.begin(stage=2)
    for mistake in (
        box.the_server_is_backed_up_or_put_back,
        lambda: box.the_config_is_edited("Board\N{NO-BREAK SPACE}", keeps=False),
        box.the_server_is_backed_up_or_put_back,
        lambda: box.the_clock_is_set(-JUMP),
        lambda: box.the_clock_is_set(JUMP),
        lambda: box.the_clock_is_set(0),
        lambda: box.the_list_is_cut_short_for_a_while([0, 0, 0]),
    ):
        mistake()
        box.deliver("INBOX")
        for young in (True, False):
            box.deliver_what_must_stay(young)
        box.run_now()
        for step in (box.world.drain, box.world.back_up, box.world.drain, lambda: box.tick(2 * HOUR)):
            step()
        box.world.drain()
        box.nothing_is_lost()
    box.teardown()


@pytest.mark.parametrize("deleted", [True, False], ids=["under_a_new_uid", "in_place"])
def test_the_server_is_put_back_to_before_a_restore(stepper, monkeypatch, deleted):
    """The folder's count is the same, but an original has its pending mark again."""
    box = machines(stepper, monkeypatch, "shortcut", False)()
    box.begin(stage=1)
    box.the_server_is_backed_up_or_put_back()
    box.nothing_is_lost()
    raws = box.user.raws()
    if deleted:
        box.user_acts(("delete", 0, None, None))
    for raw in reversed(raws):  # The deleted one last, so that no scan sees its new UID.
        box.user_asks_to_restore(sorted(raws).index(raw))
        box.world.drain()
    assert [(mail.item, mail.pending) for mail in box.user.mail()] == [(None, False)] * 3
    box.the_server_is_backed_up_or_put_back()
    if deleted:
        for mail in box.user.mail()[1:]:
            box.user.flag(mail, SEEN)  # Their marks would give the folder away.
    assert any(mail.pending for mail in box.user.mail())
    box.teardown()
    assert box.user.raws() == raws


def machines(stepper, monkeypatch, after_archive, replica):
    """Gives a function that starts a machine afresh."""
    world, listeners = World(stepper, monkeypatch), []
    storage = {"replica": world.replica if replica else None, "batch_size": 2}
    world.open_mailbox()
    (world.site.folder / "mailboxes").write_text(world.user.name)
    world.site.configure(
        server={"mailboxes": [], "mailboxes_file": "mailboxes"},
        policy={"after_archive": after_archive, "exclude_folders": ["Board"], "retention": "usual"},
        storage=storage,
        retention={"usual": {"keep_for": "3y"}},
        expiry={"every": "1h"},
    )
    world.tick()
    world.drain()
    start = Recording(world, lambda: None)
    fuse = Fuse(monkeypatch)
    watch_steps(monkeypatch, lambda step: [listener(step) for listener in listeners])

    def machine():
        start.go_back_to(start.moments[0])
        return Mailbox(world, fuse, listeners)

    return machine


@pytest.fixture
def catalog_url():
    """Each example starts from a copy of the catalog's file."""
