"""What the model is told, so that it asks for as much as it can in each turn."""

from abreast.core.effects import FILE
from abreast.core.tools import Tool

GUIDANCE = """\
Each turn is slow and each extra tool call in it is nearly free, so ask for as much as you can in one turn.
- The test: would you still make call B if call A came back empty? If so, ask for both now. Wait only when you need \
A's result to write B.
- Make the calls; do not announce them first.
- Calls take effect in the order you write them, and a side effect is skipped if one that it depends on fails. So put \
edits and the test that checks them in one turn, with reads first.
- Claim a result only after you have seen it. A listing marked as cut is not the whole set.
- Do not delegate what a few calls can do."""


def described(tool: Tool) -> str:
    """The tool's description, with a line on what its calls are independent of."""
    if tool.writes is not None:
        line = f"Independent of calls that do not touch {_names(tool.writes)}; those that do run in order."
    elif tool.read_only or tool.reads is not None:
        line = "Only reads: independent of other reads, so ask for them together."
    elif tool.may_write:
        line = "Independent of calls that touch other things; calls that conflict run in order."
    else:
        line = "Runs alone, after the calls before it."
    return f"{tool.description}\n{line}".lstrip()


def _names(resources: object) -> str:
    names = [resources] if isinstance(resources, str) else resources
    if not isinstance(names, list | tuple) or not names:
        return "what it writes"
    return " or ".join(name.replace(FILE, "the file ") for name in names)
