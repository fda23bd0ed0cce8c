"""Messages, on the Anthropic SDK."""

import os
import re
from typing import Any

from abreast.agent.providers.base import NO_KEY, USUAL_MAX_OUTPUT, Body, Events, Fields, Provider, Schemas
from abreast.agent.providers.sse import connection, post
from abreast.core.errors import needs_extra
from abreast.wire.reply import Message

with needs_extra("anthropic"):
    import aiohttp  # noqa: F401  The SDK's faster transport, which it would miss only on the first request.
    import anthropic

_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


class Anthropic(Provider):
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    url_variables = ("ANTHROPIC_BASE_URL",)
    needs_max_output = True

    def __init__(self, name: str, base_url: str | None, api_key: str | None) -> None:
        # The SDK adds /v1 itself, and people paste the URL that they give to OpenAI's.
        super().__init__(name, base_url and re.sub(r"/v1/*(?=\?|$)", "", base_url), api_key)
        self.breakpoints = True

    def prefix(self, system: str, tools: Schemas) -> Fields:
        blocks = [{"type": "text", "text": system} | (_BREAKPOINT if self.breakpoints else {})]
        return {"model": self.name, "stream": True, "tools": tools or None, "system": blocks if system else None}

    def options(self, tools: Schemas, max_output: int | None, forced: str | None) -> Fields:
        choice = {"type": "tool", "name": forced} if forced else {"type": "auto", "disable_parallel_tool_use": False}
        return {"max_tokens": max_output or USUAL_MAX_OUTPUT, "tool_choice": choice if tools else None}

    def markable(self, message: Message) -> Message:
        return message | {"content": [{"type": "text", "text": message["content"]}]}

    def marked(self, message: Message) -> Message:
        *rest, last = message["content"]
        return message | {"content": [*rest, last | _BREAKPOINT]}

    def connect(self) -> Any:
        # The loop makes the span for each request, so the SDK's own would count its tokens twice.
        client = anthropic.AsyncAnthropic(
            api_key=self.api_key, open_telemetry=False, **connection(anthropic, self.base_url)
        )
        if client.api_key or client.auth_token or client.credentials:
            return client
        if not (self.base_url or os.environ.get("ANTHROPIC_BASE_URL")):
            raise self.missing_key()
        client.api_key = NO_KEY
        return client

    @staticmethod
    async def disconnect(client: Any) -> None:
        await client.close()

    def accepts(self, client: Any) -> bool:
        return any(kind.__module__ == "anthropic._base_client" for kind in type(client).__mro__)

    async def send(self, client: Any, body: Body) -> Events:
        routed = type(client) not in (anthropic.Anthropic, anthropic.AsyncAnthropic)
        return await post(anthropic, client, "/v1/messages", body, _as_events, routed=routed, ours=self.own_client)


def _as_events(response: Fields) -> list[Fields]:
    return [{"type": "message_start", "message": response}, {"type": "message_delta"}] if "content" in response else []
