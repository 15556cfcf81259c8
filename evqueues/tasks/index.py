"""The task of the index queue."""

from evqueues.archiving.job import Job
from evqueues.keeping.retention import note_archiving_days
from evqueues.queues import Message
from evqueues.storing.index_home import stand_by_unless_home
from evqueues.storing.indexing import index_items
from evqueues.tasks.common import register


def _index(job: Job) -> None:
    stand_by_unless_home(job)
    # Every new item passes through the index's queue. The turn notes them too, but only if it gets to its end.
    note_archiving_days(job.archive)
    index_items(job)


register(Message.INDEX_ITEMS, _index)
