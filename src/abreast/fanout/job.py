"""A job as it is stored: its settings, its state, and a row for each item."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any, Self

from abreast.agent.prices import Price, Pricing
from abreast.core.errors import InputError
from abreast.fanout.caps import Caps
from abreast.fanout.ceilings import Ceiling, merged
from abreast.fanout.database import Database, Location, open_database
from abreast.fanout.ledger import Bill
from abreast.fanout.rows import Row
from abreast.fanout.state import MAX_TAKEOVERS, JobState
lazy from abreast.fanout.branch import Runner

NOT_SAMPLED = "it was not in the sample"

_PAGE = 200


@dataclass(slots=True)
class Spec:
    """What a job was asked to do. It never holds a key."""

    prompt: str
    model: str
    caps: Caps
    system: str = ""
    ceilings: list[Ceiling] = field(default_factory=list)
    price: Price | None = None
    tools: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    lease: float = 10.0
    """Seconds of silence after which a worker's branches are taken over."""
    server: str | None = None
    """The model's host, if it is not the provider's own."""
    for_workers: bool = False
    meta: dict[str, Any] = field(default_factory=dict)
    """The launcher's own JSON data, such as where the tools are."""

    def check(self, runner: Runner) -> None:
        """Whether another process may go on with the job: its items must not go to the wrong server, or lack tools."""
        runner.model.check_follows(self.server, "The job")
        if missing := ", ".join(sorted(set(self.tools) - set(runner.tool_names))):
            raise InputError(f"The job needs the tools {missing:.300}. Pass --tools, --mcp or --workspace.")

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        data = json.loads(text)
        data["caps"], data["price"] = Caps(**data["caps"]), data["price"] and Price(**data["price"])
        data["ceilings"] = [Ceiling(**ceiling) for ceiling in data["ceilings"]]
        return cls(**data)


class Job:
    """A stored job. `state` is as of the last time that this object looked; `refresh` looks again."""

    def __init__(self, database: Database, id: str) -> None:
        """Use `Job.open`, or `Fanout.submit`."""
        self.database = database
        query = "SELECT id FROM fanout_jobs WHERE substr(id, 1, ?) = ? LIMIT 2"
        found = database.run(query, len(id), id) if id.isascii() and id.isalnum() else []
        if len(found) != 1:
            recent = ", ".join(id for (id,) in database.run("SELECT id FROM fanout_jobs ORDER BY created DESC LIMIT 5"))
            hint = f"The latest are: {recent}." if recent else "Check the store."
            raise InputError(
                f"{'Several jobs start with' if found else 'There is no job'} {id!r} in {database.name}. {hint}"
            )
        self.id: str = found[0][0]
        self.refresh()

    @classmethod
    def open(cls, id: str, store: Location = None) -> Self:
        """A job by its id, or the start of it."""
        return cls(open_database(store, create=False), id)

    @classmethod
    def create(cls, database: Database, spec: Spec, items: Iterable[str], sample: int | None = None) -> Self:
        """The job exists only once all its items are in. `spec` is written last, so reading them may complete it."""
        id = os.urandom(6).hex()
        total = _insert(database, id, items)
        with database.transaction():
            database.run("INSERT INTO fanout_states VALUES (?, '', 1)", id)
            state = JobState(total, database.locked_state(id)[1])
            if sample and sample < total:
                # Evenly spread, since files are often sorted by something that bears on the work.
                others = "job = ? AND CAST(number - 1 AS BIGINT) * ? % ? >= ?"
                query = f"UPDATE fanout_items SET status = 'aborted', outcome = ? WHERE {others}"
                database.run(query, _reason(NOT_SAMPLED), id, sample, total, sample)
                state.counts["aborted"] = total - sample
            database.run("UPDATE fanout_states SET state = ? WHERE job = ?", state.to_json(), id)
            database.run("INSERT INTO fanout_jobs VALUES (?, ?, ?)", id, state.started, spec.to_json())
        return cls(database, id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def refresh(self) -> None:
        query = "SELECT spec, state FROM fanout_jobs JOIN fanout_states ON job = id WHERE id = ?"
        spec, state = self.database.run(query, self.id)[0]
        self.spec, self.state = Spec.from_json(spec), JobState.from_json(state)

    @property
    def counts(self) -> dict[str, int]:
        return self.state.counts

    @property
    def bill(self) -> Bill:
        return self.state.ledger.bill

    @property
    def seconds(self) -> float | None:
        """How long the latest round took, once it has ended."""
        return None if self.state.ended is None else self.state.ended - self.state.started

    def rows(self) -> Iterator[Row]:
        """One for each item, in input order, read a page at a time. Unfinished items count as aborted."""
        query = "SELECT number, item, status, outcome FROM fanout_items WHERE job = ? AND number BETWEEN ? AND ?"
        for first in range(1, self.state.total + 1, _PAGE):
            for number, item, status, outcome in sorted(self.database.run(query, self.id, first, first + _PAGE - 1)):
                known = json.loads(outcome) if status else {"reason": "it has not finished"}
                yield Row.from_json(known | {"number": number, "item": json.loads(item), "status": status or "aborted"})

    @contextmanager
    def changing(self) -> Iterator[tuple[JobState, float]]:
        """A transaction in which nobody else can change the job. Yields its state and the time."""
        with self.database.transaction():
            text, now = self.database.locked_state(self.id)
            state = JobState.from_json(text)
            deadline = self.spec.caps.deadline
            if deadline and now >= state.started + deadline and state.ended is None:
                state.close("the deadline passed", halt=True)
            yield state, now
            if state.closed and state.unfinished and not state.running:
                query = "UPDATE fanout_items SET status = 'aborted', outcome = ? WHERE job = ? AND status IS NULL"
                self.database.run(query, _reason(f"not finished: {state.closed}"), self.id)
                state.counts["aborted"] += state.unfinished
            if not state.unfinished and state.ended is None:
                state.ended = now
            query = "UPDATE fanout_states SET state = ?, is_open = ? WHERE job = ?"
            self.database.run(query, state.to_json(), int(state.ended is None), self.id)
        self.state = state

    def stop(self) -> None:
        """Abort what is unfinished, on every worker."""
        with self.changing() as (state, _):
            state.close("the job was stopped", halt=True)

    def reopen(self, spec: Spec, price: Pricing | None) -> None:
        """Start a new round for the aborted and unfinished items, under these settings. Its ceilings stay."""
        with self.changing() as (state, now):
            self.refresh()
            spec = replace(spec, ceilings=merged(self.spec.ceilings, spec.ceilings))
            if price:
                state.ledger.bill.price_unpriced(price)
            query = "UPDATE fanout_items SET status = NULL, outcome = NULL WHERE job = ? AND status = 'aborted'"
            self.database.run(query, self.id)
            self.revise(spec)
            state.counts["aborted"] = state.cursor = state.model_failures = 0
            state.started, state.ended, state.closed, state.halted = now, None, None, False
            state.again, state.takeovers, state.owner = [], {}, None
            state.round += 1

    def revise(self, spec: Spec) -> None:
        """Inside `changing`."""
        self.database.run("UPDATE fanout_jobs SET spec = ? WHERE id = ?", spec.to_json(), self.id)
        self.spec = spec

    def claim(self, state: JobState, name: str) -> tuple[int, Any] | None:
        """Inside `changing`: give a member the next item, if the cap has room for it."""
        if state.closed or name not in state.crew or state.running >= self.spec.caps.concurrency:
            return None
        query = "SELECT number, item, status FROM fanout_items WHERE job = ? AND number = ?"
        while state.again or self._advance(state):
            number, text, status = self.database.run(query, self.id, state.again.pop(0))[0]
            if status or any(number in member.running for member in state.crew.values()):
                continue
            if (deaths := state.takeovers.get(str(number), 0)) <= MAX_TAKEOVERS:
                state.crew[name].running.append(number)
                return number, json.loads(text)
            self.record(state, Row(number, None, "aborted", f"{deaths} workers died while they had it"))
        return None

    def _advance(self, state: JobState) -> bool:
        """Move the next unfinished item to `again`. A range is asked for, so that no planner scans the whole job."""
        query = "SELECT min(number) FROM fanout_items WHERE job = ? AND number BETWEEN ? AND ? AND status IS NULL"
        reach = 1
        while state.cursor < state.total:
            last = min(state.cursor + reach, state.total)
            found = self.database.run(query, self.id, state.cursor + 1, last)[0][0]
            state.cursor, reach = found or last, 2 * reach
            if found:
                state.again.append(found)
                return True
        return False

    def record(self, state: JobState, row: Row) -> None:
        """Inside `changing`. An aborted row keeps its proposals for the record only: a rerun may make them again."""
        outcome = json.dumps(row.as_json() | {"item": None})
        query = "UPDATE fanout_items SET status = ?, outcome = ? WHERE job = ? AND number = ?"
        self.database.run(query, row.status, outcome, self.id, row.number)
        state.counts[row.status] += 1
        state.takeovers.pop(str(row.number), None)
        for proposed in row.proposals if row.status != "aborted" else ():
            state.proposals += 1
            query = "INSERT INTO fanout_proposals VALUES (?, ?, ?, ?, 'ready', '\"\"')"
            self.database.run(
                query, self.id, state.proposals, row.number, json.dumps([proposed.tool, proposed.arguments])
            )


def _insert(database: Database, id: str, items: Iterable[str]) -> int:
    """A transaction for each page, or a slow or long source would lock running jobs out of the store."""
    numbered, total = ((id, number, item) for number, item in enumerate(items, 1)), 0
    try:
        while page := list(islice(numbered, _PAGE)):
            with database.transaction():
                database.run_many("INSERT INTO fanout_items (job, number, item) VALUES (?, ?, ?)", page)
            total += len(page)
    except BaseException:
        if total:
            database.run("DELETE FROM fanout_items WHERE job = ?", id)
        database.close()
        raise
    return total


def _reason(why: str) -> str:
    return json.dumps({"reason": why})
