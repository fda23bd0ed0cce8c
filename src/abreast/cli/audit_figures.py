"""The audit's figures in words, for the terminal and the page alike."""

import json
from collections.abc import Callable
from typing import NamedTuple

from abreast.audit.bill import Bill
from abreast.core.text import counted, safe_line

POLICIES = {"as_run": "as it ran", "one_by_one": "one by one", "hermes": "Hermes's policy", "abreast": "abreast"}
DECLARE = "If these tools only read, save this and pass it with --config"
_MAX_NAMES = 8
_MAX_DECLARATIONS = 40


class Figure(NamedTuple):
    name: str
    avoidable: str
    whole: str
    share: float


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def quantity(count: float) -> str:
    return f"{count / 1e6:,.1f}M" if count >= 1e6 else f"{count / 1e3:.0f}k" if count >= 1e4 else f"{count:,.0f}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.3f}"


def figures(bill: Bill) -> list[Figure]:
    """What is avoidable, of each thing that the logs record."""
    rows: list[tuple[str, float, float, Callable[[float], str]]] = [
        ("turns", bill.tool_turns - bill.turns_needed, bill.tool_turns, "{:,}".format),
        ("time", bill.seconds_avoidable, bill.seconds, duration),
        ("tokens", bill.tokens_avoidable, bill.tokens, quantity),
        ("money", bill.dollars_avoidable, bill.dollars, dollars),
    ]
    return [Figure(name, show(part), show(whole), part / whole) for name, part, whole, show in rows if whole]


def comparison(*bills: Bill) -> list[list[str]]:
    """Rows of a name and a value for each bill. All are rates, so that sets of unlike sizes compare."""
    rows: dict[str, Callable[[Bill], str]] = {
        "logs": lambda bill: f"{bill.logs:,}",
        "tool turns": lambda bill: f"{bill.tool_turns:,}",
        "of them needed": lambda bill: f"{bill.efficiency:.0%}",
        "of them batched": lambda bill: f"{bill.batched_share:.0%}",
        "calls a turn": lambda bill: f"{bill.tool_calls / max(1, bill.tool_turns):.2f}",
        "time avoidable": lambda bill: _share(bill.seconds_avoidable, bill.seconds),
        "tokens avoidable": lambda bill: _share(bill.tokens_avoidable, bill.tokens),
        "money avoidable": lambda bill: _share(bill.dollars_avoidable, bill.dollars),
    }
    return [[name, *map(show, bills)] for name, show in rows.items()]


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "unknown"


def unseen(bill: Bill) -> str:
    """What unknown tools hide. It stands beside the headline, which would otherwise read as a clean bill."""
    gains = []
    if bill.turns_needed_if_declared < bill.turns_needed:
        gains.append(f"{counted(bill.turns_needed_if_declared, 'turn')} needed")
    if (more := bill.findings_if_declared - bill.findings.total()) > 0:
        gains.append(counted(more, "more finding"))
    calls = bill.unknown_tools.total()
    if not gains and calls * 10 <= bill.tool_calls:
        return ""
    text = f"Unknown tools take {counted(calls, 'call')} and never share a turn."
    return f"{text} Declare those that look like reads to see {' and '.join(gains)}." if gains else text


def declarations(bill: Bill) -> list[str]:
    """Lines of settings that declare the likely reads."""
    keys = [json.dumps(name, ensure_ascii=False) for name, _ in bill.likely_reads.most_common(_MAX_DECLARATIONS)]
    return ["[audit]", *(safe_line(f"{key} = {{ read_only = true }}") for key in keys)] if keys else []


def notes(bill: Bill) -> list[str]:
    """What the figures leave out."""
    lines = []
    if bill.unknown_tools:
        names = [name for name, _ in bill.unknown_tools.most_common()]
        more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
        lines.append(f"Unknown tools count as barriers: {', '.join(names[:_MAX_NAMES])}{more}.")
        lines.append(
            "Declare them with --tools FILE.py, --mcp FILE.json, or --config FILE.toml with lines under [audit] "
            'such as NAME = { read_only = true } or NAME = { writes = "orders/{id}" }.'
        )
    if bill.unpriced_models:
        lines.append(f"No list price is known for {', '.join(list(bill.unpriced_models)[:_MAX_NAMES])}.")
    if bill.set_aside:
        lines.append("Set aside: " + ", ".join(f"{kind} ({count:,})" for kind, count in bill.set_aside.items()) + ".")
    return lines
