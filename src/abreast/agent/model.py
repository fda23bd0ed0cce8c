"""`Model`: which model to ask, where, and with what settings."""

import asyncio
import gc
import os
import sys
from collections.abc import AsyncGenerator, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, cast
from urllib.parse import urlsplit

from abreast import wire
from abreast.agent.failures import ModelError, explain
from abreast.agent.prices import ListPrice, Pricing, price_of
from abreast.agent.providers.base import Body, Provider
from abreast.agent.providers.clients import client_for
from abreast.core.calls import Usage
from abreast.core.errors import AbreastError, InputError, did_you_mean
from abreast.core.tools import check_positive
from abreast.dispatch.threads import in_thread
from abreast.wire.reply import FormatName, Message

_PROVIDERS = {
    "openai-chat": ("openai", "Chat"),
    "openai-responses": ("openai", "Responses"),
    "anthropic": ("anthropic", "Anthropic"),
    "gemini": ("gemini", "Gemini"),
    "bedrock": ("bedrock", "Bedrock"),
}

_OUTPUT_CAPS = {"max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens"}
_SECONDS_TO_SEND = 0.25


class Model:
    """A model behind one of the five formats. Agents and threads may share one, and so its connections.

    Args:
        spec: `FORMAT:NAME`, such as `anthropic:claude-sonnet-4-5`.
        base_url: A compatible server. It needs no key.
        api_key: In place of the SDK's environment variable.
        client: Your own SDK client, sync or async, in place of those two.
        params: More fields for each request, as the provider spells them. None removes one of ours.
        max_output_tokens: The most tokens in one reply.
        context_window: In tokens, in place of the listed size.
        price: Your own rates, in place of the listed ones.
        retries: Further tries after a failure that may pass.
        cache_breakpoints: Whether to mark the prefix for providers that cache only what is marked.
    """

    def __init__(
        self,
        spec: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        params: Mapping[str, Any] | None = None,
        max_output_tokens: int | None = None,
        context_window: int | None = None,
        price: Pricing | None = None,
        retries: int = 4,
        cache_breakpoints: bool = True,
    ) -> None:
        self.spec = spec
        self.format, self.name = _parse(spec)
        check_positive("Model", max_output_tokens=max_output_tokens, context_window=context_window)
        if not isinstance(retries, int) or retries < 0:
            raise InputError(f"retries must be a whole number, 0 or more, not {retries!r}.")
        if client is not None and (base_url or api_key):
            raise InputError("A client has its own base URL and key. Pass either the client or those.")
        self.base_url = base_url or str(getattr(client, "base_url", "")) or None
        module, kind = _PROVIDERS[self.format]
        self.provider: Provider = getattr(_load(module), kind)(self.name, self.base_url, api_key)
        self.provider.own_client = client is None
        variables = self.provider.url_variables if client is None else ()
        self._url = self.base_url or next(filter(None, map(os.environ.get, variables)), None)
        self.host = _host(self._url) if self._url else None
        """Where requests go, if not to the provider's own API."""
        self.provider.breakpoints &= cache_breakpoints
        if client is not None and not self.provider.accepts(client):
            raise InputError(f"A {type(client).__name__} cannot speak {self.format}. Pass a client of that SDK.")
        self.params = dict(params or {})
        if taken := self.params.keys() & {self.provider.history_field, *self.provider.prefix("", [])}:
            raise InputError(f"params cannot set {min(taken)!r}, which the agent fills in. Remove it.")
        nested = self.params | dict(item for v in self.params.values() if isinstance(v, dict) for item in v.items())
        if capped := nested.keys() & _OUTPUT_CAPS:
            raise InputError(f"params cannot set {min(capped)!r}, which limits may lower. Use max_output_tokens=.")
        thinking = nested.get("thinking")
        self.thinking_tokens: int = thinking.get("budget_tokens", 0) if isinstance(thinking, dict) else 0
        """Claude refuses a cap on its reply that is not above this."""
        self.max_output_tokens = max_output_tokens
        self.context_window = context_window
        self.retries = retries
        self._price = price
        self._client = client

    def __repr__(self) -> str:
        return f"<Model {self.spec}>"

    @cached_property
    def listing(self) -> ListPrice | None:
        """Loading the price list takes a moment, so nothing asks for it before the first request is out."""
        return price_of(self.spec, self.base_url)

    @property
    def price(self) -> Pricing | None:
        return self._price or self.listing

    def cost(self, usage: Usage) -> float | None:
        """US dollars for one request, or None if the price is unknown."""
        if not usage.total_tokens:
            return 0.0
        return price.cost(usage) if (price := self.price) else None

    def check_follows(self, host: str | None, work: str) -> None:
        """Work that began on one server goes to another only if the user names it, and never by default."""
        if host and host != self.host and not (self.base_url or self._client):
            raise InputError(f"{work} used a server at {host}, and no base URL is given. Pass --base-url again.")

    def user_message(self, text: str) -> Message:
        return self.provider.markable(wire.user_message(self.format, text))

    async def stream(self, body: Body, around: AbstractAsyncContextManager[Any] | None) -> AsyncGenerator[Any]:
        """Send an encoded request once, and yield the raw events of the reply. Raises `ModelError`."""
        begun = False
        async with around or nullcontext():
            try:
                client = self._client or await client_for(self.provider)
                if "listing" not in vars(self) and not (self._price and self.context_window):
                    # The price list loads while the model thinks, rather than between its reply and the calls.
                    asyncio.get_running_loop().call_later(_SECONDS_TO_SEND, in_thread, lambda: self.listing)
                async with await self.provider.send(client, body) as events:
                    async for event in events:
                        begun = True
                        yield event
            except AbreastError:
                raise
            except Exception as error:
                raise self.explain(error, begun) from error
            if not begun:
                raise ModelError(
                    f"No events came from {self._server}. Check the base URL, and that it streams {self.format}.",
                    transient=True,
                )

    @property
    def _server(self) -> str:
        return f"the server at {self.host}" if self.host else f"the {self.format} API"

    @property
    def keys(self) -> list[str]:
        """Whatever may let a request in, which no message and no store may hold."""
        url = urlsplit(self._url or "")
        given: tuple[object, ...] = self.provider.api_key, getattr(self._client, "api_key", None), url.password
        given += tuple(pair.partition("=")[2] for pair in url.query.split("&"))
        keys = *given, *map(os.environ.get, self.provider.key_variables)
        return [key.strip() for key in keys if isinstance(key, str) and len(key.strip()) >= 8]

    def explain(self, error: Exception | str, begun: bool = True) -> ModelError:
        variable = self.provider.key_variables[0]
        return explain(error, begun, model=self.name, server=self._server, key=variable, secrets=self.keys)


def _load(module: str) -> ModuleType:
    """An SDK's import makes much that lasts and little garbage, so going through it only delays the start."""
    if (name := f"abreast.agent.providers.{module}") in sys.modules:
        return import_module(name)
    collecting, frozen = gc.isenabled(), gc.get_freeze_count()
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        if not frozen:
            gc.unfreeze()  # All is now in the oldest generation, which the collector seldom visits.
        if collecting:
            gc.enable()


def _parse(spec: object) -> tuple[FormatName, str]:
    format, _, name = str(spec).partition(":")
    if format not in _PROVIDERS or not name.strip():
        hint = did_you_mean(format, _PROVIDERS) if name else ""
        formats = ", ".join(_PROVIDERS)
        raise InputError(f"{spec!r} does not name a model. Write FORMAT:NAME, where FORMAT is one of {formats}.{hint}")
    return cast(FormatName, format), name.strip()


def _host(base_url: str) -> str:
    """The host and port, without the user, password and query that a URL may carry."""
    try:
        parts = urlsplit(base_url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.hostname}:{parts.port}" if parts.port else parts.hostname
    except ValueError as error:
        raise InputError(f"The base URL is malformed ({error}). Write it like http://localhost:8080/v1.") from None
    raise InputError("The base URL must start with http:// or https://, like http://localhost:8080/v1.")
