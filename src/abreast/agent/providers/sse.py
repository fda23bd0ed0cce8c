"""Sends through the OpenAI or Anthropic SDK, which are built alike, past their typed requests and events."""

import asyncio
import inspect
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from contextlib import aclosing, closing, suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pydantic_core import from_json

from abreast.agent.providers.base import Body, Events, Fields, read_on_thread

_BLOCK = 128 * 1024
"""A long body goes out in blocks of about this size, which spares several copies of the whole."""

_SECONDS_TO_HANG_UP = 0.5

AsEvents = Callable[[Fields], list[Fields]]
"""Makes a stream's events of a whole response, which some servers send although they were asked to stream."""


def connection(sdk: Any, base_url: str | None) -> dict[str, Any]:
    """The settings of a client that say where and how it sends."""
    url = urlsplit(base_url or "")
    return {
        "base_url": base_url and url._replace(query="").geturl(),  # The SDKs would put the path after the query.
        "default_query": dict(parse_qsl(url.query, keep_blank_values=True)),
        # aiohttp takes half the CPU of the usual transport, but fails on a URL that holds a user's name.
        "http_client": None if url.username else sdk.DefaultAioHttpClient(),
    }


async def post(
    sdk: Any, client: Any, path: str, body: Body, as_events: AsEvents, *, routed: bool, ours: bool, **options: Any
) -> Events:
    """A `routed` client (Azure, Vertex, Bedrock) builds its URL from the body's fields, so it gets them parsed.

    Only a client that is `ours` is sure to have no hook or signer that needs the body in one piece.
    """
    options["max_retries"] = 0
    request: dict[str, Any] = {"cast_to": object, "stream": True, "options": options}
    if routed:
        request["body"] = json.loads(b"".join(body))
    elif ours and (size := sum(map(len, body))) > 2 * _BLOCK:
        request["content"], options["headers"] = _Blocks(body, size), {"Content-Length": str(size)}
    else:
        request["content"] = b"".join(body)
    if not inspect.iscoroutinefunction(client.post):

        def read() -> Generator[Any]:
            with closing(client.post(path, stream_cls=sdk.Stream[object], **request)) as stream:
                yield from _whole(stream.response.read(), as_events) if _is_json(stream.response) else stream

        return aclosing(read_on_thread(read))
    stream: Any = await client.post(path, stream_cls=sdk.AsyncStream[object], **request)
    events: Events = aclosing(_events_in(stream.response, as_events)) if ours or _is_json(stream.response) else stream
    return events


def _is_json(response: Any) -> bool:
    return bool(response.headers.get("content-type", "").startswith("application/json"))


def _whole(body: bytes, as_events: AsEvents) -> list[Fields]:
    response = _decode(body)
    return [response] if response.get("error") else as_events(response)


class _Blocks:
    """Not a generator, so that a redirect can read it again."""

    def __init__(self, body: Body, size: int) -> None:
        self._body = body
        self._step = max(1, len(body) * _BLOCK // size)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for start in range(0, len(self._body), self._step):
            yield b"".join(self._body[start : start + self._step])


async def _events_in(response: Any, as_events: AsEvents) -> AsyncGenerator[Any]:
    """The data of server-sent events. The SDKs' own readers take several times as long over a wide turn."""
    data = b""
    unended: list[bytes] = []
    first = b""  # It tells a whole response from a stream. Simple servers get the content type of either wrong.
    async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            unended.append(chunk)
            first = first or chunk.lstrip()[:1]
            if first == b"{" or b"\n" not in chunk:
                continue
            *lines, rest = b"".join(unended).split(b"\n")
            unended = [rest]
            for line in lines:
                if line[:5] == b"data:":
                    data = b"%b\n%b" % (data, line[5:]) if data else line[5:]
                elif data and line in (b"", b"\r"):
                    text, data = data.strip(), b""
                    if text == b"[DONE]":
                        await _read_to_end(chunks)
                        return
                    if text:
                        yield _decode(text)
    last = b"".join(unended)
    if first == b"{":
        for event in _whole(last, as_events):
            yield event
    # Some servers leave their last event unended. One that was cut off does not parse.
    with suppress(json.JSONDecodeError):
        yield _decode(data + last[5:] if last.startswith(b"data:") else data)


def _decode(text: bytes) -> Any:
    try:
        return from_json(text)
    except ValueError:  # It is three times as fast, but refuses half a character, which some servers send.
        return json.loads(text.decode(errors="replace"))


async def _read_to_end(chunks: AsyncIterator[bytes]) -> None:
    """Only then can the connection be used again. The reply is whole already, so no failure here matters."""
    with suppress(Exception):
        async with asyncio.timeout(_SECONDS_TO_HANG_UP):
            async for _ in chunks:
                pass
