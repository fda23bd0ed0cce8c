"""What a log's habits cost. Bills add up."""

from collections import Counter
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any

from abreast.agent.prices import Price, price_of
from abreast.audit.findings import KINDS
from abreast.audit.log import LoggedTurn
from abreast.audit.terms import values
from abreast.core.calls import Usage

_CHARACTERS_PER_TOKEN = 4
_MAX_ADVICE = 4
_BAND = 8_000
"""The sizes at which list prices rise, such as 128,000, 200,000 and 272,000 tokens, are multiples of this."""


@dataclass(slots=True)
class Bill:
    logs: int = 0
    tool_turns: int = 0
    turns_needed: int = 0
    multi_call_turns: int = 0
    script_turns: int = 0
    """Turns whose one call is a script, which batches inside itself."""
    tool_calls: int = 0
    likely_reads: Counter[str] = field(default_factory=Counter)
    """The unknown tools whose names suggest that they only read."""
    turns_needed_if_declared: int = 0
    findings_if_declared: int = 0
    """What the audit would show if the likely reads were declared. No other figure rests on this guess."""
    seconds: float = 0.0
    """The model's and the tools' time, without the user's."""
    seconds_avoidable: float = 0.0
    tokens: int = 0
    tokens_avoidable: int = 0
    dollars: float = 0.0
    dollars_avoidable: float = 0.0
    waiting: dict[str, float] = field(default_factory=dict)
    """Seconds that tools go on after the model has finished, by policy."""
    findings: Counter[str] = field(default_factory=Counter)
    turns_saved: Counter[str] = field(default_factory=Counter)
    unknown_tools: Counter[str] = field(default_factory=Counter)
    unpriced_models: Counter[str] = field(default_factory=Counter)
    set_aside: Counter[str] = field(default_factory=Counter)

    def add(self, other: Bill) -> None:
        for item in fields(self):
            mine, theirs = getattr(self, item.name), getattr(other, item.name)
            if isinstance(mine, dict):
                for key, value in theirs.items():
                    mine[key] = mine.get(key, 0) + value
            else:
                setattr(self, item.name, mine + theirs)

    @property
    def efficiency(self) -> float:
        """Turns needed over turns used."""
        return self.turns_needed / self.tool_turns if self.tool_turns else 1.0

    @property
    def batched_share(self) -> float:
        return self.multi_call_turns / max(1, self.tool_turns - self.script_turns)

    @property
    def kinds(self) -> list[str]:
        """The kinds found, the costliest first and hazards last."""
        return sorted(self.findings, key=lambda k: (not KINDS[k].advice, -self.turns_saved[k], -self.findings[k]))

    @property
    def advice(self) -> list[str]:
        return [KINDS[kind].advice for kind in self.kinds if KINDS[kind].advice][:_MAX_ADVICE]

    def as_json(self) -> dict[str, Any]:
        """What the logs do not record is null."""
        data = {item.name: getattr(self, item.name) for item in fields(self)}
        for name in ("seconds", "tokens", "dollars"):
            recorded = bool(data[name])
            for key in (name, f"{name}_avoidable"):
                data[key] = round(data[key], 6 if name == "dollars" else 2) if recorded else None
        data["waiting"] = {name: round(value, 2) for name, value in self.waiting.items()} if self.seconds else None
        data["findings_by_kind"] = {kind: self.findings[kind] for kind in self.kinds}
        del data["findings"]
        shares = {"efficiency": round(self.efficiency, 4), "batched_share": round(self.batched_share, 4)}
        return data | shares | {"advice": self.advice}


def tokens_written(turn: LoggedTurn) -> int:
    """Claude Code often logs the count from the start of the stream, so the text gives a floor."""
    arguments = sum(len(value) for call in turn.calls for _, value in values(call.arguments))
    return max(turn.usage.output_tokens, (len(turn.text) + turn.thought + arguments) // _CHARACTERS_PER_TOKEN)


def charge(bill: Bill, turns: list[LoggedTurn], avoidable: set[LoggedTurn]) -> None:
    """Add tokens and money.

    To drop a request saves the sending of its input, and none of its output. Where the log uses a prompt cache, what
    was new in that input would be paid for by the next request, so the saving is priced as a read of the cache.
    """
    cached = {turn.model for turn in turns if turn.usage.cache_read_tokens}
    for turn in turns:
        bill.tokens += turn.usage.total_tokens
        if (dollars := _cost(turn.model, turn.usage)) is None:
            bill.unpriced_models[turn.model or "unnamed"] += 1
        bill.dollars += dollars or 0.0
    for turn in avoidable:
        sent = turn.usage.input_tokens
        bill.tokens_avoidable += sent
        bill.dollars_avoidable += _cost(turn.model, Usage(sent, 0, sent if turn.model in cached else 0)) or 0.0


def _cost(model: str | None, usage: Usage) -> float | None:
    if not usage.total_tokens:
        return 0.0
    rates = _rates(model, (max(usage.input_tokens - 1, 0) // _BAND + 1) * _BAND) if model else None
    return rates.cost(usage) if rates else None


@lru_cache(maxsize=4096)
def _rates(model: str, size: int) -> Price | None:
    """The rates for requests of about this size. To price each request from the list would double an audit's time."""
    if (listed := price_of(model)) is None:
        return None
    fresh, read, written = (listed.cost(Usage(size, 0, *cached)) for cached in ((0, 0), (size, 0), (0, size)))
    output = listed.cost(Usage(size, size)) - fresh
    return Price(*(cost * 1e6 / size for cost in (fresh, output, read, written)))
