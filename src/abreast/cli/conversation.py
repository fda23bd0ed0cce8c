"""What `run` and `resume` share: drive the agent, take follow-ups, and turn the outcome into an exit status."""

import argparse
import asyncio
import json
import shlex
import signal
from contextlib import suppress
from typing import Any

from abreast.agent.agent import Agent
from abreast.agent.limits import Limits
from abreast.agent.model import Model
from abreast.agent.run import Run
from abreast.agent.store import Store
from abreast.cli import inputs, loop, output
from abreast.cli.output import Exit
from abreast.cli.prompts import Person
from abreast.cli.run_view import RunView, undone
from abreast.cli.screen import Screen, on_interrupt, person_is_there
from abreast.cli.settings import Settings
from abreast.cli.toolbox import open_dispatcher
from abreast.core.errors import AbreastError, InputError
from abreast.core.text import safe_text
from abreast.fanout.delegate import delegation

_SYSTEM = "You work in the folder {folder}, through the tools given. End with a brief account of the outcome."
_LIMITS = ("max_turns", "max_tokens", "max_cost", "timeout")


def converse(
    args: argparse.Namespace, settings: Settings, meta: dict[str, Any], message: str | None, run_id: str | None = None
) -> int:
    """Start a run with `message` as its task, or resume one with it."""
    model = Model(settings.required_model(), base_url=settings.base_url, context_window=settings.context_window)
    screen = Screen()
    person = Person(screen) if person_is_there() else None
    view = RunView(screen, settings.workspace)
    on_one_terminal = screen.live and output.stdout().isatty()
    follow_ups = bool(person) and on_one_terminal and not (args.json or args.once)
    with Store(settings.store) as store, open_dispatcher(settings, extra=[delegation()], approve=person) as dispatcher:
        agent = Agent(
            model,
            dispatcher,
            system=settings.system or _SYSTEM.format(folder=settings.workspace),
            store=store,
            limits=Limits(settings.max_turns, settings.max_tokens, settings.max_cost, settings.max_time),
            ask=person.clarify if person else None,
        )
        run, first, signals = loop.run(_drive(agent, view, meta, message, run_id, follow_ups))
        left = undone(run.steps[first:])
        screen.end_line()
        if args.json:
            output.say_json(run.as_json())
        elif run.output and not (on_one_terminal and view.has_streamed):
            output.say(safe_text(str(run.output)))
        view.close(run, left)
        if run.status != "done":
            output.warn(_what_now(run, settings, store))
        # A job that was allowed a tool of a server that did not start has not done its work, whatever the model says.
        lacking = settings.mcp and any(n.startswith("mcp__") and n not in dispatcher.tools for n in settings.allow_tool)
    return _exit_status(run, not lacking and all(call.effects.safe for call, _ in left), signals)


async def _drive(
    agent: Agent, view: RunView, meta: dict[str, Any], message: str | None, run_id: str | None, follow_ups: bool
) -> tuple[Run, int, list[int]]:
    """Returns the run, the first step that this command answers for, and the signals that ended it."""
    first = None
    while True:
        active = agent.start(message, resume=run_id, on_event=view, meta=meta)
        run, run_id = active.run, active.run.id
        first = _first_step(run, message) if first is None else first
        # The run keeps the error, which is told at the end with the way to go on.
        with on_interrupt(active.stop) as signals, view.bars.shown(), suppress(AbreastError):
            await active
        goes_on = follow_ups and run.status in ("done", "stopped") and set(signals) <= {signal.SIGINT}
        if not (goes_on and (message := await _follow_up(view.screen, run))):
            return run, first, signals


def _first_step(run: Run, message: str | None) -> int:
    """Going on with a task answers for all of it: after a crash, nobody has been told what was denied."""
    if not run.steps or (message and not run.latest.unfinished):
        return len(run.steps)
    return max(at for at, step in enumerate(run.steps) if step.kind == "user")


async def _follow_up(screen: Screen, run: Run) -> str | None:
    screen.lines("")
    stopped = "Stopped. " if run.status == "stopped" else ""
    reading = asyncio.create_task(screen.read_line(f"{stopped}Follow up, or press Enter to leave\n> "))
    with on_interrupt(reading.cancel):
        await asyncio.wait([reading])
    return None if reading.cancelled() else reading.result()


def _what_now(run: Run, settings: Settings, store: Store) -> str:
    cause = run.error or f"The run is not done: {run.explanation}."
    with suppress(AbreastError):  # A store that failed may not hold the run.
        store.load(run.id)
        words = ["abreast", "resume", run.id, *(["--store", settings.store] if settings.store else [])]
        return f"{cause} To go on: {shlex.join(words)}"
    return cause


def _exit_status(run: Run, complete: bool, signals: list[int]) -> int:
    if run.status == "stopped":
        return 128 + signals[0] if signals else Exit.STOPPED
    if run.status in _LIMITS:
        return Exit.LIMIT
    if run.status != "done":
        return Exit.FAILED
    return Exit.OK if complete else Exit.INCOMPLETE


def text_of(argument: str | None) -> str | None:
    """A task or message. `-` is standard input."""
    if argument != "-":
        return argument
    data = inputs.read(argument)
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8, or UTF-16 as PowerShell writes it.
    except UnicodeDecodeError as error:
        raise InputError(f"Standard input is not UTF-8 text (see byte {error.start:,}). Save it as UTF-8.") from None
