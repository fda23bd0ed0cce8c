"""Each format through its real SDK, against a server that refuses what the provider refuses."""

import asyncio
import json
import threading
from contextlib import AsyncExitStack, suppress

import anthropic
import boto3
import openai
import pytest
from botocore.config import Config
from google import genai

from abreast import Dispatcher, File, Image, ToolError, tool, wire
from abreast.testing import Say, ScriptedModel, Use
from abreast.wire.history import read_history

WAYS = [
    (format, mode, client)
    for format in wire.FORMATS
    for mode in ("whole", "stream", "helper")
    for client in ("sync", "async")
    if not (mode == "helper" and format in ("gemini", "bedrock")) and (format, client) != ("bedrock", "async")
]
every_way = pytest.mark.parametrize(("format", "mode", "client"), WAYS)
PIXELS = bytes(range(256))


async def request(stack, format, mode, client, messages, tools):
    """What the SDK gives for one request."""
    is_async = client == "async"
    if format == "bedrock":
        sdk = boto3.Session().client("bedrock-runtime", config=Config(retries={"total_max_attempts": 1}))
        stack.callback(sdk.close)
        send = sdk.converse if mode == "whole" else sdk.converse_stream
        return send(modelId="m", messages=messages, toolConfig={"tools": tools})
    if format == "gemini":
        sdk = stack.enter_context(genai.Client())
        models = (await stack.enter_async_context(sdk.aio)).models if is_async else sdk.models
        send = models.generate_content if mode == "whole" else models.generate_content_stream
        response = send(model="m", contents=messages, config={"tools": tools})
        return await response if is_async else response

    async def enter(manager):
        return await stack.enter_async_context(manager) if is_async else stack.enter_context(manager)

    if format == "anthropic":
        sdk = await enter((anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(max_retries=0))
        resource, body = sdk.messages, {"messages": messages, "max_tokens": 99}
    else:
        sdk = await enter((openai.AsyncOpenAI if is_async else openai.OpenAI)(max_retries=0))
        chat = format == "openai-chat"
        resource, body = (
            (sdk.chat.completions, {"messages": messages}) if chat else (sdk.responses, {"input": messages})
        )
    if mode == "helper":
        return await enter(resource.stream(model="m", tools=tools, **body))
    response = resource.create(model="m", tools=tools, stream=mode == "stream", **body)
    return await response if is_async else response


class Conversation:
    def __init__(self, model, monkeypatch, format, mode, client):
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        self.way, self.messages = (format, mode, client), [wire.user_message(format, "go")]
        self.written, self.was_read = [], threading.Event()

        @tool(name="files.read", reads="{path}")
        async def read(path: str):
            self.was_read.set()
            if path == "silent":
                raise ToolError("")
            return [Image(PIXELS), File(b"%PDF", "application/pdf", "a.pdf")] if path == "media" else f"{path}\udc80"

        @tool(writes="{path}")
        async def write(path: str):
            self.written.append(path)
            return ""

        self.dispatcher = Dispatcher([read, write])

    async def step(self, during=None):
        async with AsyncExitStack() as stack:
            response = await request(stack, *self.way, self.messages, self.dispatcher.schemas(self.way[0]))
            turn = self.dispatcher.start(response)
            try:
                if during:
                    await during(turn)
                return await turn
            finally:
                self.messages = wire.loads(wire.dumps(self.messages + turn.messages))


def reading(format, path):
    return Use(wire.Names(format, ["files.read"]).to_wire("files.read"), {"path": path})


@every_way
async def test_a_conversation_with_reasoning_files_and_errors(monkeypatch, format, mode, client):
    calls = [reading(format, "é"), Use("write", {"path": "b"}), reading(format, "media"), reading(format, "silent")]
    script = [Say("So.", calls, reasoning="Hm."), Say(calls=[Use("write", '{"path"')], reasoning="Again."), "Done."]
    with ScriptedModel(script) as model:
        talk = Conversation(model, monkeypatch, format, mode, client)
        turns = [await talk.step() for _ in script]
    assert not model.refusals
    assert [result.status for turn in turns for result in turn.results] == ["ok", "ok", "ok", "error", "error"]
    assert [(turn.text, turn.stop_reason) for turn in turns[::2]] == [("So.", "tool_calls"), ("Done.", "end")]
    assert talk.written == ["b"]
    results = model.requests[1].results
    assert len(results) == 4 and results[0].text.startswith("é")
    assert wire.dumps(PIXELS)[1:-1] in json.dumps(model.requests[1].body).replace("-", "+").replace("_", "/")
    assert "parsed" not in json.dumps(model.requests[2].body)


@pytest.mark.parametrize(("format", "mode", "client"), [way for way in WAYS if way[1] != "whole"])
@pytest.mark.parametrize("end", ["length", "refusal", "error", "broken", "stopped"])
async def test_a_conversation_goes_on_after_a_bad_end(monkeypatch, format, mode, client, end):
    release = threading.Event()
    calls = [reading(format, "a"), Use("write", {"path": "b"}), Use("write", {"path": "c"})]
    script = [Say("So.", calls, "Hm.", end_delay=release.wait, end="stop" if end == "stopped" else end), "Done."]

    async def once_the_read_has_started(turn):
        try:
            assert await asyncio.to_thread(talk.was_read.wait, 60), "the read waited for the end of the reply"
            if end == "stopped":
                turn.stop()
        finally:
            release.set()

    with ScriptedModel(script) as model:
        talk = Conversation(model, monkeypatch, format, mode, client)
        if end in ("error", "broken"):
            with suppress(Exception):  # each SDK has its own, and one reports errors only in band
                await talk.step(once_the_read_has_started)
        else:
            await talk.step(once_the_read_has_started)
        assert talk.was_read.is_set() and talk.written == []
        assert all(results := read_history(talk.messages).turns[1].results) and results
        assert (await talk.step()).text == "Done."
    assert not model.refusals


def test_redacted_reasoning_reaches_bedrock_as_it_came(monkeypatch):
    deltas = [{"reasoningContent": {"redactedContent": part}} for part in (PIXELS[:100], PIXELS[100:])]
    assembler = wire.Assembler()
    for index, delta in [(0, deltas[0]), (0, deltas[1]), (1, {"text": "So."})]:
        assembler.feed({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}})
    messages = [wire.user_message("bedrock", "go"), *assembler.finish().messages, wire.user_message("bedrock", "on")]
    with ScriptedModel(["Done."]) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        boto3.Session().client("bedrock-runtime").converse(modelId="m", messages=wire.loads(wire.dumps(messages)))
    assert model.requests[0].body["messages"] == json.loads(wire.dumps(messages))
    assert messages[1]["content"][0] == {"reasoningContent": {"redactedContent": PIXELS}}


@pytest.mark.parametrize("format", wire.FORMATS)
async def test_the_assistants_part_of_an_sdk_response_is_enough(monkeypatch, format):
    with ScriptedModel([Say("So.", [Use("write", {"path": "b"})], reasoning="Hm.")]) as model:
        talk = Conversation(model, monkeypatch, format, "whole", "sync")
        async with AsyncExitStack() as stack:
            response = await request(stack, *talk.way, talk.messages, talk.dispatcher.schemas(format))
    part = {
        "openai-chat": lambda: response.choices[0].message,
        "openai-responses": lambda: response.output,
        "anthropic": lambda: {"role": "assistant", "content": response.content},
        "gemini": lambda: response.candidates[0].content,
        "bedrock": lambda: response["output"]["message"],
    }[format]()
    assert (await talk.dispatcher.run(part)).messages == (await talk.dispatcher.run(response)).messages
    assert talk.written == ["b", "b"]
