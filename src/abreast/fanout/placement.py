"""Places the lanes of jobs on workers, through a DBOS queue.

A lane is a durable workflow that runs one branch after another. An item is not: a queue hands out work by polling,
which would leave a lane idle between any two items.
"""

import asyncio
import os
from collections.abc import Callable, Collection, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from abreast.core.errors import InputError, needs_extra
from abreast.fanout.database import Database

with needs_extra("cluster"):
    from dbos import DBOS, SetEnqueueOptions
    from dbos import error as dbos_errors

_POLL = 0.1

RunLane = Callable[[str], Coroutine[Any, Any, None]]


class Placement:
    """DBOS is one to a process, and so is this. Its methods block."""

    def __init__(
        self, database: Database, name: str, capacity: int, run_lane: RunLane, loop: asyncio.AbstractEventLoop
    ) -> None:
        if os.environ.get("DBOS__CLOUD") == "true":
            raise InputError("DBOS__CLOUD would send this worker to another database and a cloud service. Unset it.")
        DBOS(
            config={
                "name": "abreast",
                "system_database_url": database.url,
                "executor_id": name,
                "application_version": "lanes-1",
                "enable_otlp": False,
                "log_level": "CRITICAL",
                "max_executor_threads": capacity + 8,
                "sys_db_pool_size": 4,
            }
        )

        @DBOS.workflow(name="lane")
        def lane(job: str) -> None:
            asyncio.run_coroutine_threadsafe(run_lane(job), loop).result()

        self._lane = lane
        # A queue has one limit for all its workers, so those of each capacity have a queue of their own.
        queue = f"abreast-lanes-{capacity}"
        DBOS.listen_queues([queue])
        DBOS.launch()
        self._queue = DBOS.register_queue(queue, worker_concurrency=capacity, polling_interval_sec=_POLL)

    def close(self) -> None:
        DBOS.destroy(destroy_registry=True)

    def tend(self, wanted: Mapping[str, int], living: Callable[[str], Collection[str]]) -> None:
        """See that each job has its number of lanes. Every worker does this, so that none is needed for it."""
        present, spent = set(), []
        for lane in DBOS.list_workflows(queue_name=self._queue.name, load_input=False, load_output=False):
            job = (lane.deduplication_id or "").partition(":")[0]
            # DBOS does not notice that an executor has died. The job's own heartbeats do.
            if lane.status == "ENQUEUED" or (lane.status == "PENDING" and lane.executor_id in living(job)):
                present.add(lane.deduplication_id)
            else:
                spent.append(lane.workflow_id)
        if spent:
            DBOS.delete_workflows(spent)
        for job, count in wanted.items():
            for key in (f"{job}:{number}" for number in range(count)):
                if key not in present:
                    with suppress(dbos_errors.DBOSQueueDeduplicatedError), SetEnqueueOptions(deduplication_id=key):
                        self._queue.enqueue(self._lane, job)
