"""ConverseStream, on boto3."""

import os
import re
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from abreast.agent.failures import ModelError
from abreast.agent.providers.base import MAX_SILENCE, Body, Events, Fields, Provider, Schemas, read_on_thread
from abreast.core.errors import InputError, needs_extra
from abreast.wire.reply import Message

with needs_extra("bedrock"):
    import boto3
    import botocore
    from botocore.config import Config
    from botocore.exceptions import NoRegionError

_BREAKPOINT = {"cachePoint": {"type": "default"}}
_CACHING_MODELS = re.compile(r"claude-(?!instant|v\d|3-(haiku|sonnet|opus|5-sonnet))")
"""Bedrock refuses a breakpoint for a model that has no cache."""

_body: ContextVar[bytes] = ContextVar("body")


def _put_body(params: dict[str, Any], **_: Any) -> None:
    """Runs between boto3's serializer and its signer. It leaves the other requests of a shared client alone."""
    params["body"] = _body.get(params["body"])


class Bedrock(Provider):
    key_variables = ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    url_variables = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL")

    def __init__(self, name: str, base_url: str | None, api_key: str | None) -> None:
        if api_key:
            raise InputError("Bedrock takes no api_key. Set AWS_BEARER_TOKEN_BEDROCK, or pass a boto3 client.")
        super().__init__(name, base_url, api_key)
        self.breakpoints = bool(_CACHING_MODELS.search(name))

    def prefix(self, system: str, tools: Schemas) -> Fields:
        return {"system": [{"text": system}, *[_BREAKPOINT] * self.breakpoints] if system else None}

    def said(self, text: str) -> Message:
        return {"role": "assistant", "content": [{"text": text}]}

    def options(self, tools: Schemas, max_output: int | None, forced: str | None) -> Fields:
        choice = {"toolChoice": {"tool": {"name": forced}}} if forced else {}
        return {
            "toolConfig": {"tools": tools} | choice if tools else None,
            "inferenceConfig": max_output and {"maxTokens": max_output},
        }

    def marked(self, message: Message) -> Message:
        return message | {"content": [*message["content"], _BREAKPOINT]}

    def connect(self) -> Any:
        config = Config(retries={"total_max_attempts": 1}, read_timeout=MAX_SILENCE, max_pool_connections=256)
        session = boto3.Session()
        region = session.region_name or os.environ.get("AWS_REGION")
        if self.base_url and not re.search(r"\.(amazonaws\.com|api\.aws)\b", self.base_url):
            region = region or "us-east-1"
            # Another server gets only credentials that were set on purpose, never the machine's own role.
            if not any(map(os.environ.get, (*self.key_variables, "AWS_PROFILE"))):
                config = config.merge(Config(signature_version=botocore.UNSIGNED))
        try:
            return session.client("bedrock-runtime", region_name=region, endpoint_url=self.base_url, config=config)
        except NoRegionError:
            raise ModelError(f"No AWS region is set for {self.name}. Set AWS_REGION.") from None

    @staticmethod
    async def disconnect(client: Any) -> None:
        client.close()

    def accepts(self, client: Any) -> bool:
        return hasattr(client, "converse_stream")

    async def send(self, client: Any, body: Body) -> Events:
        client.meta.events.register("before-call.bedrock-runtime.ConverseStream", _put_body, unique_id=__name__)

        def open_stream() -> Any:
            _body.set(b"".join(body))
            return client.converse_stream(modelId=self.name)["stream"]

        return aclosing(read_on_thread(open_stream))
