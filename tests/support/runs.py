"""Whole runs, step by step."""

from evqueues.services import runs
from evqueues.services.actor import operator
from tests.support.mail import message


def use_maildir(site):
    """Let evqueues work on Dovecot's files, while the users go on using IMAP."""
    for key in ("host", "port", "security", "master_user", "password_file"):
        del site.server[key]
    site.server.update(kind="maildir", path=str(site.dovecot.maildir("{mailbox}")))


def run_and_back_up(stepper):
    return stepper.run_now() + stepper.back_up()


def sync(stepper, server="mail"):
    runs.synchronize(stepper.site.archive, operator(), server)
    return stepper.drain()


def forget_catalog(site):
    archive = site.archive
    if archive.config.catalog_url:
        with archive.catalog.write() as db:
            db.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    archive.catalog.close()  # An open connection would go on with the deleted file.
    for path in archive.config.data_dir.glob("catalog.db*"):
        path.unlink()


def make_maildir(path):
    for part in ("cur", "new", "tmp"):
        (path / part).mkdir(parents=True)
    (path / "cur" / "1.one.host:2,S").write_bytes(message())
