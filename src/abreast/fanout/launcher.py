"""`Fanout`: one sub-agent for each item, as a job that outlives its process."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from abreast.agent.model import Model
from abreast.agent.prices import Price
from abreast.core.errors import InputError
from abreast.core.tools import ToolLike, check_positive
from abreast.dispatch.dispatcher import Dispatcher
from abreast.dispatch.threads import in_thread, run_blocking
from abreast.fanout.branch import Runner
from abreast.fanout.caps import Caps
from abreast.fanout.ceilings import Ceiling
from abreast.fanout.database import Location, open_database
from abreast.fanout.estimate import Projection, Quote, project, quote
from abreast.fanout.items import Items, Source
from abreast.fanout.job import Job, Spec
from abreast.fanout.shift import HEARTBEAT, OnRow, Shift
from abreast.fanout.template import Template

SHORTEST_LEASE = 5 * HEARTBEAT


class Fanout:
    """Branches may use the tools that read. Their other calls become proposals, for an `Owner` to apply.

    Args:
        model: `FORMAT:NAME`, or a `Model`.
        dispatcher: Or just the tools.
        system: Goes before the branches' own instructions.
        ceilings: Kept with each job, and enforced when its proposals are applied.
        store: A SQLite file or a `postgresql://` URL. By default, the store in the user's data folder.
        lease: Seconds of silence after which a process counts as dead, and its branches are taken over.
        for_workers: Whether `abreast worker` may run the jobs, with its own tools and without your hooks.
        meta: JSON data to keep with each job.
    """

    def __init__(
        self,
        model: str | Model,
        dispatcher: Dispatcher | ToolLike = (),
        caps: Caps | None = None,
        *,
        system: str = "",
        ceilings: Sequence[Ceiling] = (),
        store: Location = None,
        lease: float = 10.0,
        for_workers: bool = False,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        if not lease >= SHORTEST_LEASE:
            raise InputError(f"A lease under {SHORTEST_LEASE:g} s would take live workers for dead. Lengthen it.")
        self.model = model if isinstance(model, Model) else Model(model)
        self.dispatcher = dispatcher if isinstance(dispatcher, Dispatcher) else Dispatcher(dispatcher)
        self.caps = caps or Caps()
        self.store = store
        self._runner = Runner(self.model, self.dispatcher, self.caps, system)
        self.proposing = self._runner.proposing
        """The tools whose every call would be a proposal."""
        self._spec = Spec(
            prompt="",
            model=self.model.spec,
            caps=self.caps,
            system=system,
            ceilings=list(ceilings),
            price=self.model.price if isinstance(self.model.price, Price) else None,
            tools=self._runner.tool_names,
            lease=lease,
            server=self.model.host,
            for_workers=for_workers,
            meta=dict(meta or {}),
        )

    def quote(self, items: Source | Job, prompt: str = "", *, encoding: str | None = None) -> Quote:
        """Check the items, and give the most that they can cost. For a job, those that a rerun would run."""
        if isinstance(items, Job):
            count = items.state.unfinished + items.counts["aborted"]
        else:
            count = sum(1 for _ in self._checked(items, replace(self._spec, prompt=prompt), encoding))
        return quote(count, self.caps, self.model.price)

    def submit(self, items: Source, prompt: str, *, sample: int | None = None, encoding: str | None = None) -> Job:
        """Check and store the items, and spend nothing. With `sample`, all but that many start out aborted."""
        check_positive("Fanout", sample=sample)
        spec = replace(self._spec, prompt=prompt)
        return Job.create(open_database(self.store), spec, self._checked(items, spec, encoding), sample)

    def _checked(self, source: Source, spec: Spec, encoding: str | None) -> Iterator[str]:
        items = Items(source, Template(spec.prompt), encoding)
        yield from items
        spec.columns = list(items.columns)
        self._check_ceilings(spec)

    def _check_ceilings(self, spec: Spec) -> None:
        for ceiling in spec.ceilings:
            ceiling.check(self.dispatcher.tools, spec.columns)

    async def work(self, job: Job, on_row: OnRow | None = None) -> Job:
        """Run a job's unfinished items under its caps, or while workers do, wait. `on_row` hears of rows made here."""
        job.refresh()
        while job.state.ended is None:  # A rerun from elsewhere ends the shift, and may bring other caps.
            await Shift(job, self.model, self.dispatcher, on_row=on_row).run(job.spec.caps.concurrency)
            job.refresh()
        return job

    async def run(self, items: Source, prompt: str, *, on_row: OnRow | None = None) -> Job:
        """Submit a job, and work until every item has its row."""
        return await self.work(await asyncio.wrap_future(in_thread(self.submit, items, prompt)), on_row)

    def run_sync(self, items: Source, prompt: str, *, on_row: OnRow | None = None) -> Job:
        return run_blocking(self.work(self.submit(items, prompt), on_row))

    async def sample(self, items: Source, prompt: str, count: int) -> tuple[Job, Projection]:
        """Run `count` items, evenly spread. `rerun` then runs the others."""
        job = await self.work(await asyncio.wrap_future(in_thread(lambda: self.submit(items, prompt, sample=count))))
        return job, project(job)

    def reopen(self, job: Job) -> None:
        """Make a job's aborted items unfinished again, under this object's settings. Its ceilings stay."""
        job.spec.check(self._runner)
        spec = replace(self._spec, prompt=job.spec.prompt, columns=job.spec.columns)
        self._check_ceilings(spec)
        job.reopen(spec, self.model.price)

    async def rerun(self, job: Job, on_row: OnRow | None = None) -> Job:
        """Run only the aborted and unfinished items. The bill goes on adding up, and the deadline starts again."""
        self.reopen(job)
        return await self.work(job, on_row)
