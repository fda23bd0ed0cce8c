"""The five real SDKs against the scripted model."""

import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import boto3
import openai
import pytest
from botocore.config import Config
from google import genai

from abreast.core.calls import Usage
from abreast.testing import Fail, Say, ScriptedModel, Use

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
CALLS = [Use("read", {"path": "a"}), Use("read", {"path": "é"})]


class Chat:
    def __init__(self):
        self.client = openai.OpenAI(max_retries=0)
        self.history = [{"role": "user", "content": "go"}]

    def ask(self, stream):
        tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
        request = {"model": "m", "messages": self.history, "tools": tools}
        if stream:
            from openai.lib.streaming.chat import ChatCompletionStreamState

            state = ChatCompletionStreamState()
            options = {"include_usage": True}
            for chunk in self.client.chat.completions.create(**request, stream=True, stream_options=options):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = self.client.chat.completions.create(**request)
        message = reply.choices[0].message
        self.history.append(message.model_dump(exclude_none=True))
        self.history += [{"role": "tool", "tool_call_id": c.id, "content": "seen"} for c in message.tool_calls or ()]
        return message.content, reply.usage.prompt_tokens


class Responses(Chat):
    def ask(self, stream):
        tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]
        request = {"model": "m", "input": self.history, "tools": tools}
        if stream:
            with self.client.responses.stream(**request) as events:
                reply = events.get_final_response()
        else:
            reply = self.client.responses.create(**request)
        self.history += [item.model_dump(exclude_none=True) for item in reply.output]
        ids = [item.call_id for item in reply.output if item.type == "function_call"]
        self.history += [{"type": "function_call_output", "call_id": id, "output": "seen"} for id in ids]
        return reply.output_text, reply.usage.input_tokens


class Anthropic:
    def __init__(self):
        self.client = anthropic.Anthropic(max_retries=0)
        self.history = [{"role": "user", "content": "go"}]

    def ask(self, stream):
        tools = [{"name": "read", "input_schema": SCHEMA}]
        request = {"model": "m", "max_tokens": 99, "messages": self.history, "tools": tools}
        if stream:
            with self.client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = self.client.messages.create(**request)
        ids = [block.id for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": id, "content": "seen"} for id in ids]
        self.history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, reply.usage.input_tokens + reply.usage.cache_read_input_tokens


class Gemini:
    def __init__(self):
        self.client = genai.Client()
        self.history = [{"role": "user", "parts": [{"text": "go"}]}]

    def ask(self, stream):
        config = {"tools": [{"function_declarations": [{"name": "read", "parameters_json_schema": SCHEMA}]}]}
        request = {"model": "m", "contents": self.history, "config": config}
        models = self.client.models
        chunks = list(models.generate_content_stream(**request)) if stream else [models.generate_content(**request)]
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        calls = [part.function_call for part in parts if part.function_call]
        results = [{"function_response": {"id": c.id, "name": c.name, "response": {"output": "seen"}}} for c in calls]
        self.history += [{"role": "model", "parts": parts}, {"role": "user", "parts": results}]
        return "".join(p.text or "" for p in parts if not p.thought), chunks[-1].usage_metadata.prompt_token_count


class Bedrock:
    def __init__(self):
        self.client = boto3.Session().client("bedrock-runtime", config=Config(retries={"total_max_attempts": 1}))
        self.history = [{"role": "user", "content": [{"text": "go"}]}]

    def ask(self, stream):
        tools = {"tools": [{"toolSpec": {"name": "read", "inputSchema": {"json": SCHEMA}}}]}
        request = {"modelId": "m", "messages": self.history, "toolConfig": tools}
        if stream:
            message, usage = self.assemble(self.client.converse_stream(**request)["stream"])
        else:
            reply = self.client.converse(**request)
            message, usage = reply["output"]["message"], reply["usage"]
        ids = [block["toolUse"]["toolUseId"] for block in message["content"] if "toolUse" in block]
        results = [{"toolResult": {"toolUseId": id, "content": [{"text": "seen"}]}} for id in ids]
        self.history += [message, {"role": "user", "content": results}]
        text = "".join(block.get("text", "") for block in message["content"])
        return text, usage["inputTokens"] + usage["cacheReadInputTokens"]

    @staticmethod
    def assemble(events):
        """boto3 has no assembler of its own, so borrow that of Strands."""
        import asyncio

        from strands.event_loop.streaming import process_stream

        async def source():
            for event in events:
                yield event

        async def last():
            return [event async for event in process_stream(source())][-1]["stop"]

        _, message, usage, _ = asyncio.run(last())
        return {"role": "assistant", "content": message["content"]}, usage


@pytest.fixture(params=[Chat, Responses, Anthropic, Gemini, Bedrock])
def connect(request, monkeypatch):
    def connect(model):
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        return request.param()

    return connect


@pytest.mark.parametrize("stream", [False, True])
def test_a_signed_tool_loop(connect, stream):
    first = Say("Looking.", CALLS, reasoning="Both are needed.", usage=Usage(50, 5, cache_read_tokens=20))
    with ScriptedModel([first, "Done."]) as model:
        sdk = connect(model)
        assert sdk.ask(stream) == ("Looking.", 50)
        assert sdk.ask(stream)[0] == "Done."
    before, after = model.requests
    assert (before.turn, before.user_text, before.model, before.stream) == (0, "go", "m", stream)
    assert before.tools == {"read": SCHEMA}
    assert (after.turn, [result.text for result in after.results]) == (1, ["seen", "seen"])
    assert [call.parsed for call in after.history[1].calls] == [call.arguments for call in CALLS]


def test_an_unanswered_call_is_refused(connect):
    with ScriptedModel([CALLS, "Done."]) as model:
        sdk = connect(model)
        sdk.ask(False)
        sdk.history.pop()
        with pytest.raises(Exception, match=r"400|ValidationException"):
            sdk.ask(False)
    assert len(model.refusals) == len(model.requests) == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("end", ["error", "broken"])
def test_a_failed_reply_raises_in_the_sdk(connect, stream, end):
    with ScriptedModel([Say(calls=CALLS, end=end), "Again."]) as model:
        sdk = connect(model)
        with pytest.raises(Exception, match=r"(?i)error|overloaded|connect|closed|prematurely|completed"):
            sdk.ask(stream)
        assert sdk.ask(stream)[0] == "Again."


def test_http_errors_reach_the_sdk(connect):
    with ScriptedModel([Fail(429, "Slow down.")]) as model, pytest.raises(Exception, match="Slow down"):
        connect(model).ask(False)
    with ScriptedModel(["Unused."], context_window=5) as model, pytest.raises(Exception, match=r"exceeds|too long"):
        connect(model).ask(False)


def ask(client, text="go", **options):
    return client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}], **options)


def test_retry_after_is_sent():
    with ScriptedModel([Fail(429, retry_after=7)]) as model, pytest.raises(openai.RateLimitError) as caught:
        ask(openai.OpenAI(base_url=model.url, api_key="k", max_retries=0))
    assert caught.value.response.headers["retry-after"] == "7"


def test_a_stream_pauses_on_an_event():
    go_on = threading.Event()
    with ScriptedModel([[CALLS[0], Use("held", delay=go_on.wait)]]) as model:
        for chunk in ask(openai.OpenAI(base_url=model.url + "/v1", api_key="k"), stream=True):
            if any(call.function.name == "held" for call in chunk.choices[0].delta.tool_calls or ()):
                go_on.set()
    assert chunk.choices[0].finish_reason == "tool_calls"


def test_clients_are_served_at_once():
    everyone = threading.Barrier(50, timeout=60)
    with ScriptedModel(lambda r: Say(r.user_text, delay=everyone.wait)) as model, ThreadPoolExecutor(50) as pool:
        client = openai.OpenAI(base_url=model.url, api_key="k")
        replies = list(pool.map(lambda n: ask(client, str(n)).choices[0].message.content, range(50)))
    assert replies == [str(n) for n in range(50)]


def test_a_failing_script_fails_the_test():
    with pytest.raises(ZeroDivisionError), ScriptedModel(lambda request: 1 / 0) as model:
        ask(openai.OpenAI(base_url=model.url, api_key="k"))
