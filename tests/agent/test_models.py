import json
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from abreast import AbreastError, Agent
from abreast.agent import Limits, Model, ModelError, Store
from abreast.agent.events import Retrying
from abreast.agent.providers.clients import client_for
from abreast.core.errors import MissingExtraError
from abreast.core.events import TextDelta
from abreast.testing import Fail, Say, ScriptedModel, response
from tests.agent.desk import Desk, get, put, serving

pytestmark = pytest.mark.usefixtures("no_backoff")


async def test_parallel_calls_are_switched_on():
    for format in ("openai-chat", "openai-responses", "anthropic"):
        with serving(["ok"], format) as (agent, server, _):
            await agent.run("Go")
        body = server.requests[0].body
        assert body.get("parallel_tool_calls") or body["tool_choice"]["disable_parallel_tool_use"] is False


async def test_no_tools(format):
    with ScriptedModel(["ok"]) as server:
        assert (await Agent(f"{format}:m", base_url=server.url + "/").run("Go")).output == "ok"
    assert not [name for name in server.requests[0].body if "tool" in name or "system" in name]


async def test_params_are_added_merged_and_removed():
    with serving(["ok"], model={"params": {"temperature": 0, "stream_options": None}}) as (agent, server, _):
        await agent.run("Go")
    assert (server.requests[0].body["temperature"], "stream_options" in server.requests[0].body) == (0, False)
    model = {"params": {"generationConfig": {"topK": 1}}, "max_output_tokens": 99}
    with serving(["ok"], "gemini", model=model) as (agent, server, _):
        await agent.run("Go")
    assert server.requests[0].body["generationConfig"] == {"topK": 1, "maxOutputTokens": 99}


async def test_settings_come_from_the_sdks_environment(format, monkeypatch):
    with ScriptedModel(["ok"]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        assert (await Agent(f"{format}:m").run("Go")).output == "ok"
    assert "scripted-key" in str(server.requests[0].headers)


def own_client(kind, url):
    import anthropic
    import boto3
    import openai
    from google import genai

    aws = {"aws_access_key_id": "mine", "aws_secret_access_key": "s", "region_name": "us-east-1"}
    return {
        "openai-chat sync": lambda: openai.OpenAI(base_url=url, api_key="mine"),
        "openai-responses async": lambda: openai.AsyncOpenAI(base_url=url, api_key="mine"),
        "openai-chat azure": lambda: openai.AsyncAzureOpenAI(azure_endpoint=url, api_key="mine", api_version="1"),
        "anthropic sync": lambda: anthropic.Anthropic(base_url=url, api_key="mine"),
        "anthropic async": lambda: anthropic.AsyncAnthropic(base_url=url, api_key="mine"),
        "gemini client": lambda: genai.Client(api_key="mine", http_options={"base_url": url}),
        "gemini vertex": lambda: genai.Client(vertexai=True, api_key="mine", http_options={"base_url": url}),
        "bedrock boto3": lambda: boto3.client("bedrock-runtime", endpoint_url=url, **aws),
    }[kind]()


@pytest.mark.parametrize(
    "kind",
    [
        "openai-chat sync",
        "openai-responses async",
        "openai-chat azure",
        "anthropic sync",
        "anthropic async",
        "gemini client",
        "gemini vertex",
        "bedrock boto3",
    ],
)
async def test_the_users_own_client(kind):
    with ScriptedModel([get("a"), "ok"]) as server:
        run = await Agent(f"{kind.split()[0]}:m", Desk().dispatcher(), client=own_client(kind, server.url)).run("Go")
    assert (run.output, server.refusals) == ("ok", [])
    assert "mine" in str(server.requests[1].headers)


async def test_claude_on_vertex_gets_the_model_in_its_url():
    import anthropic
    import httpx2

    sent = []

    def refuse(request):
        sent.append(request)
        return httpx2.Response(404, json={})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(refuse))
    client = anthropic.AsyncAnthropicVertex(
        region="r", project_id="p", access_token="t", base_url="http://127.0.0.1/v1", http_client=http
    )
    with pytest.raises(ModelError):
        await Agent("anthropic:claude", client=client).run("Go")
    assert sent[0].url.path.endswith("/models/claude:streamRawPredict")
    assert b"anthropic_version" in sent[0].content


@pytest.mark.parametrize("end", ["broken", "error"])
async def test_a_failed_stream_is_retried_and_its_write_runs_once(format, end):
    with serving([Say("Hm", [get("a"), put("b")], end=end), [get("a"), put("b")], "ok"], format) as (
        agent,
        server,
        desk,
    ):
        run = await agent.run("Go")
    assert (run.output, run.turn_count, desk.writes) == ("ok", 2, ["b"])
    assert server.requests[0].raw == server.requests[1].raw


async def test_retry_after_is_honoured_and_the_hook_sees_each_try(format):
    seen, events = [], []

    @asynccontextmanager
    async def hook(request):
        try:
            yield
            seen.append("ok")
        except ModelError as error:
            seen.append((error.status, error.retry_after))
            raise

    with serving([Fail(429, retry_after=0.05), Fail(503), "ok"], format, around_request=hook) as (agent, _, _):
        await agent.run("Go", on_event=events.append)
    assert seen == [(429, 0.05), (503, None), "ok"]
    assert [event.delay for event in events if isinstance(event, Retrying)] == [0.05, 0]


@pytest.mark.parametrize(
    ("failure", "tries", "words"),
    [
        (Fail(401, "Bad key"), 1, r"refused the key \(HTTP 401: Bad key\). Check [A-Z_]+"),
        (Fail(404, "No model\n\x1b[2J"), 1, "does not serve m .* Check the model's name"),
        (Fail(400, "Bad schema"), 1, "refused the request .*Bad schema"),
        (Fail(500), 5, "failed .* Try again later"),
        (Fail(429, retry_after=4000), 1, "wait of 4000 s"),
    ],
)
async def test_a_failure_is_one_line_and_the_run_is_kept(format, failure, tries, words, tmp_path):
    with serving([put("a"), *[failure] * tries, "ok"], format, store=tmp_path / "s.db") as (agent, _, desk):
        with pytest.raises(ModelError, match=words) as raised:
            await agent.run("Go")
        assert str(raised.value).isprintable()
        kept = Store(tmp_path / "s.db").load(raised.value.run.id)
        assert (kept.status, kept.error) == ("failed", str(raised.value))
        assert ((await agent.resume(kept.id)).output, desk.writes) == ("ok", ["a"])


async def test_a_dead_server(format):
    with socket.socket() as bound:  # Ours, and not listening.
        bound.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"Could not reach the server at {address} .*base URL") as raised:
            await Agent(f"{format}:m", base_url=f"http://{address}").run("Go")
    assert raised.value.transient


async def test_a_missing_key(format):
    with pytest.raises(ModelError, match=r"is set for m\. Set (\w+_API_KEY|AWS_REGION)\.$") as raised:
        await Agent(f"{format}:m").run("Go")
    assert raised.value.run.status == "failed"


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    monkeypatch.delitem(sys.modules, "abreast.agent.providers.anthropic", raising=False)
    with pytest.raises(MissingExtraError, match=r"pip install 'abreast\[anthropic\]'"):
        Agent("anthropic:m")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Agent("gpt-4o"), "FORMAT:NAME"),
        (lambda: Agent("openai:gpt-4o"), "Did you mean openai-chat"),
        (lambda: Agent("anthropic:"), "FORMAT:NAME"),
        (lambda: Agent("openai-chat:m", base_url="localhost:8080"), "must start with http"),
        (lambda: Agent("openai-chat:m", base_url="http://localhost:80a"), "malformed"),
        (lambda: Agent("openai-chat:m", client=object()), "cannot speak openai-chat"),
        (lambda: Agent("openai-chat:m", output=socket.socket), "output= needs"),
        (lambda: Agent("openai-chat:m").run_sync(" "), "some text"),
        (lambda: Agent("openai-chat:m").resume_sync("abc"), "store="),
        (lambda: Model("openai-chat:m", params={"messages": []}), "cannot set 'messages'"),
        (lambda: Model("openai-chat:m", retries=-1), "retries"),
        (lambda: Limits(turns="3"), "turns must be a number"),
        (lambda: Limits(cost=0), "above 0"),
    ],
)
def test_a_mistyped_setting(make, words):
    with pytest.raises(AbreastError, match=words):
        make()


@pytest.mark.parametrize("format", ["openai-chat", "anthropic"])
async def test_a_base_url_keeps_its_query_and_a_key_loses_its_line_ending(format, monkeypatch):
    with ScriptedModel(["ok"]) as server:
        model = Model(f"{format}:m", base_url=f"{server.url}/v1?api-version=1")
        monkeypatch.setenv(model.provider.key_variables[0], "from-a-crlf-file\r")
        assert (await Agent(model).run("Go")).output == "ok"
    client = await client_for(model.provider)
    assert (client.base_url.path.count("v1"), client.default_query) == (format != "anthropic", {"api-version": "1"})


async def test_keys_are_never_stored(tmp_path):
    key, store = "sk-very-secret-key", tmp_path / "s.db"
    with ScriptedModel([get("a"), Fail(401, f"Incorrect key {key}")]) as server, pytest.raises(ModelError) as raised:
        model = Model("openai-chat:m", base_url=server.url.replace("//", "//me:password1@"), api_key=key)
        await Agent(model, Desk().dispatcher(), store=store).run("Go")
    everything = b"".join(path.read_bytes() for path in tmp_path.iterdir()) + str(raised.value).encode()
    assert b"Incorrect key" in everything
    assert key.encode() not in everything
    assert b"password1" not in everything


@contextmanager
def raw_server(*pieces, headers=b""):
    """Answers every request with these bytes, sent apart. Gives its URL."""

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n%b\r\n" % headers)
            for piece in pieces:
                self.wfile.write(piece)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


SSE = (
    ': comment\r\n\r\ndata:{"choices":[{"index":0,\r\ndata: "delta":{"content":"é\u2028!"}}]}\r\n\r\n'
    'event: x\ndata: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
).encode()


async def test_events_are_read_however_they_are_framed_and_split():
    with raw_server(*(bytes([byte]) for byte in SSE)) as url:
        assert (await Agent("openai-chat:m", base_url=url).run("Go")).output == "é\u2028!"


async def test_a_character_may_be_split_between_events():
    halves = (b'data: {"choices":[{"delta":{"content":"\\u%b"}}]}\n\n' % half for half in (b"d83d", b"de00"))
    with raw_server(*halves, SSE) as url:
        assert (await Agent("openai-chat:m", base_url=url).run("Go")).output == "😀é\u2028!"


async def test_a_last_event_needs_no_blank_line():
    with raw_server(SSE.removesuffix(b"\ndata: [DONE]\n\n")) as url:
        assert (await Agent("openai-chat:m", base_url=url).run("Go")).status == "done"


@pytest.mark.parametrize("end", ["stop", "length"])
@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini"])
async def test_a_server_that_will_not_stream_gives_the_turn_of_its_whole_response(format, end):
    whole = response(format, Say("Looking.", [get("a"), put("a"), put("b")], reasoning="Hm.", end=end))
    desk, alone, events = Desk(), Desk(), []
    with raw_server(b"\n", json.dumps(whole, indent=1).encode()) as url:
        agent = Agent(f"{format}:m", desk.dispatcher(), base_url=url, limits=Limits(turns=1))
        run = await agent.run("Go", on_event=events.append)
    turn = await alone.dispatcher().run(whole)
    assert (run.messages[-1], run.usage, desk.writes) == (turn.messages[-1], turn.usage, alone.writes)
    assert end == "length" or run.messages[1:] == turn.messages
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Looking."


@pytest.mark.parametrize("kind", ["OpenAI", "AsyncOpenAI"])
async def test_your_own_client_takes_a_whole_response_too(kind):
    import openai

    least = b'{"choices": [{"message": {"role": "assistant", "content": "ok"}}]}'
    with raw_server(least, headers=b"Content-Type: application/json\r\n") as url:
        client = getattr(openai, kind)(base_url=url, api_key="none")
        assert (await Agent("openai-chat:m", client=client).run("Go")).output == "ok"


async def test_a_run_does_not_move_to_another_server_by_default(monkeypatch):
    with ScriptedModel(["one", "two"]) as server, ScriptedModel([]) as usual:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        run = await Agent("openai-chat:m").run("Go")
        monkeypatch.setenv("OPENAI_BASE_URL", usual.url)
        with pytest.raises(AbreastError, match="no base URL is given"):
            await Agent("openai-chat:m").resume(run, "More")
        assert (await Agent("openai-chat:m", base_url=server.url).resume(run, "More")).output == "two"
    assert usual.requests == []


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"<html>Hello</html>", "No events came .* base URL"),
        (b'{"status": "up"}', "No events came .* base URL"),
        (b'{"error": {"message": "Out of memory"}}', "failed .Out of memory"),
        (b'{"choices": [{"message": {"content": "cut o', "reply from .* failed"),
        (b"data: {oops\n\n", "reply from .* failed"),
    ],
)
async def test_a_server_that_is_not_a_model(answer, words):
    with raw_server(answer) as url, pytest.raises(ModelError, match=words):
        await Agent("openai-chat:m", base_url=url).run("Go")


async def test_a_long_body_arrives_whole(format):
    with serving(lambda r: get("a", size=39_000) if r.turn < 12 else "ok", format) as (agent, server, _):
        await agent.run("Go")
    assert [len(r.text) for entry in server.requests[-1].history[-8:] for r in entry.results] == [39_000] * 4
    assert len(server.requests[-1].raw) > 450_000


def test_clients_are_closed_without_being_asked():
    program = """
import asyncio, gc, sys
from abreast import Agent
for format in ("openai-chat", "gemini", "openai-chat"):
    Agent(f"{format}:m", base_url=sys.argv[1]).run_sync("Go")
    asyncio.run(Agent(f"{format}:m", base_url=sys.argv[1]).run("Go"))
    gc.collect()
"""
    with ScriptedModel(lambda request: "ok") as server:
        command = [sys.executable, "-W", "error::ResourceWarning", "-c", program, server.url]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
