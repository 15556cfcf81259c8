"""The policies, schedules and retention categories of the config as it is now, in words."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evqueues.archive.handle import Archive
from evqueues.config.policy import Policy, Rule
from evqueues.config.server import ServerConfig
from evqueues.formatting import count, timestamp
from evqueues.services.actor import Actor, Right
from evqueues.units import DAY, show_duration, show_size

_AFTER = {"keep": "stays in the mailbox", "shortcut": "is replaced by a shortcut", "delete": "is deleted"}

Terms = list[tuple[str, str]]
"""Each as a heading and its text."""


@dataclass(frozen=True)
class PolicyTerms:
    name: str
    servers: list[str]
    """Those that give it to some mailbox."""
    terms: Terms
    folders: dict[str, Terms]
    """By pattern, what differs there."""


@dataclass(frozen=True)
class ServerTerms:
    name: str
    kind: str
    periods: list[str]
    timezone: str
    in_period: bool
    next_period: str | None
    terms: Terms


@dataclass(frozen=True)
class InForce:
    path: Path
    servers: list[ServerTerms]
    policies: list[PolicyTerms]
    retention: Terms
    expiry_every: str | None


def settings_in_force(archive: Archive, actor: Actor) -> InForce:
    actor.require(Right.ADMINISTRATOR)
    config, now = archive.config, time.time()
    servers = [
        ServerTerms(
            name,
            server.kind,
            list(map(str, server.schedule)),
            str(server.timezone),
            server.period_start(now) is not None,
            timestamp(server.next_period(now)),
            [term for term in _of_server(server) if term[1]],
        )
        for name, server in config.servers.items()
    ]
    policies = [
        PolicyTerms(
            name,
            [its_name for its_name, server in config.servers.items() if name in server.policy_names()],
            [*_of_rule(policy), *_of_policy(policy)],
            {pattern: _differences(policy.entry(pattern), policy) for pattern in policy.folders},
        )
        for name, policy in config.policies.items()
    ]
    retention = [
        (name, _period(one.keep_for) if one.keep_for else "forever") for name, one in config.retention.items()
    ]
    every = config.expiry.every
    return InForce(config.path, servers, policies, retention, _period(every) if every else None)


def _period(seconds: int) -> str:
    """Exact where it is whole days: a rounded retention period would mislead."""
    return count(seconds // DAY, "day") if seconds % DAY == 0 else show_duration(seconds)


def _few(entries: list[str]) -> str:
    return ", ".join(entries[:20]) + (f" and {len(entries) - 20:,} more" if entries[20:] else "")


def _of_server(server: ServerConfig) -> Iterator[tuple[str, str]]:
    yield "Policy", server.policy or "none"
    groups = [
        f"{group} → {rule.policy}" + (f" (retention: {rule.retention})" if rule.retention else "")
        for group, rule in server.groups.items()
    ]
    yield "By group, the first that fits", _few(groups)
    yield "By mailbox", _few([f"{key} → {name}" for key, name in server.mailbox_policies.items()])
    yield "Retention by mailbox", _few([f"{key} → {name}" for key, name in server.mailbox_retention.items()])
    yield "Only", _few(list(server.include))
    yield "Excluded", _few(list(server.exclude))
    yield "Disabled", _few(list(server.disabled))
    yield "Journals, at all times", _few(list(server.journal_mailboxes))


def _of_rule(rule: Rule) -> Iterator[tuple[str, str]]:
    age = "nothing by age" if rule.older_than is None else f"mail older than {_period(rule.older_than)}"
    yield "Takes", "mail of any age" if rule.older_than == 0 else age
    if large := rule.large_items:
        yield "Large mail", f"over {show_size(large.larger_than)}, after {_period(large.older_than)}"
    yield "Unread mail", "is taken" if rule.archive_unread else "is left"
    yield "Flagged mail", "is taken" if rule.archive_flagged else "is left"
    after = _AFTER[rule.after_archive]
    if rule.after_archive == "shortcut" and rule.keep_smaller_than:
        after += f", unless it is smaller than {show_size(rule.keep_smaller_than)}"
    yield "The original", after
    if rule.after_archive == "shortcut" or rule.remove_shortcuts_after is not None:
        lifetime = rule.remove_shortcuts_after
        yield "Shortcuts", "stay" if lifetime is None else f"are removed after {_period(lifetime)}"
    yield "Retention", rule.retention or "forever"


def _of_policy(policy: Policy) -> Iterator[tuple[str, str]]:
    if quota := policy.quota:
        yield (
            "Quota",
            f"keeps {quota.keep_free:.0%} free, with mail older than {_period(quota.never_younger_than)}",
        )
    special = (("Trash", policy.archive_trash), ("Junk", policy.archive_junk))
    if left := [*(name for name, taken in special if not taken), *policy.exclude_folders]:
        yield "Folders left out", _few(left)
    if policy.archive_folder:
        yield "Archived at once", f"what is dragged to {policy.archive_folder}"


def _differences(rule: Rule, usual: Rule) -> Terms:
    same = set(_of_rule(usual))
    return [term for term in _of_rule(rule) if term not in same]
