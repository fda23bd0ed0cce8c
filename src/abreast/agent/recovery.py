"""Rebuilds the turn that a crash cut short."""

from abreast import wire
from abreast.agent.clarify import CLARIFY
from abreast.agent.encoding import encode, unpack
from abreast.agent.masks import MASK
from abreast.agent.run import Run, Step
from abreast.core.calls import Result
from abreast.core.errors import InputError
from abreast.dispatch.dispatcher import Dispatcher
from abreast.wire.reply import Reply

_IN_FLIGHT = "Interrupted: the process died while this call ran. It may have taken effect: check before trying again."
_KEY_IS_GONE = "Not run: its arguments held a key, which was not stored and is no longer set."


def reply_of(run: Run, step: Step, dispatcher: Dispatcher) -> Reply:
    """The stored reply, once it is certain that the dispatcher will see the same calls in it."""
    messages = unpack(step.packed)
    reply = wire.read(messages if run.format == "openai-responses" else messages[0], run.format)
    reply.messages, reply.stop_reason = messages, step.stop_reason
    position = 0
    for call in reply.calls:
        for stored in step.calls[position : position + 1]:
            # The history holds a stand-in for arguments that were cut off, and nothing may run on that.
            call.id, call.problem = stored.id, stored.problem
        position += len(dispatcher.unpacker.steps(call, run.format, position))
    if position != len(step.calls) or dispatcher.unpacker.unpack(reply).reply.messages != messages:
        raise InputError(f"Run {run.id} has a batch to finish. Resume it with the tools and max_batch that it had.")
    for call in step.calls:
        is_left = call.position not in step.results and call.position not in step.begun
        if is_left and call.name != CLARIFY and not dispatcher.toolbox.find(call.name) and _was_offered(run, call.name):
            raise InputError(f"Run {run.id} has a call to {call.name} to finish. Resume it with the tools that it had.")
    return reply


def _was_offered(run: Run, name: str) -> bool:
    """Each format nests a tool's name differently, and all call it `name`."""
    return encode({"name": wire.Names(run.format, [name]).to_wire(name)})[1:-1] in encode(run.tools)


def known_results(step: Step) -> dict[int, Result]:
    """What must not run again: the calls that finished, and the side effects that began."""
    known = {}
    for call in step.calls:
        if call.position in step.begun:
            known[call.position] = Result(call.id, call.name, "interrupted", _IN_FLIGHT)
        elif MASK.search(encode(call.arguments).decode()):
            known[call.position] = Result(call.id, call.name, "skipped", _KEY_IS_GONE)
    return known | step.results
