"""The loop: ask the model, run its calls, and go round until it is done or a limit is reached."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

from abreast import wire
from abreast.agent import turns
from abreast.agent.compaction import Compaction
from abreast.agent.encoding import pack
from abreast.agent.events import Compacted, Retrying
from abreast.agent.failures import ContextOverflowError, ModelError
from abreast.agent.prompt import Prompt
from abreast.agent.run import RunStatus, Step
from abreast.agent.sitting import Sitting
from abreast.agent.window import CHARACTERS_PER_TOKEN
from abreast.wire.reply import Reply

MAX_SETBACKS = 3
"""In a row, of overflows, cut-off replies, or turns that should have given the answer."""


async def drive(sitting: Sitting, message: str | None) -> RunStatus:
    run = sitting.run
    try:
        if run.latest.unfinished:
            await turns.finish(sitting, run.latest)
    finally:
        if message and not run.latest.unfinished:
            sitting.say("user", message)
    setbacks = overflows = 0
    while not (status := _outcome(sitting, setbacks) or _limit(sitting)):
        try:
            if sitting.window.crowded:
                await _compact(sitting)
                continue
            reply = await _turn(sitting)
        except ContextOverflowError as overflow:
            overflows += 1
            if overflows > MAX_SETBACKS or not run.turn_count:
                raise
            sitting.window.learn(overflow)
            continue
        if reply.stop_reason == "refusal":
            run.output = reply.text
            return "refused"
        setbacks, overflows = setbacks + 1 if _is_setback(sitting, reply) else 0, 0
    return status


def _outcome(sitting: Sitting, setbacks: int) -> RunStatus | None:
    """Whether the last turn ended the run. Where the model stopped short, this asks it to go on."""
    run, answer = sitting.run, sitting.agent.answer
    step = run.latest
    if step.kind != "reply":
        return None
    if answer and (call := answer.call_in(step)) and (answer.stands(step) or _limit(sitting)):
        run.output = answer.value(call)
        return "done" if answer.stands(step) else _limit(sitting)
    run.output = None if answer else step.text or None
    if setbacks >= MAX_SETBACKS:
        return "length" if step.stop_reason == "length" else "no_answer"
    if step.calls or step.stop_reason == "pause":
        return None
    if step.stop_reason == "length" and not answer and sitting.meter.turns:
        return _limit(sitting) or "length"
    if step.stop_reason != "length" and not answer:
        run.output = step.text
        return "done"
    if not _limit(sitting):
        sitting.must_answer = answer is not None
        sitting.say("nudge", f"Call {answer.tool.name} to finish." if answer else "You were cut off. Go on from there.")
    return None


def _limit(sitting: Sitting) -> RunStatus | None:
    return sitting.meter.reached(sitting.prompt.tokens)


def _is_setback(sitting: Sitting, reply: Reply) -> bool:
    if reply.stop_reason == "length":
        return True
    answer, calls = sitting.agent.answer, sitting.run.latest.calls
    return answer is not None and reply.stop_reason != "pause" and all(call.name == answer.tool.name for call in calls)


async def _turn(sitting: Sitting) -> Reply:
    answer, forced = sitting.agent.answer, None
    if answer and (sitting.must_answer or sitting.meter.allows_only_one_more(sitting.prompt.tokens)):
        sitting.must_answer = True
        forced = sitting.agent.dispatcher.toolbox.names(sitting.run.format).to_wire(answer.tool.name)
    try:
        return await _with_retries(sitting, partial(turns.ask, sitting, forced))
    except ModelError as error:
        if not forced or error.status != 400 or isinstance(error, ContextOverflowError):
            raise
        # Many models cannot be forced to call a tool, those that think first among them.
        return await _with_retries(sitting, partial(turns.ask, sitting, None))
    finally:
        sitting.must_answer = sitting.must_answer and not forced


async def _with_retries[T](sitting: Sitting, attempt: Callable[[], Awaitable[T]]) -> T:
    failures = 0
    while True:
        try:
            return await attempt()
        except ModelError as error:
            if error.blames_output_cap and sitting.lower_cap():
                continue
            if not error.transient or failures == sitting.agent.model.retries:
                raise
            delay = error.delay(failures)
            sitting.emit(Retrying(error, delay))
        failures += 1
        sitting.check()
        await asyncio.sleep(delay)


async def _compact(sitting: Sitting) -> None:
    before, room = sitting.prompt.tokens, max(int(sitting.window.room), 100)
    compaction = Compaction(sitting.run, room * CHARACTERS_PER_TOKEN, sitting.agent.dispatcher.spills)
    summary = ""
    if request := compaction.request():
        prompt = Prompt(sitting.agent.model, "", [])
        prompt.add(Step("user", request, pack([sitting.agent.model.user_message(request)])))
        summary = await _with_retries(sitting, partial(_summarize, sitting, prompt))
    sitting.say("compaction", compaction.message(summary))
    sitting.window.overflowed = False
    sitting.emit(Compacted(before, sitting.prompt.tokens))


async def _summarize(sitting: Sitting, prompt: Prompt) -> str:
    assembler = wire.Assembler(sitting.run.format)
    try:
        async with aclosing(sitting.send(prompt)) as events:
            async for event in events:
                assembler.feed(event)
    finally:
        sitting.replied(prompt, reply := assembler.finish())
    if reply.stop_reason == "error":
        raise sitting.agent.model.explain(reply.error or "it broke off")
    return reply.text or "(No notes could be made. Read again what you need.)"
