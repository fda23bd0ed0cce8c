"""Writes made-up sessions in each agent's own format.

A session is a list of steps. A string is a user's message, a `Say` is a reply with no calls, and a list is a turn of
`(name, arguments, result)` or `(name, arguments, result, seconds)`. A result of None never arrives.
"""

import json
import random
from datetime import UTC, datetime

from abreast.wire import user_message

CWD = "/home/dev/shop"
START = 1_800_000_000.0


class Say(str):
    pass


class Failed(str):
    pass


def read(name, result="...", **more):
    return "Read", {"file_path": f"{CWD}/{name}", **more}, result


def edit(name, old="old text", new="new text", result="The file has been updated."):
    return "Edit", {"file_path": f"{CWD}/{name}", "old_string": old, "new_string": new}, result


def bash(command, result="", seconds=0.1):
    return "Bash", {"command": command}, result, seconds


def grep(pattern, result):
    return "Grep", {"pattern": pattern}, result


def events(steps, seed=0, model_seconds=lambda calls: 8.0):
    """Each step as (timestamp, kind, id, what), with a turn's calls run one by one."""
    now = START

    def stamp():
        return datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    for number, step in enumerate(steps):
        turn = f"{seed:08}_{number:016}"
        if isinstance(step, str):
            now += model_seconds([]) if isinstance(step, Say) else 30
            yield stamp(), "say" if isinstance(step, Say) else "user", turn, step
            continue
        now += model_seconds(step)
        calls = [(f"call_{turn}_{position}", call[0], call[1]) for position, call in enumerate(step)]
        yield stamp(), "calls", turn, calls
        for (call_id, *_), (_, _, result, *seconds) in zip(calls, step, strict=True):
            if result is not None:
                now += seconds[0] if seconds else 0.05
                yield stamp(), "result", call_id, result


def claude_code(steps, usage=lambda number: (10_000, 100), **options):
    for number, (stamp, kind, key, what) in enumerate(events(steps, **options)):
        row = {"uuid": f"{kind}-{key}", "timestamp": stamp, "cwd": CWD, "isSidechain": False}
        if kind in ("user", "result"):
            result = {"type": "tool_result", "tool_use_id": key, "content": what, "is_error": isinstance(what, Failed)}
            yield row | {"type": "user", "message": {"role": "user", "content": what if kind == "user" else [result]}}
            continue
        cached, written = usage(number)
        counts = {"input_tokens": 0, "cache_read_input_tokens": cached, "output_tokens": written}
        message = {"id": f"msg_{key}", "role": "assistant", "model": "claude-sonnet-4-5", "usage": counts}
        uses = [] if kind == "say" else [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in what]
        for position, block in enumerate(uses or [{"type": "text", "text": what}]):
            yield row | {"type": "assistant", "uuid": f"{key}-{position}", "message": message | {"content": [block]}}


def codex(steps, **options):
    yield {"type": "session_meta", "payload": {"cwd": CWD}}
    yield {"type": "turn_context", "payload": {"cwd": CWD, "model": "gpt-5"}}
    for number, (stamp, kind, key, what) in enumerate(events(steps, **options)):
        if kind == "calls":
            items = [{"type": "function_call", "call_id": i, "name": n, "arguments": json.dumps(a)} for i, n, a in what]
        elif kind == "result":
            header = f"Chunk ID: 1\nWall time: 0.05 seconds\nProcess exited with code {int(isinstance(what, Failed))}"
            items = [{"type": "function_call_output", "call_id": key, "output": f"{header}\nOutput:\n{what}"}]
        else:
            items = [
                {"type": "message", "role": "user" if kind == "user" else "assistant", "content": [{"text": what}]}
            ]
        yield from ({"timestamp": stamp, "type": "response_item", "payload": item} for item in items)
        if kind in ("calls", "say"):
            usage = {"input_tokens": 10_000, "cached_input_tokens": 10_000, "output_tokens": 100}
            info = {"last_token_usage": usage, "total_token_usage": {"total_tokens": number}}
            yield {"timestamp": stamp, "type": "event_msg", "payload": {"type": "token_count", "info": info}}


def pi(steps, **options):
    yield {"type": "session", "cwd": CWD}
    for stamp, kind, key, what in events(steps, **options):
        message = {"role": "user", "content": [{"type": "text", "text": what}], "timestamp": stamp}
        if kind == "result":
            message |= {"role": "toolResult", "toolCallId": key, "isError": isinstance(what, Failed)}
        elif kind != "user":
            message |= {"role": "assistant", "model": "gpt-5", "usage": {"cacheRead": 10_000, "output": 100}}
        if kind == "calls":
            message["content"] = [{"type": "toolCall", "id": i, "name": n, "arguments": a} for i, n, a in what]
        yield {"type": "message", "timestamp": stamp, "message": message}


def messages(steps, format):
    """The session as a provider's messages. Here a turn may start with a `Say`, which is the text beside its calls."""
    write = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
    history = []
    for number, step in enumerate(steps):
        if isinstance(step, str) and not isinstance(step, Say):
            history.append(user_message(format, step))
            continue
        parts = [step] if isinstance(step, Say) else step
        text = "".join(part for part in parts if isinstance(part, Say))
        calls = [(f"c{number}_{at}", *part[:3]) for at, part in enumerate(parts) if not isinstance(part, Say)]
        answered = [call for call in calls if call[3] is not None]
        history += write.get(format, _bedrock)(text, calls, answered)
    return history


def _chat(text, calls, answered):
    uses = [{"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for i, n, a, _ in calls]
    yield {"role": "assistant", "content": text or None} | ({"tool_calls": uses} if uses else {})
    yield from ({"role": "tool", "tool_call_id": i, "content": r} for i, _, _, r in answered)


def _responses(text, calls, answered):
    if text:
        yield {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    yield from ({"type": "function_call", "call_id": i, "name": n, "arguments": json.dumps(a)} for i, n, a, _ in calls)
    yield from ({"type": "function_call_output", "call_id": i, "output": r} for i, _, _, r in answered)


def _anthropic(text, calls, answered):
    uses = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a, _ in calls]
    yield {"role": "assistant", "content": [{"type": "text", "text": text}] * bool(text) + uses}
    if results := [{"type": "tool_result", "tool_use_id": i, "content": r} for i, _, _, r in answered]:
        yield {"role": "user", "content": results}


def _gemini(text, calls, answered):
    uses = [{"functionCall": {"name": n, "args": a}} for _, n, a, _ in calls]
    yield {"role": "model", "parts": [{"text": text}] * bool(text) + uses}
    if results := [{"functionResponse": {"name": n, "response": {"output": r}}} for _, n, _, r in answered]:
        yield {"role": "user", "parts": results}


def _bedrock(text, calls, answered):
    uses = [{"toolUse": {"toolUseId": i, "name": n, "input": a}} for i, n, a, _ in calls]
    yield {"role": "assistant", "content": [{"text": text}] * bool(text) + uses}
    if results := [{"toolResult": {"toolUseId": i, "content": [{"text": r}]}} for i, _, _, r in answered]:
        yield {"role": "user", "content": results}


def save(path, rows):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


_TOPICS = ("refund", "invoice", "coupon", "basket", "shipping", "payment", "address", "catalog", "stock", "tax")


def coding_session(turns, seed=0, lines_per_file=40):
    """Yields the steps of a plausible session with about this many tool turns, and every common habit."""
    rng = random.Random(seed)

    def source(name):
        return "\n".join(
            f"{line:>5}\t    {name}_{rng.randrange(999)} = round(line.amount * rate, {line})  # cents"
            for line in range(1, lines_per_file)
        )

    while turns > 0:
        topic, other = (f"{word}{turns if seed else ''}" for word in rng.sample(_TOPICS, 2))
        files = [f"shop/{topic}.py", f"shop/{other}.py", f"tests/test_{topic}.py", f"docs/{topic}.md"]
        files = files[: rng.randint(2, 4)]
        helper, check = f"shop/{topic}_rounding.py", f"pytest -q tests/test_{topic}.py"
        task = [[read(name, source(topic))] for name in files]
        task += [[grep(f"def {topic}_total", f"{helper}:88:def {topic}_total(lines):")]]
        task += [[read(helper, source(topic), offset=80), bash(f"git log -3 --oneline {helper}", "4f2a9c1 Round", 0.4)]]
        if rng.random() < 0.3:
            task += [Say("The cause is clear. Let me fix the rounding."), "go on"]
        task += [[edit(name)] for name in [helper, *files[: rng.randint(1, 2)]]]
        if rng.random() < 0.6:
            task += [[bash(check, Failed("1 failed, 23 passed: 10.05 != 10.04"), rng.uniform(4, 9))], [edit(helper)]]
        task += [[bash(check, "24 passed", rng.uniform(4, 9))], [bash("git diff --stat", "3 files changed", 0.3)]]
        yield f"The {topic} total is off by a cent. See {', '.join(files)}, and fix it."
        yield from task
        yield Say("Fixed: amounts are now rounded once, at the end.")
        turns -= sum(isinstance(step, list) for step in task)


def save_coding_session(path, turns, seed=0, lines_per_file=40):
    rng = random.Random(seed)
    rows = claude_code(
        coding_session(turns, seed, lines_per_file),
        usage=lambda number: (18_000 + 700 * (number % 200), 150),
        seed=seed,
        model_seconds=lambda calls: rng.uniform(4.5, 7) + sum(2.5 for call in calls if call[0] == "Edit"),
    )
    return save(path, rows)
