"""An audit entry for each change of the config that bears on how long mail is kept."""

from sqlalchemy import Connection, select

from evqueues.catalog import tables, texts, trail
from evqueues.config.settings import Config
from evqueues.units import DAY, HOUR

BY_CONFIG = "the config file"
_ACTION = "retention_changed"


def rules_of(config: Config) -> dict[str, str]:
    """By their keys in the config. With no category, all is kept for ever whatever the rest says."""
    if not config.retention:
        return {}
    rules: dict[str, str | None] = {
        f"retention.{name}.keep_for": "forever" if one.keep_for is None else f"{one.keep_for / DAY:g} days"
        for name, one in config.retention.items()
    }
    rules["expiry.every"] = f"{config.expiry.every / HOUR:g} hours" if config.expiry.every else None
    rules["smtp.retention"] = config.smtp.retention if config.smtp else None
    for name, policy in config.policies.items():
        rules[f"policies.{name}.retention"] = policy.retention
        rules |= {
            f"policies.{name}.folders.{key}.retention": one.retention for key, one in policy.folders.items()
        }
    for name, server in config.servers.items():
        rules[f"servers.{name}.policy"] = server.policy
        rules |= {
            f"servers.{name}.mailbox_policies.{key}": one for key, one in server.mailbox_policies.items()
        }
        rules |= {
            f"servers.{name}.mailbox_retention.{key}": one for key, one in server.mailbox_retention.items()
        }
        for place, (key, group) in enumerate(server.groups.items(), 1):
            given = " and ".join(filter(None, (group.policy, group.retention)))
            rules[f"servers.{name}.groups.{key}"] = f"{given}, in place {place}"
    return {key: value for key, value in rules.items() if value}


def changes(db: Connection, config: Config) -> list[str]:
    """Since the last entry. The trail itself keeps the rules, so a new catalog sees no change."""
    entry = tables.trail.c
    last = db.scalar(select(entry.detail).where(entry.action == _ACTION).order_by(entry.id.desc()).limit(1))
    before, now = texts.resolve(db, last["rules"]) if last else {}, rules_of(config)
    return [
        f"{key}: {before.get(key, 'not set')} → {now.get(key, 'not set')}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key)
    ]


def note_changes(db: Connection, config: Config) -> None:
    if changed := changes(db, config):
        trail.note(db, BY_CONFIG, _ACTION, changes=changed, rules=rules_of(config))
