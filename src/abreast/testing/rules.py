"""Rules that several providers share. They owe nothing to `abreast.wire`, so that they are a real check on it."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from abreast.testing.history import Entry, Prompt, Refused
from abreast.testing.script import Json
from abreast.testing.signatures import UNBOUND, is_scripted, marked_prefix, prefix_of, sign


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refused(message)


def require_pattern(value: str, pattern: str, what: str) -> None:
    if not re.fullmatch(pattern, value):
        raise Refused(f"Invalid {what} {value!r:.200}: it must match the pattern {pattern}")


def require_unique(values: Iterable[str | None], what: str) -> None:
    repeated = [value for value, count in Counter(values).items() if count > 1]
    require(not repeated, f"{what} must be unique. Repeated: {repeated}")


def offered(tools: list[tuple[str, Json]], name_pattern: str) -> dict[str, Json]:
    require_unique((name for name, _ in tools), "Tool names")
    for name, _ in tools:
        require_pattern(name, name_pattern, "tool name")
    return dict(tools)


def require_pairs(history: list[Entry], unanswered: str, orphaned: str) -> None:
    """Each entry answers exactly the calls of the one before it."""
    for before, entry in pairwise([Entry("user"), *history, Entry("user")]):
        if not before.calls and not entry.results:
            continue
        asked, answered = [call.id for call in before.calls], [result.id for result in entry.results]
        require_unique(asked, "Tool call ids")
        require_unique(answered, "Tool result ids")
        if missing := set(asked).difference(answered):
            raise Refused(f"{unanswered}: {', '.join(sorted(map(str, missing)))}")
        if extra := set(answered).difference(asked):
            raise Refused(f"{orphaned}: {', '.join(sorted(extra))}")


def require_genuine(reasoning: str, signature: str, served: bool) -> None:
    """Away from the server, a history may hold a real provider's signatures, which cannot be checked."""
    require(signature, "Reasoning must be sent back with its signature.")
    if served or is_scripted(signature):
        require(signature == sign(reasoning, prefix_of(signature)), "Invalid signature: reasoning cannot be modified.")


def require_reasoning(prompt: Prompt, served: bool, message: str) -> None:
    """Reasoning that came with calls may be dropped only once the prefix has changed, as compaction does."""
    bare = {
        index: prefix
        for index, entry in enumerate(prompt.history)
        if entry.calls and not entry.thoughts and (prefix := marked_prefix(entry.calls[0].id or ""))
    }
    require(UNBOUND not in bare.values(), message)
    if bare and served:
        require(all(bare.get(index) != prefix for index, prefix in enumerate(prompt.prefixes())), message)


def require_bound_thinking(prompt: Prompt, served: bool) -> None:
    """Claude's thinking goes back unchanged, after the same system prompt, tools and history."""
    require_reasoning(prompt, served, "`thinking` blocks must be sent back with the tool calls that followed them.")
    if not any(entry.thoughts for entry in prompt.history):
        return
    for entry, prefix in zip(prompt.history, prompt.prefixes(), strict=False):
        for reasoning, signature in entry.thoughts:
            require_genuine(reasoning, signature, served)
            bound = not served or prefix_of(signature) in (prefix, UNBOUND)
            require(bound, "Invalid `signature` in `thinking` block: it is bound to a different conversation.")
