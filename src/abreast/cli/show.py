"""`abreast show`."""

import argparse
import json
import time
from collections.abc import Iterator

from abreast.agent.run import Run, Summary
from abreast.agent.store import Store
from abreast.cli import options, output
from abreast.cli.remembered import workspace_of
from abreast.cli.run_view import bill, dollars, turn_lines, undone, undone_lines
from abreast.cli.settings import load_settings
from abreast.core.errors import InputError
from abreast.core.text import safe_line, safe_text
from abreast.dispatch.timeline import label_of, paint, seconds
lazy from abreast.cli.audit import write_run_page


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", nargs="?", help="a run's id, or the start of it")
    parser.add_argument("--html", type=options.path, metavar="FILE", help="write the run as one page")
    options.add_json(parser)
    options.add_settings(parser, "store")


def main(args: argparse.Namespace) -> None:
    if args.html and not args.id:
        raise InputError("--html draws one run. Give its id: abreast show ID --html FILE")
    with Store(load_settings(args).store) as store:
        if args.id:
            _show(store.load(args.id), args)
        elif args.json:
            output.say_json([run.as_json() for run in store.runs()])
        elif runs := store.runs():
            output.say("\n".join(_table(runs)))
        else:
            output.say(safe_line(f"There are no runs in {store.path}. Start one with `abreast run TASK`."))


def _show(run: Run, args: argparse.Namespace) -> None:
    if args.html:
        write_run_page(run, args.html)
    if args.json:
        output.say_json(run.as_json())
    else:
        output.say(safe_line(f"Wrote {args.html}") if args.html else "\n".join(_story(run)))


def _table(runs: list[Summary]) -> Iterator[str]:
    """The newest first. A narrow terminal leaves out the figures, to keep the task."""
    width = output.width()
    rows = [("ID", "STATUS", "STARTED", "TURNS", "CALLS", "COST", "TASK")]
    for run in runs:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.created))
        cost = "?" if run.cost is None else dollars(run.cost)
        task = " ".join(run.task[:1000].split())
        rows.append((run.id, run.status, started, str(run.turn_count), str(run.call_count), cost, task))
    for id, status, started, turns, calls, cost, task in rows:
        figures = f"{started:<16}  {turns:>5}  {calls:>5}  {cost:>8}  " if width >= 80 else ""
        yield safe_line(f"{id:<12}  {status:<10}  {figures}{task}", width)


def _story(run: Run) -> Iterator[str]:
    width, color, root = output.width(), output.colored(), workspace_of(run)
    number = 0
    for step in run.steps:
        if step.kind == "user":
            yield paint("\n".join(f"> {line}" for line in safe_text(step.text).splitlines()), "bold", color) + "\n"
        elif step.kind == "compaction":
            yield paint("The history was compacted here.", "dim", color) + "\n"
        elif step.kind == "reply":
            number += 1
            yield paint(f"Turn {number}: the model took {seconds(step.model_seconds)}", "bold", color)
            if step.text.strip():
                yield safe_text(step.text).strip()
            if step.results:
                yield from turn_lines(step, root, width, color)
            for position, call in enumerate(step.calls):
                if position not in step.results:
                    state = "started, no result" if position in step.begun else "no result"
                    yield safe_line(f"{position} ({state}) {label_of(call)}", width)
            yield ""
    if run.output is not None and not isinstance(run.output, str):
        yield json.dumps(run.plain_output, indent=2) + "\n"
    yield from undone_lines(undone(run.steps), root)
    yield safe_line(bill(run))
    yield safe_line(f"On {run.model}; {run.explanation}. {run.error or ''}".strip())
