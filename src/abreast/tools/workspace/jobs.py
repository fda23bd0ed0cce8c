"""Background jobs, and the `process` tool that looks after them."""

import atexit
import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

from abreast.core.calls import Arguments, Output
from abreast.core.effects import READS_ANYTHING, Effects, barrier
from abreast.core.errors import ToolError
from abreast.core.text import safe_line
from abreast.dispatch.context import current_call
from abreast.dispatch.previews import last_lines
from abreast.tools.workspace.command import Command
from abreast.tools.workspace.schema import field, parameters

PROCESS = "process"

MAX_RUNNING = 32
"""For each conversation."""
MAX_ENDED = 200
"""How many ended jobs a workspace remembers."""
MAX_WAIT_SECONDS = 3600
WAIT_SECONDS = 600

_NOTICE_CHARACTERS = 400

DESCRIPTION = "List background jobs, wait for one to end, read its log, or stop it."
PARAMETERS = parameters(
    "action",
    action={"type": "string", "enum": ["list", "wait", "log", "stop"]},
    id=field("string", "Default: the job started last.", maxLength=100),
    timeout=field("number", f"Seconds to wait. Default {WAIT_SECONDS}.", minimum=0, maximum=MAX_WAIT_SECONDS),
    tail=field("integer", "Show only this many last lines.", minimum=1, maximum=10_000),
)


def effects(arguments: Arguments) -> Effects:
    if arguments.get("action") in ("list", "log"):
        return READS_ANYTHING  # It follows the start of any job, whatever that job writes.
    # It stands for the job's end: what follows sees the job's work, and a failed job skips later side effects.
    return barrier("it waits for a background job to end")


@dataclass(slots=True, eq=False)
class Job:
    id: str
    title: str
    conversation: str | None
    command: Command
    reported: bool = False

    @property
    def running(self) -> bool:
        return not self.command.ended.done()

    def __str__(self) -> str:
        return f"{self.title}: {self.command.state}"

    def report(self, tail: int | None = None) -> Output:
        self.reported = not self.running
        last_line = f"({self})"
        if tail is None:
            return self.command.log.output(last_line=last_line)
        lines = self.command.log.tail().splitlines()
        cut = [f"(Only the last {tail} lines are shown.)"] if len(lines) > tail else []
        return Output("\n".join([*cut, *lines[-tail:], last_line]))


def name_job(line: str) -> tuple[str, str]:
    """An id and a title. Ids are random, so one from before a restart never means a newer job."""
    job_id = f"job-{os.urandom(3).hex()}"
    words = " ".join(line[:200].split())
    return job_id, f"{job_id} `{words if len(words) <= 80 else words[:77] + '...'}`"


class Jobs:
    """One workspace's jobs. A conversation sees only its own."""

    def __init__(self, warn: Callable[[str], object] | None = None) -> None:
        self._warn = warn or logging.getLogger("abreast").warning
        self._lock = threading.Lock()
        self._jobs: list[Job] = []

    def check_room(self, conversation: str | None) -> None:
        if sum(job.running for job in self._of(conversation)) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} jobs are running already. Wait for one, or stop one, with process.")

    def add(self, job: Job) -> None:
        with self._lock:
            ended = sorted((old for old in self._jobs if not old.running), key=lambda old: not old.reported)
            forgotten = set(ended[:-MAX_ENDED])
            self._jobs = [*(old for old in self._jobs if old not in forgotten), job]
            _WITH_JOBS.add(self)
        job.command.ended.add_done_callback(self._job_ended)

    def _job_ended(self, _: object) -> None:
        with self._lock:
            if not any(job.running for job in self._jobs):
                _WITH_JOBS.discard(self)

    def notices(self, conversation: str | None) -> list[str]:
        """The ends that the model has not heard of. With no conversation, there is no telling whose they are."""
        if conversation is None or not self._jobs:
            return []
        with self._lock:
            news = [job for job in self._of(conversation) if not job.running and not job.reported]
            for job in news:
                job.reported = True
        return [_notice(job) for job in news]

    def close(self) -> None:
        """Stop the running jobs, and warn of each."""
        with self._lock:
            jobs, self._jobs = self._jobs, []
        running = [job for job in jobs if job.running]
        for job in running:
            job.command.stop()
        for job in running:
            job.command.ended.result()
            self._warn(f"Stopped {safe_line(job.title)}, which was still running.")

    async def process(
        self, action: str, id: str = "", timeout: float = WAIT_SECONDS, tail: int | None = None
    ) -> Output:
        jobs = self._of(current_call().conversation)
        if action == "list":
            return Output("\n".join(map(str, jobs)) or "No jobs.")
        job = _choose(jobs, id)
        if action == "stop":
            if job.running:
                job.command.stop()
            await job.command.wait()
        elif action == "wait":
            await job.command.wait(timeout)
        output = job.report(None if tail is None else int(tail))
        if action == "wait" and job.reported:
            output.status = job.command.status
        return output

    def _of(self, conversation: str | None) -> list[Job]:
        return [job for job in self._jobs if job.conversation == conversation]


_WITH_JOBS: set[Jobs] = set()
"""Those with a job that is running."""


@atexit.register
def _close_all() -> None:
    for jobs in list(_WITH_JOBS):
        jobs.close()


if os.name == "posix":
    os.register_at_fork(after_in_child=_WITH_JOBS.clear)  # The jobs stay the parent's.


def _choose(jobs: list[Job], job_id: str) -> Job:
    for job in reversed(jobs):
        if job_id in ("", job.id):
            return job
    known = f"The jobs are: {', '.join(job.id for job in jobs)}." if jobs else "Jobs end when their program does."
    raise ToolError(f"There is no job{f' {job_id!r}' if job_id else ''}. {known}")


def _notice(job: Job) -> str:
    printed = job.command.log.tail().rstrip()
    ending = last_lines(printed, _NOTICE_CHARACTERS)
    lead_in = "Its output:" if ending == printed else "The end of its output (process log has all of it):"
    return f"Background {job}." + (f" {lead_in}\n{ending}" if printed else "")
