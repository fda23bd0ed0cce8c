"""What a model's tokens cost, from the list that genai-prices ships. Nothing is fetched."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

lazy import genai_prices
lazy from genai_prices.data_snapshot import get_snapshot

from abreast.core.calls import Usage
from abreast.core.errors import InputError

_PROVIDERS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "anthropic": "anthropic",
    "gemini": "google",
    "bedrock": "aws",
}


class Pricing(Protocol):
    def cost(self, usage: Usage) -> float:
        """US dollars for one request. Some rates rise with a request's size, so add up costs, not usages."""


@dataclass(slots=True, frozen=True)
class Price:
    """Your own rates, in US dollars for a million tokens. Cached tokens cost as much as input unless given."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for rate in (self.input, self.output, self.cache_read or 0, self.cache_write or 0):
            if not (isinstance(rate, int | float) and rate >= 0):
                raise InputError(f"A price is US dollars for a million tokens, 0 or more, not {rate!r}.")

    def cost(self, usage: Usage) -> float:
        cached = (usage.cache_read_tokens, self.cache_read), (usage.cache_write_tokens, self.cache_write)
        fresh = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        total = fresh * self.input + usage.output_tokens * self.output
        return (total + sum(tokens * (self.input if rate is None else rate) for tokens, rate in cached)) / 1e6


@dataclass(slots=True, frozen=True)
class ListPrice:
    """A provider's published rates for one model."""

    provider: str
    model: str
    context_window: int | None
    _entry: Any = field(repr=False, compare=False)

    def cost(self, usage: Usage) -> float:
        provider, model = self._entry
        counts = genai_prices.Usage(
            # The library refuses cached counts above the input, which some servers report.
            input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return float(model.calc_price(counts, provider).total_price)


@lru_cache(maxsize=1024)
def price_of(model: str, base_url: str | None = None) -> ListPrice | None:
    """The list price of `NAME` or `FORMAT:NAME`, or None if it is not listed.

    The seller is the provider at `base_url` if that is a known one, else the format's own, else the model's maker.
    """
    format, _, name = model.partition(":")
    if format not in _PROVIDERS:
        name = model
    sellers: list[tuple[str | None, str | None]] = [(None, base_url)] if base_url else []
    sellers += [(_PROVIDERS.get(format), None), (None, None), ("aws", None), ("openrouter", None)]
    for provider_id, url in sellers:
        with suppress(LookupError):
            provider, entry = get_snapshot().find_provider_model(name, None, provider_id, url)
            return ListPrice(provider.id, entry.id, entry.context_window, (provider, entry))
    return None
