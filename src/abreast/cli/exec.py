"""`abreast exec`."""

import argparse
from asyncio import CancelledError
from contextlib import suppress
from pathlib import Path

from abreast.cli import inputs, loop, options, output
from abreast.cli.output import Exit
from abreast.cli.prompts import Person
from abreast.cli.screen import Screen, on_interrupt, person_is_there
from abreast.cli.settings import load_settings
from abreast.cli.toolbox import open_dispatcher
from abreast.cli.turn_view import LiveBars, relative, timeline
from abreast.core.text import safe_line, safe_text
from abreast.dispatch.dispatcher import Dispatcher
from abreast.dispatch.timeline import label_of, paint
from abreast.dispatch.turn import Turn
from abreast.wire.reply import Reply

_RESULT_FIELDS = ("id", "name", "status", "text", "started", "finished")


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_file(parser)
    options.add_json(parser)
    options.add_settings(parser, *options.TOOLS)


def main(args: argparse.Namespace) -> int:
    settings = load_settings(args)
    screen = Screen()
    reply = inputs.read_reply(args.file)
    with open_dispatcher(settings, approve=Person(screen) if person_is_there() else None) as dispatcher:
        return loop.run(_play(dispatcher, reply, screen, settings.workspace, args.json))


async def _play(dispatcher: Dispatcher, reply: Reply, screen: Screen, root: Path, as_json: bool) -> int:
    """It prints the results before the loop shuts down, which a tool that ignores cancellation can hold up."""
    bars = LiveBars(screen, root)
    with on_interrupt(lambda: turn.stop()) as signals, bars.shown(), suppress(CancelledError):
        turn = dispatcher.start(reply, on_event=bars)
        await turn
    screen.end_line()
    if as_json:
        results = [{field: getattr(result, field) for field in _RESULT_FIELDS} for result in turn.results]
        output.say_json({"messages": turn.messages, "results": results})
    else:
        _show(turn, root)
    return 128 + signals[0] if signals else Exit.OK


def _show(turn: Turn, root: Path) -> None:
    width, color = output.width(), output.colored()
    if turn.text.strip():
        output.say(safe_text(turn.text).strip() + "\n")
    outcomes = list(zip(turn.calls, turn.results, strict=True))
    for call, result in outcomes:
        output.say(paint(safe_line(relative(f"{call.position} {label_of(call)}", root), width), "bold", color))
        output.say("".join(f"  {line}\n" for line in safe_text(result.text).splitlines()))
    output.say("\n".join(timeline(outcomes, turn.waits, root, width, color)) if outcomes else "No tool was called.")
