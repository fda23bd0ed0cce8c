"""Chat Completions and Responses, on the OpenAI SDK."""

import os
import re
from abc import abstractmethod
from typing import Any, ClassVar

from abreast.agent.providers.base import NO_KEY, Body, Events, Fields, Provider, Schemas
from abreast.agent.providers.sse import connection, post
from abreast.core.errors import needs_extra
from abreast.wire.reply import Message

with needs_extra("openai"):
    import aiohttp  # noqa: F401  The SDK's faster transport, which it would miss only on the first request.
    import openai


class _OpenAI(Provider):
    key_variables = ("OPENAI_API_KEY",)
    url_variables = ("OPENAI_BASE_URL",)
    path: ClassVar[str]

    def connect(self) -> Any:
        key = (self.api_key or os.environ.get("OPENAI_API_KEY", "")).strip()  # A CRLF file leaves a \r on it.
        if not (key or self.base_url or os.environ.get("OPENAI_BASE_URL")):
            raise self.missing_key()
        return openai.AsyncOpenAI(api_key=key or NO_KEY, **connection(openai, self.base_url))

    @staticmethod
    async def disconnect(client: Any) -> None:
        await client.close()

    def accepts(self, client: Any) -> bool:
        return isinstance(client, openai.OpenAI | openai.AsyncOpenAI)

    async def send(self, client: Any, body: Body) -> Events:
        routed = type(client) not in (openai.OpenAI, openai.AsyncOpenAI)
        options: Fields = {"routed": routed, "ours": self.own_client, "security": {"bearer_auth": True}}
        return await post(openai, client, self.path, body, self._as_events, **options)

    @staticmethod
    @abstractmethod
    def _as_events(response: Fields) -> list[Fields]: ...


class Chat(_OpenAI):
    path = "/chat/completions"

    @staticmethod
    def _as_events(response: Fields) -> list[Fields]:
        if not response.get("choices"):
            return []
        choice = response["choices"][0]
        message = choice["message"]
        calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls") or ())]
        ending = {"delta": message | {"tool_calls": calls}, "finish_reason": choice.get("finish_reason") or "stop"}
        return [response | {"choices": [choice | ending]}]

    def prefix(self, system: str, tools: Schemas) -> Fields:
        return {"model": self.name, "stream": True, "tools": tools or None}

    def opening(self, system: str) -> list[Message]:
        return [{"role": "system", "content": system}] if system else []

    def options(self, tools: Schemas, max_output: int | None, forced: str | None) -> Fields:
        # OpenAI's reasoning models refuse the old name, and several compatible servers know no other.
        is_openai = not self.base_url or re.match(r"gpt-\d|o\d", self.name)
        return {
            "stream_options": {"include_usage": True},
            "parallel_tool_calls": True if tools else None,
            "max_completion_tokens" if is_openai else "max_tokens": max_output,
            "tool_choice": forced and {"type": "function", "function": {"name": forced}},
        }


class Responses(_OpenAI):
    path = "/responses"
    history_field = "input"

    @staticmethod
    def _as_events(response: Fields) -> list[Fields]:
        if "output" not in response:
            return []
        parts = [part for item in response["output"] if item["type"] == "message" for part in item["content"]]
        text = "".join(part.get("text") or "" for part in parts)
        delta = {"type": "response.output_text.delta", "delta": text}
        return [*[delta] * bool(text), {"type": "response.completed", "response": response}]

    def prefix(self, system: str, tools: Schemas) -> Fields:
        return {"model": self.name, "stream": True, "instructions": system or None, "tools": tools or None}

    def said(self, text: str) -> Message:
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}

    def options(self, tools: Schemas, max_output: int | None, forced: str | None) -> Fields:
        return {
            "store": False,
            "parallel_tool_calls": True if tools else None,
            "max_output_tokens": max_output,
            "tool_choice": forced and {"type": "function", "name": forced},
        }
