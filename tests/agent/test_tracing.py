import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from abreast.core.calls import Usage
from abreast.testing import Fail, Say, ScriptedModel
from tests.agent.desk import get, put, serving


@pytest.fixture
def exporter(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # `set_tracer_provider` cannot be undone.
    return exporter


async def test_spans(exporter, format, no_backoff):
    script = [Fail(500), Say("", [get("secret"), put("bad")], usage=Usage(100, 10, 60)), "ok"]
    with serving(script, format) as (agent, _, _):
        run = await agent.run("Go")
    *children, root = exporter.get_finished_spans()
    assert (root.name, root.attributes["gen_ai.conversation.id"]) == ("invoke_agent", run.id)
    assert {span.parent.span_id for span in children} == {root.context.span_id}
    assert sorted((span.name, span.attributes.get("error.type", "")) for span in children) == [
        ("chat m", ""),
        ("chat m", ""),
        ("chat m", "provider_error"),
        ("execute_tool get", ""),
        ("execute_tool put", "error"),
    ]
    chat = [span.attributes for span in children if span.name == "chat m"][1]
    assert (chat["gen_ai.usage.input_tokens"], chat["gen_ai.usage.cache_read.input_tokens"]) == (100, 60)
    assert "secret" not in "".join(span.to_json() for span in children)


def test_nothing_heavy_is_loaded_before_the_first_request():
    program = """
import contextlib, sys
from abreast import Agent
def look(request):
    print([name for name in ("opentelemetry", "genai_prices", "anthropic", "rich") if name in sys.modules])
    return contextlib.nullcontext()
Agent("openai-chat:gpt-4o", base_url=sys.argv[1], around_request=look).run_sync("Go")
"""
    with ScriptedModel(["ok"]) as server:
        done = subprocess.run(
            [sys.executable, "-W", "error", "-c", program, server.url], capture_output=True, text=True
        )
    assert (done.stdout, done.stderr) == ("[]\n", "")
