"""Shows a run: as it goes, and its bill and unfinished business at the end."""

from pathlib import Path

from abreast.agent.events import AgentEvent, Compacted, Retrying, TurnEnded, TurnStarted
from abreast.agent.run import Run, Step
from abreast.cli.screen import Screen
from abreast.cli.turn_view import LiveBars, Outcome, relative, timeline, waits_among
from abreast.core.calls import Usage
from abreast.core.events import CallStarted, Replied, TextDelta
from abreast.core.text import counted, safe_line, safe_text
from abreast.dispatch.timeline import label_of, seconds


class RunView:
    """Listens to a run. A terminal gets text as it streams; a log gets each turn that called tools, once it is over."""

    def __init__(self, screen: Screen, root: Path) -> None:
        self.bars = LiveBars(screen, root)
        self.has_streamed = False
        self.screen = screen
        self._root = root

    def __call__(self, event: AgentEvent) -> None:
        screen = self.screen
        self.bars(event)
        match event:
            case TextDelta(text) if screen.live:
                self.has_streamed = True
                screen.write(safe_text(text))
            case CallStarted() | Replied():
                screen.end_line()
            case TurnStarted():
                self.bars.reset()
            case TurnEnded(_, step) if step.calls:
                self.bars.reset()
                if step.text.strip() and not screen.live:
                    screen.lines(safe_text(step.text).strip())
                screen.lines(*turn_lines(step, self._root, screen.width, screen.color), "")
            case Retrying(error, delay) if screen.live:
                self.bars.reset()
                screen.remark(safe_line(f"Trying again in {seconds(delay)}. {error}"))
            case Compacted(before, after):
                screen.remark(f"Compacted the history from about {before:,} tokens to {after:,}.")

    def close(self, run: Run, left: list[Outcome]) -> None:
        """The lines that end a command, on standard error."""
        for line in undone_lines(left, self._root):
            self.screen.remark(line, "denied")
        if run.turn_count:
            self.screen.remark(bill(run))


def turn_lines(step: Step, root: Path | None, width: int, color: bool) -> list[str]:
    return timeline(step.outcomes, waits_among(step.calls), root, width, color)


def undone(steps: list[Step]) -> list[Outcome]:
    """The calls that were interrupted, and those that were denied and never made again with success."""
    left: dict[tuple[str, str, str], Outcome] = {}
    for call, result in (outcome for step in steps for outcome in step.outcomes):
        if result.status in ("denied", "interrupted"):
            left[result.status, call.name, repr(call.arguments)] = call, result
        elif result.status == "ok" and left:
            left.pop(("denied", call.name, repr(call.arguments)), None)
    return list(left.values())


def undone_lines(outcomes: list[Outcome], root: Path | None) -> list[str]:
    """A line for each, with the option that would allow it."""
    lines = []
    for call, result in outcomes:
        if result.status == "interrupted":
            if call.effects.safe:
                continue
            advice = "It may have taken effect: check."
        elif call.ask and call.ask.remedy:
            advice = f"It needs approval because {call.ask.reason}. To allow it: {call.ask.remedy}"
        else:
            advice = result.text
        label = safe_line(relative(label_of(call), root), 100)
        lines.append(f"{result.status.capitalize()}: {label}. {safe_line(relative(advice, root), 600)}")
    return list(dict.fromkeys(lines))


def bill(run: Run) -> str:
    parts = [counted(run.turn_count, "turn")]
    if tool_turns := sum(bool(step.calls) for step in run.turns):
        parts.append(f"{counted(run.call_count, 'call')} ({run.call_count / tool_turns:.1f} per tool turn)")
    parts += [tokens(run.usage), dollars(run.cost), f"up to {seconds(run.seconds_saved)} saved against one by one"]
    return f"Run {run.id}: {', '.join(parts)}."


def tokens(usage: Usage) -> str:
    if not usage.total_tokens:
        return "no tokens counted"
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    return counted(usage.total_tokens, "token") + cached


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}"
