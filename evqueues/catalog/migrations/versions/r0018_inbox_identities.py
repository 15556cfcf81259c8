"""An index that finds the archives whose inboxes have one UIDVALIDITY."""

from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.create_index("ix_mailboxes_identity", "mailboxes", ["identity"])
