"""The one writer: applies a job's proposals through a dispatcher, each at most once."""

import json
import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from abreast.core.calls import Call
from abreast.core.errors import AbreastError, InputError
from abreast.core.events import CallFinished, CallStarted, Event
from abreast.core.tools import ToolLike
from abreast.dispatch.dispatcher import Dispatcher
from abreast.dispatch.threads import run_blocking
from abreast.fanout.ceilings import Ceiling, merged
from abreast.fanout.job import Job
from abreast.fanout.proposals import STARTED, Proposal, State, review

_UNKNOWN = "It was started and its end was not recorded, so it may have taken effect. Check by hand."
_DETAIL_LENGTH = 2000


class Owner:
    """`ceilings` add to the job's, or replace those on the same tool, argument and group. `apply` keeps them."""

    def __init__(self, job: Job, dispatcher: Dispatcher | ToolLike, *, ceilings: Sequence[Ceiling] = ()) -> None:
        self._job = job
        self._dispatcher = dispatcher if isinstance(dispatcher, Dispatcher) else Dispatcher(dispatcher)
        self._ceilings = ceilings
        for ceiling in ceilings:
            ceiling.check(self._dispatcher.tools, job.spec.columns)

    def proposals(self, *, approve: Collection[int] = (), reject: Collection[int] = ()) -> list[Proposal]:
        """In the order of their rows, as `apply` would find them with these decisions. Nothing is changed."""
        self._job.refresh()
        query = (
            "SELECT id, p.number, call, state, detail, item, status FROM fanout_proposals AS p "
            "JOIN fanout_items AS i ON i.job = p.job AND i.number = p.number WHERE p.job = ? ORDER BY p.number, id"
        )
        proposals = []
        for id, row, call, state, detail, item, status in self._job.database.run(query, self._job.id):
            tool, arguments = json.loads(call)
            proposals.append(Proposal(id, row, tool, arguments, state, json.loads(detail), json.loads(item), status))
        approve, reject = set(approve), set(reject)
        if unknown := (approve | reject) - {proposal.id for proposal in proposals}:
            raise InputError(f"Job {self._job.id} has no proposal {min(unknown)}. List them first.")
        if both := approve & reject:
            raise InputError(f"Proposal {min(both)} is both approved and rejected. Choose one.")
        for proposal in proposals:
            if proposal.id in reject and proposal.state in STARTED:
                raise InputError(f"Proposal {proposal.id} is {proposal.state}, so it is too late to reject it.")
            if proposal.id in reject or (proposal.id in approve and proposal.state == "rejected"):
                proposal.state = "rejected" if proposal.id in reject else "ready"
        review(proposals, self._dispatcher, merged(self._job.spec.ceilings, self._ceilings), approve)
        return proposals

    async def apply(self, *, approve: Collection[int] = (), reject: Collection[int] = ()) -> list[Proposal]:
        """Run the proposals that are ready or approved, as one turn, and return them all as they then stand."""
        job, name = self._job, os.urandom(8).hex()
        job.database.make_durable()
        with job.changing() as (state, _):
            if state.unfinished:
                raise InputError(
                    f"Job {job.id} has {state.unfinished:,} unfinished items, whose proposals may conflict with these. "
                    "Wait for it, or rerun it."
                )
            # An earlier owner starts nothing from here on, so what is read next stays true.
            state.owner = name
            job.refresh()
            job.revise(replace(job.spec, ceilings=merged(job.spec.ceilings, self._ceilings)))
        proposals = self.proposals(approve=approve, reject=reject)
        rejected = set(reject)
        for proposal in proposals:
            if proposal.id in rejected:
                self._mark(proposal, "rejected", "", name)
        if ready := [proposal for proposal in proposals if proposal.state == "ready"]:
            calls = [Call(f"proposal_{proposal.id}", proposal.tool, proposal.arguments) for proposal in ready]
            await self._dispatcher.run(calls, conversation=job.id, on_event=lambda e: self._hear(e, ready, name))
        return proposals

    def apply_sync(self, *, approve: Collection[int] = (), reject: Collection[int] = ()) -> list[Proposal]:
        return run_blocking(self.apply(approve=approve, reject=reject))

    def _hear(self, event: Event, ready: list[Proposal], name: str) -> None:
        """A proposal is marked as started before its tool is entered. If that fails, the turn stops."""
        if isinstance(event, CallStarted):
            self._mark(ready[event.call.position], "interrupted", _UNKNOWN, name)
        elif isinstance(event, CallFinished):
            proposal, result = ready[event.call.position], event.result
            text = result.text[:_DETAIL_LENGTH]
            if proposal.state == "ready":
                proposal.hold(text)
            elif result.status == "ok":
                self._mark(proposal, "applied", text)
            else:
                self._mark(proposal, "interrupted" if result.status == "interrupted" else "failed", text)

    def _mark(self, proposal: Proposal, state: State, detail: str, as_owner: str | None = None) -> None:
        with self._job.changing() as (job_state, _):
            if as_owner and job_state.owner != as_owner:
                raise AbreastError(f"Another process has taken over job {self._job.id}. Let it finish, and list again.")
            query = "UPDATE fanout_proposals SET state = ?, detail = ? WHERE job = ? AND id = ?"
            self._job.database.run(query, state, json.dumps(detail), self._job.id, proposal.id)
        proposal.state, proposal.detail = state, detail
