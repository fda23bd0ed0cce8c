"""The wire's costs: a call, an event, a 5 MB argument, and a history of 100,000 messages."""

import gc
import json
from collections.abc import Callable

from abreast import testing, wire
from abreast.core.calls import Result
from abreast.testing import Use
from abreast.wire.history import read_history
from abreast.wire.repair import repair
from bench.harness import figure, heading, median_of, save

LINEAR = 15
"""Ten times the input may cost this many times as much: quadratic work would cost a hundred."""
CODE = 'if (a) { print("}\\n"); }'
"""Each delta of it ends in a brace, which makes a scanner look at all that came before."""
MARK = "@"


def cpu(work: Callable[[], object], repeats: int = 3) -> float:
    gc.collect()
    return median_of(repeats, work).cpu


def assemble(events: list) -> wire.Reply:
    assembler = wire.Assembler()
    for event in events:
        assembler.feed(event)
    return assembler.finish()


def answer(reply: wire.Reply) -> list:
    return wire.render(reply, [Result(call.id, call.name, "ok", "done") for call in reply.calls])


def long_call(format: str, deltas: int) -> list:
    """A stream in which one argument arrives as so many deltas of CODE."""
    if format == "gemini":
        piece = {"jsonPath": "$.text", "stringValue": CODE, "willContinue": True}
        calls = [{"name": "f"}, {"partialArgs": [piece]}, {"partialArgs": [{"jsonPath": "$.text", "stringValue": ""}]}]
        parts = [{"functionCall": {**call, "willContinue": call is not calls[-1]}} for call in calls]
        first, middle, last = ({"candidates": [{"content": {"parts": [part]}}]} for part in parts)
        return [first, *[middle] * deltas, last, {"candidates": [{"finishReason": "STOP"}]}]
    escaped = json.dumps(CODE)[1:-1]
    events = []
    for event in testing.events(format, [Use("f", MARK)]):
        template = json.dumps(event)
        is_delta = MARK in template and "delta" in template.lower()
        head, middle, tail, whole = (
            json.loads(template.replace(json.dumps(MARK), json.dumps(text)))
            for text in ('{"text": "', escaped, '"}', f'{{"text": "{escaped * deltas}"}}')
        )
        events += [head, *[middle] * deltas, tail] if is_delta else [whole]
    return events


def damaged_history(format: str, size: int) -> list:
    """Every turn reuses two ids. Of three turns, one is sound, one is interrupted and one has lost its results."""
    reply = wire.read(testing.response(format, [Use("f", {"n": n}, id=f"call_{n}") for n in range(2)]))
    user, results = wire.user_message(format, "go on"), answer(reply)
    cycle = [user, *reply.messages, *results, *reply.messages, user, *results, *reply.messages]
    return cycle * -(-size // len(cycle))


def per_call(format: str, count: int = 1000) -> None:
    calls = [Use("read_file", {"path": f"src/{n}.py"}) for n in range(count)]
    response, events = testing.response(format, calls), testing.events(format, calls)
    reply = wire.read(response)
    wrong = "" if len(reply.calls) == len(assemble(events).calls) == count else "calls were lost"
    figure(f"{format}: read, a call", cpu(lambda: wire.read(response), 9) / count * 1e6, "us", wrong=wrong)
    figure(f"{format}: assemble, an event", cpu(lambda: assemble(events), 9) / len(events) * 1e6, "us", wrong=wrong)
    figure(f"{format}: render, a result", cpu(lambda: answer(reply), 9) / count * 1e6, "us")


def long_argument(format: str) -> None:
    deltas = 5_000_000 // len(CODE)
    small, large = long_call(format, deltas // 10), long_call(format, deltas)
    wrong = "" if assemble(large).calls[0].arguments == {"text": CODE * deltas} else "the argument differs"
    seconds = cpu(lambda: assemble(large), 1)
    figure(f"{format}: 5 MB in {deltas:,} deltas", seconds, "s", wrong=wrong)
    figure(f"{format}: 5 MB against 0.5 MB", seconds / cpu(lambda: assemble(small)), "x", at_most=LINEAR)


def long_history(format: str) -> None:
    small, large = damaged_history(format, 10_000), damaged_history(format, 100_000)
    mended: list = []
    seconds = cpu(lambda: mended.extend(repair(large)), 1)
    answered = all(all(turn.results) for turn in read_history(mended).turns)
    kept = wire.dumps(mended).count('"done"') == wire.dumps(large).count('"done"')
    figure(f"{format}: 100,000 messages", seconds, "s", wrong="" if answered and kept else "results were lost")
    figure(f"{format}: 100,000 against 10,000", seconds / cpu(lambda: repair(small)), "x", at_most=LINEAR)


def main() -> None:
    for title, measure in (
        ("Wire: CPU in a turn of 1,000 calls", per_call),
        ("Wire: CPU to assemble one long argument", long_argument),
        ("Wire: CPU to repair a damaged history", long_history),
    ):
        heading(title)
        for format in wire.FORMATS:
            measure(format)
    save("wire")


if __name__ == "__main__":
    main()
