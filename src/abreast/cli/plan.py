"""`abreast plan`."""

import argparse
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from abreast.cli import inputs, options, output
from abreast.cli.settings import load_settings
from abreast.cli.toolbox import open_dispatcher
from abreast.cli.turn_view import relative, resource
from abreast.core.calls import Call
from abreast.core.effects import ANYTHING, FILE
from abreast.core.text import counted, safe_line
from abreast.dispatch.planning import Planned
from abreast.dispatch.timeline import label_of, paint, wrap


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_file(parser)
    options.add_json(parser)
    options.add_settings(parser, *options.TOOLS)


def main(args: argparse.Namespace) -> None:
    settings = load_settings(args)
    reply = inputs.read_reply(args.file)
    with open_dispatcher(settings) as dispatcher:
        planned = dispatcher.plan(reply)
    if args.json:
        output.say_json({"calls": [_as_json(entry, settings.workspace) for entry in planned]})
    else:
        output.say("\n".join(_lines(planned, settings.workspace)))


def _as_json(entry: Planned, root: Path) -> dict[str, Any]:
    call = entry.call
    return {
        "id": call.id,
        "name": call.name,
        "arguments": call.arguments,
        "access": call.effects.access,
        "reads": [resource(name, root) for name in call.effects.reads],
        "writes": [resource(name, root) for name in call.effects.writes],
        "waits_for": [wait.position for wait in entry.waits],
    }


def _lines(planned: list[Planned], root: Path) -> Iterator[str]:
    width, color = output.width(), output.colored()
    digits = len(str(len(planned) - 1))
    depths: list[int] = []
    for entry in planned:
        label = relative(f"{entry.call.position:>{digits}} {label_of(entry.call)}", root)
        yield paint(safe_line(label, width), "bold", color)
        for fact in _facts(entry, root):
            line = safe_line(relative(fact, root), 1000)
            yield from wrap(line, width, digits + 3) if output.stdout().isatty() else [" " * (digits + 3) + line]
        depths.append(1 + max((depths[wait.position] for wait in entry.waits), default=0))
    if planned:
        yield f"\n{counted(len(planned), 'call')} in {counted(max(depths), 'step')}. Nothing was run."
    else:
        yield "The reply asks for no tool call."


def _facts(entry: Planned, root: Path) -> Iterator[str]:
    call = entry.call
    if call.problem:
        yield "will not run: " + safe_line(re.sub(r"^(Denied, and not|Not) run: ", "", call.problem), 200)
    else:
        yield _effects(call, root)
    by_reason: dict[str, list[int]] = {}
    for wait in entry.waits:
        by_reason.setdefault(wait.reason, []).append(wait.position)
    for reason, positions in by_reason.items():
        yield f"waits for {_ranges(positions)}: {reason}"
    if call.ask:
        yield f"needs approval: {call.ask.reason}" + (f" ({call.ask.remedy})" if call.ask.remedy else "")


def _effects(call: Call, root: Path) -> str:
    effects = call.effects
    if effects.access == "barrier":
        return f"barrier: {effects.reason or 'it may write anything'}"
    parts = []
    for verb, names in (("writes", effects.writes), ("reads", effects.reads)):
        shown = dict.fromkeys(resource(name, root).removeprefix(FILE) for name in names)
        if shown:
            parts.append(f"{verb} {'anything' if ANYTHING in names else ', '.join(shown)}")
    return "; ".join(parts) or "touches nothing"


def _ranges(positions: list[int]) -> str:
    """As in "0-4, 6, 7"."""
    runs = ([p for _, p in run] for _, run in groupby(enumerate(positions), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
