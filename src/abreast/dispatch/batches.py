"""Between the calls on the wire and the calls that run: real names, batches split, and merged results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from abreast import wire
from abreast.core.calls import Call, Result, Status
from abreast.core.errors import ToolError
from abreast.dispatch.bridge import TOOL_CALL, entries_of
from abreast.dispatch.chains import Link, has_references
from abreast.dispatch.convoys import Convoy
from abreast.dispatch.toolbox import Toolbox
from abreast.wire.identity import unique_id
from abreast.wire.reply import FormatName, Reply


@dataclass(slots=True)
class Step:
    call: Call
    link: Link | None = None
    convoy: Convoy | None = None


@dataclass(slots=True)
class Unpacked:
    """A reply as it is stored, and the steps that it stands for."""

    reply: Reply
    steps: list[Step]
    merged: dict[int, int]
    """For each batch that stays whole on the wire: its first step's position, and its number of entries."""

    def heading_room(self) -> int:
        """Characters that merging adds to the turn's results."""
        entries = [step.call for first, count in self.merged.items() for step in self.steps[first : first + count]]
        return sum(len(call.name) + 24 for call in entries) + 90 * len(self.merged)

    def answers(self, results: Sequence[Result]) -> list[Result]:
        """One result for each call on the wire."""
        if not self.merged:
            return list(results)
        answers, position = [], 0
        for call in self.reply.calls:
            count = self.merged.get(position, 1)
            answers.append(merge(call, results[position : position + count]) if count > 1 else results[position])
            position += count
        return answers


class Unpacker:
    def __init__(self, toolbox: Toolbox, max_batch: int) -> None:
        self._toolbox = toolbox
        self._max_batch = max_batch

    def steps(self, call: Call, format: FormatName, position: int) -> list[Step]:
        """Fresh calls under their real names: one, or one for each entry of a batch."""
        if call.name != TOOL_CALL or call.problem:
            return [Step(Call(call.id, self._real(call.name, format), call.arguments, call.problem))]
        try:
            entries = entries_of(call, self._max_batch)
        except ToolError as error:
            return [Step(Call(call.id, call.name, call.arguments, str(error)))]
        steps: list[Step] = []
        for index, entry in enumerate(entries):
            arguments = entry.get("arguments", {})
            child_id = wire.child_id(format, call.id, index, arguments) if index else call.id
            link = Link(index, position, arguments, entry.get("for_each")) if has_references(entry) else None
            steps.append(Step(Call(child_id, self._real(entry["name"], format), arguments), link))
        tools = [None if step.link else self._toolbox.find(step.call.name) for step in steps]
        connector = tools[0].connector if tools[0] else None
        if connector and len(steps) > 1 and all(tool and tool.connector == connector for tool in tools):
            convoy = Convoy(connector, position, len(steps))
            for step in steps:
                step.convoy = convoy
        return steps

    def unpack(self, reply: Reply) -> Unpacked:
        steps: list[Step] = []
        children: dict[int, list[Call]] = {}
        merged: dict[int, int] = {}
        taken = {call.id for call in reply.calls}
        for index, call in enumerate(reply.calls):
            parts = self.steps(call, reply.format, len(steps))
            for part in parts[1:]:
                part.call.id = unique_id(reply.format, part.call.id, taken)
            if parts[0].call.name != TOOL_CALL == call.name:
                if self._can_split(reply, index, parts):
                    children[index] = [replace(part.call) for part in parts]
                else:
                    merged[len(steps)] = len(parts)
            steps += parts
        return Unpacked(wire.split(reply, children) if children else reply, steps, merged)

    def _real(self, name: str, format: FormatName) -> str:
        return name if self._toolbox.find(name) else self._toolbox.names(format).from_wire(name)

    def _can_split(self, reply: Reply, index: int, parts: list[Step]) -> bool:
        # A name that we do not know may be one that the provider refuses in a history.
        plain = all(part.link is None and self._toolbox.find(part.call.name) for part in parts)
        return plain and bool(reply.messages) and wire.can_split(reply, index)


def merge(batch: Call, results: Sequence[Result]) -> Result:
    """One result for a whole batch: the counts, then each entry in order."""
    counts = Counter(result.status for result in results)
    lines = [f"{len(results)} calls: " + ", ".join(f"{count} {status}" for status, count in counts.items())]
    lines += [f"[{index}] {result.name}: {result.status}\n{result.text}" for index, result in enumerate(results)]
    status: Status = "ok" if counts.keys() == {"ok"} else "error"
    files = tuple(file for result in results for file in result.files)
    return Result(batch.id, batch.name, status, "\n\n".join(lines), files=files)
