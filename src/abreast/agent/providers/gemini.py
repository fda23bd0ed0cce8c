"""generateContent, on the google-genai SDK."""

import os
from contextlib import aclosing
from typing import Any

from abreast.agent.providers.base import MAX_SILENCE, NO_KEY, Body, Events, Fields, Provider, Schemas
from abreast.core.errors import needs_extra
from abreast.wire.reply import Message

with needs_extra("gemini"):
    from google import genai
    from google.genai import _transformers, types

_ONE_ATTEMPT = types.HttpOptions(retry_options=types.HttpRetryOptions(attempts=1))


class Gemini(Provider):
    key_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    url_variables = ("GOOGLE_GEMINI_BASE_URL",)
    history_field = "contents"

    def prefix(self, system: str, tools: Schemas) -> Fields:
        return {"systemInstruction": {"parts": [{"text": system}]} if system else None, "tools": tools or None}

    def said(self, text: str) -> Message:
        return {"role": "model", "parts": [{"text": text}]}

    def options(self, tools: Schemas, max_output: int | None, forced: str | None) -> Fields:
        return {
            "generationConfig": max_output and {"maxOutputTokens": max_output},
            "toolConfig": forced and {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [forced]}},
        }

    def connect(self) -> Any:
        key = self.api_key or next(filter(None, map(os.environ.get, self.key_variables)), None)
        options = types.HttpOptions(timeout=MAX_SILENCE * 1000)
        if self.base_url:
            options.base_url = self.base_url.rstrip("/").removesuffix("/v1beta")
            return genai.Client(vertexai=False, api_key=key or NO_KEY, http_options=options)
        try:
            return genai.Client(api_key=self.api_key, http_options=options)
        except ValueError:
            raise self.missing_key() from None

    @staticmethod
    async def disconnect(client: Any) -> None:
        await client.aio.aclose()
        client.close()

    def accepts(self, client: Any) -> bool:
        return isinstance(client, genai.Client | genai.client.AsyncClient)

    async def send(self, client: Any, body: Body) -> Events:
        # The SDK has no public way to send bytes. These are the two steps that its own streaming methods take.
        api = client._api_client
        path = f"{_transformers.t_model(api, self.name)}:streamGenerateContent?alt=sse"
        request = api._build_request("post", path, {})
        request.data = b"".join(body)
        response = await api._async_request(request, _ONE_ATTEMPT, stream=True)
        return aclosing(response.async_segments())
