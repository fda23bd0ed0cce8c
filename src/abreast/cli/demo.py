"""`abreast demo`."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from abreast.cli import output
from abreast.cli.demo_turn import FILES, LOOKUPS, MESSAGE
from abreast.cli.output import Exit
from abreast.cli.screen import Screen
from abreast.cli.turn_view import LiveBars, timeline
from abreast.dispatch.dispatcher import Dispatcher
from abreast.dispatch.timeline import paint, seconds, wrap
from abreast.dispatch.turn import Turn
from abreast.tools.workspace import workspace

_INTRODUCTION = (
    "One model turn asks for {count} tool calls, to fix two bugs in a temporary folder. The file and shell tools "
    "are real. The three lookups sleep, in place of a remote service."
)


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options."""


async def main(args: argparse.Namespace) -> int:
    _say(_INTRODUCTION.format(count=len(MESSAGE["tool_calls"])))
    with TemporaryDirectory(prefix="abreast-demo-") as folder:
        root = Path(folder).resolve()
        dispatcher = Dispatcher([*LOOKUPS, *workspace(root, allow="all")])
        dispatcher.plan(MESSAGE)  # Loads the parsers, so that the first run does not pay for both.
        slow, slow_outcome = await _play("In order", dispatcher.derive(max_concurrency=1), root, None)
        fast, fast_outcome = await _play("Abreast", dispatcher, root, slow.elapsed)
    same = slow_outcome == fast_outcome
    output.say()
    _say(
        f"{seconds(slow.elapsed)} in order, {seconds(fast.elapsed)} abreast: {slow.elapsed / fast.elapsed:.1f}x. "
        + ("The results and the files are the same." if same else "The results or the files DIFFER.")
    )
    _say("Next: `abreast plan FILE` on a model's response, or `abreast audit LOG` on your agent's logs.")
    return Exit.OK if same and all(result.status == "ok" for result in fast.results) else Exit.FAILED


async def _play(title: str, dispatcher: Dispatcher, root: Path, span: float | None) -> tuple[Turn, list[object]]:
    """Run the turn on fresh files and draw it. Returns it, and all that it told the model or left on disk."""
    for name, text in FILES.items():
        (root / name).write_text(text, encoding="utf-8")
    output.say("\n" + paint(title, "bold", output.colored()))
    bars = LiveBars(Screen(), root)
    with bars.shown():
        turn = await dispatcher.run(MESSAGE, on_event=bars)
    outcomes = list(zip(turn.calls, turn.results, strict=True))
    waits = turn.waits if span else lambda position: []
    output.say("\n".join(timeline(outcomes, waits, root, output.width(), output.colored(), span)))
    return turn, [turn.messages, *((root / name).read_bytes() for name in FILES)]


def _say(paragraph: str) -> None:
    output.say("\n".join(wrap(paragraph, min(output.width(), 100))))
