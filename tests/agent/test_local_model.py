"""Whole runs against a real model under llama.cpp. It tests the protocols, and is too small to judge guidance by."""

import os
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from abreast import Agent, tool
from abreast.agent import Limits, Model, ModelError, Store

pytestmark = pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic"])


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = Path(os.environ.get("LOCAL_MODEL_DIR", ""))
    if not (folder / "model.gguf").exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs .ci/setup.d/local-model.sh")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    template = Path(__file__).with_name("local_model") / "chat.jinja"
    command = [folder / "llama/bin/llama-server", "--model", folder / "model.gguf", "--jinja", "--chat-template-file"]
    command += [template, "--host", "127.0.0.1", "--port", str(port), "--ctx-size", "2048", "--parallel", "1"]
    command += ["--threads", "1"]  # Its threads spin, which is very slow on a busy machine.
    command += ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]  # Half floats are slow.
    log = tmp_path_factory.mktemp("llama") / "log"
    one_thread = os.environ | {"MKL_NUM_THREADS": "1"}
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, env=one_thread) as server:
        try:
            while not is_ready(f"http://127.0.0.1:{port}/health"):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_ready(health):
    with suppress(OSError), urllib.request.urlopen(health):
        return True
    return False


@tool(reads="weather/{city}")
def get_weather(city: str) -> str:
    """Get the weather for one city."""
    return "rain"


async def test_a_whole_run_with_a_resume(format, url, tmp_path):
    model = Model(f"{format}:smol", base_url=url, params={"temperature": 0}, max_output_tokens=200)
    agent = Agent(model, [get_weather], guidance=False, store=tmp_path / "runs.db")
    run = await agent.run("What is the weather in Paris, Tokyo and Lima?", limits=Limits(turns=1))
    outcomes = [(call.arguments["city"], result.text) for call, result in run.turns[0].outcomes]
    assert (run.status, outcomes) == ("max_turns", [("Paris", "rain"), ("Tokyo", "rain"), ("Lima", "rain")])
    run = await agent.resume(run.id, limits=Limits(turns=3))
    assert (run.status, "rain" in run.output) == ("done", True)
    first, second = (turn.usage for turn in run.turns)
    assert second.input_tokens > first.input_tokens > first.output_tokens > 0
    assert second.cache_read_tokens >= first.input_tokens, "the prefix changed"
    assert Store(tmp_path / "runs.db").load(run.id).messages == run.messages


async def test_its_overflow_is_recognised(format, url):
    with pytest.raises(ModelError, match="does not fit the context window") as raised:
        await Agent(f"{format}:smol", base_url=url).run("word " * 3000)
    assert raised.value.window == 2048
