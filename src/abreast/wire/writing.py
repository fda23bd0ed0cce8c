"""What goes back to the provider: results, user messages, and batches as their children."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from abreast.core.calls import Call, Result
from abreast.wire.arguments import stand_in
from abreast.wire.data import Data, clean, scrub
from abreast.wire.formats import format_named
from abreast.wire.formats.base import Format
from abreast.wire.reply import FormatName, Message, Reply


def render(reply: Reply, results: Sequence[Result]) -> list[Message]:
    """The messages that answer a reply, given one result for each of its calls, in their order."""
    if len(results) != len(reply.calls):
        raise ValueError(f"{len(reply.calls)} calls need as many results, not {len(results)}.")
    return format_named(reply.format).render(reply, results)


def user_message(format: FormatName, text: str) -> Message:
    return format_named(format).user_message(clean(text))


def can_split(reply: Reply, position: int) -> bool:
    """Whether a call may be replaced by its children: no signature and no state on the server covers it."""
    format = format_named(reply.format)
    blocks = [block for message in reply.messages for block in format.blocks(message)]
    places = [at for at, block in enumerate(blocks) if format.call_of(block) is not None]
    if reply.server_held or position >= len(places):
        return False
    at = places[position]
    return not format.is_bound(reply, blocks[at], blocks[at + 1 :])


def split(reply: Reply, children: Mapping[int, Sequence[Call]]) -> Reply:
    """A reply in which the calls at these positions give way to their children, and all else stays as it is."""
    format = format_named(reply.format)
    parents = enumerate(reply.calls)
    calls: list[Call] = []
    messages = []
    for message in reply.messages:
        blocks = []
        for block in format.blocks(message):
            position, parent = next(parents) if format.call_of(block) is not None else (-1, None)
            if family := children.get(position):
                calls += family
                blocks += [_child_block(format, child, block, at == 0) for at, child in enumerate(family)]
            else:
                calls += [parent] if parent else []
                blocks.append(block)
        messages += format.with_blocks(message, blocks) if blocks else [message]
    calls = [call if call.position == at else replace(call, position=at) for at, call in enumerate(calls)]
    return replace(reply, messages=messages, calls=calls)


def _child_block(format: Format, child: Call, parent: Data, first: bool) -> Data:
    arguments = stand_in(child.arguments, child.problem) if child.problem else child.arguments
    block = format.call_block(Call(child.id, format.wire_name(child.name), arguments), parent, first)
    scrub(block)
    return block
