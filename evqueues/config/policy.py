"""A policy: which mail is archived, and what becomes of the original."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce
from math import inf
from typing import Any, Literal, Self, TypeVar, get_args

from pydantic import Field, PrivateAttr, StrictBool, model_validator

from evqueues.config.fields import Text
from evqueues.config.patterns import covers, may_cover
from evqueues.config.section import Section
from evqueues.config.units import Bytes, Seconds, SecondsOrNever, Share
from evqueues.units import DAY

AfterArchive = Literal["keep", "shortcut", "delete"]
"""From the mildest to the harshest."""

KEEP_ALL = {"after_archive": "keep", "remove_shortcuts_after": None}


class LargeItems(Section):
    larger_than: Bytes
    older_than: Seconds


class QuotaRule(Section):
    keep_free: Share
    never_younger_than: Seconds


class Rule(Section):
    """The keys that a folder can set for itself."""

    older_than: SecondsOrNever = 180 * DAY
    """None, written "never", takes nothing by age."""
    archive_unread: StrictBool = False
    archive_flagged: StrictBool = True
    after_archive: AfterArchive = "keep"
    keep_smaller_than: Bytes | None = None
    """None keeps the messages that are no larger than their shortcuts."""
    large_items: LargeItems | None = None
    remove_shortcuts_after: SecondsOrNever = None
    retention: Text | None = None


AnyRule = TypeVar("AnyRule", bound=Rule)


def _later(one: int | None, other: int | None) -> int | None:
    return None if one is None or other is None else max(one, other)


def milder(rule: AnyRule, other: Rule) -> AnyRule:
    """A rule that replaces or deletes only what both would. One that only copies may copy what it likes."""
    keys: dict[str, Any] = {name: getattr(other, name) for name in Rule.model_fields if name != "retention"}
    keys["remove_shortcuts_after"] = _later(rule.remove_shortcuts_after, other.remove_shortcuts_after)
    if other.after_archive != "keep":
        sizes = [size for size in (rule.keep_smaller_than, other.keep_smaller_than) if size is not None]
        large = None
        if rule.large_items and other.large_items:
            large = LargeItems.model_construct(
                larger_than=max(rule.large_items.larger_than, other.large_items.larger_than),
                older_than=max(rule.large_items.older_than, other.large_items.older_than),
            )
        keys |= {
            "after_archive": min(rule.after_archive, other.after_archive, key=get_args(AfterArchive).index),
            "older_than": _later(rule.older_than, other.older_than),
            "archive_unread": rule.archive_unread and other.archive_unread,
            "archive_flagged": rule.archive_flagged and other.archive_flagged,
            "keep_smaller_than": max(sizes) if len(sizes) == 2 or any(sizes) else None,
            "large_items": large,
        }
    return rule.model_copy(update=keys)


def is_as_mild(rule: Rule, than: Rule) -> bool:
    """Whether a rule replaces and deletes nothing that the other would leave."""
    both = milder(than, rule)
    return all(
        getattr(both, name) == getattr(rule, name) for name in Rule.model_fields if name != "retention"
    )


def _best(patterns: Iterable[str], folder: str) -> str | None:
    best = None
    for pattern in patterns:
        if covers(pattern, folder) and (
            best is None or (covers(best, pattern) and not covers(pattern, best))
        ):
            best = pattern
    return best


def _readings(patterns: Collection[str], folder: str) -> tuple[str | None, list[str]]:
    """The pattern that applies as it is written, and those that might in another spelling."""
    best = _best(patterns, folder)
    spelled = (one for one in patterns if not covers(one, folder) and may_cover(one, folder))
    return best, [one for one in spelled if not best or not may_cover(one, best) or may_cover(best, one)]


class Policy(Rule):
    quota: QuotaRule | None = None
    archive_trash: StrictBool = False
    archive_junk: StrictBool = False
    exclude_folders: tuple[Text, ...] = ()
    folders: dict[Text, Rule] = Field(default_factory=dict)
    archive_folder: Text | None = None

    _periods: Mapping[str, float] = PrivateAttr(default_factory=dict)
    _spared: Mapping[str, tuple[str, ...]] | None = None

    @model_validator(mode="before")
    @classmethod
    def _quota_alone_takes_nothing_by_age(cls, table: Any) -> Any:
        return {"older_than": None} | table if isinstance(table, dict) and table.get("quota") else table

    def learn_periods(self, periods: Mapping[str, float]) -> None:
        """Receive the seconds of each retention category, which decide between two readings of a name."""
        self._periods = periods

    def period(self, category: str | None) -> float:
        return self._periods.get(category or "", inf)

    def sparing(self, folders: Mapping[str, Iterable[str]]) -> Self:
        """This policy, but with nothing replaced or deleted in these folders, given by mistyped pattern."""
        policy = self.model_copy()
        policy._spared = {pattern: tuple(sorted(folders[pattern])) for pattern in sorted(folders)}
        return policy

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        # The digest of the repr shows when mail has to be judged again.
        yield from super().__repr_args__()
        if self._spared is not None:
            yield "spared", self._spared

    def entry(self, pattern: str | None) -> Self:
        """This policy with the keys that an entry of `folders` sets."""
        if pattern is None:
            return self
        rule = self.folders[pattern]
        return self.model_copy(update={key: getattr(rule, key) for key in rule.model_fields_set})

    def rule_for(self, folder: str) -> Rule:
        """This policy with the keys that the matching entry of `folders` sets.

        The first match wins, unless a later one is narrower: "Projects" must not hide "Projects/Legal".
        An entry that matches only in another spelling counts as far as it keeps more.
        """
        best, others = _readings(self.folders, folder)
        rule = reduce(milder, map(self.entry, others), self.entry(best))
        spared = any(folder in names for names in (self._spared or {}).values())
        return rule.model_copy(update=KEEP_ALL) if spared else rule

    def folder_retention(self, folder: str) -> str | None:
        """The category that `folders` gives. An entry that names none does not hide a wider one that does."""
        best, others = _readings(
            [pattern for pattern, rule in self.folders.items() if rule.retention], folder
        )
        written = None if best is None else self.folders[best].retention
        least = self.period(written or self.retention)
        spelled = (self.folders[pattern].retention for pattern in others)
        return max((one for one in spelled if self.period(one) >= least), key=self.period, default=written)

    def excludes(self, folder: str) -> bool:
        return any(may_cover(pattern, folder) for pattern in self.exclude_folders)

    def copying_only(self) -> Self:
        folders = {pattern: rule.model_copy(update=KEEP_ALL) for pattern, rule in self.folders.items()}
        return self.model_copy(update=KEEP_ALL | {"folders": folders})

    def changes_nothing(self) -> bool:
        rules = map(self.entry, (None, *self.folders))
        return all(rule.after_archive == "keep" and rule.remove_shortcuts_after is None for rule in rules)

    def removes_no_more_than(self, other: "Policy") -> bool:
        """Whether this policy surely leaves in a mailbox all that the other leaves."""
        return self.changes_nothing() or (
            all(is_as_mild(self.rule_for(name), other.rule_for(name)) for name in self._named(other))
            and all(map(self.excludes, other.exclude_folders))
            and self.quota in (None, other.quota)
            and self.archive_folder in (None, other.archive_folder)
            and self.archive_trash <= other.archive_trash
            and self.archive_junk <= other.archive_junk
        )

    def keeps_as_long_as(self, other: "Policy") -> bool:
        return all(self.period_in(name) >= other.period_in(name) for name in self._named(other))

    def period_in(self, folder: str) -> float:
        return self.period(self.folder_retention(folder) or self.retention)

    def _named(self, other: "Policy") -> tuple[str, ...]:
        """A folder for each entry of two policies, and one that has none of its own."""
        return ("", *self.folders, *other.folders)
