"""OpenTelemetry spans by the GenAI conventions. They hold names, ids and counts, and no content."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy from opentelemetry import trace

from abreast.agent.events import AgentEvent
from abreast.agent.model import Model
from abreast.agent.run import Run
from abreast.core.calls import Usage
from abreast.core.events import CallDiscarded, CallFinished, CallStarted
from abreast.wire.reply import Reply

_PROVIDER_NAMES = {"anthropic": "anthropic", "gemini": "gcp.gemini", "bedrock": "aws.bedrock"}


class Spans:
    """Made only when the application has set a tracer provider."""

    def __init__(self, model: Model, run: Run) -> None:
        self._tracer = trace.get_tracer("abreast")
        self._model = model
        self._run = run
        self._common = {
            "gen_ai.provider.name": _PROVIDER_NAMES.get(model.format, "openai"),
            "gen_ai.request.model": model.name,
            "gen_ai.conversation.id": run.id,
        }
        self._request: Any = None
        self._calls: dict[int, Any] = {}

    @classmethod
    def if_wanted(cls, model: Model, run: Run) -> Spans | None:
        # Whoever set a provider has imported it.
        if "opentelemetry.trace" not in sys.modules or isinstance(
            trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
        ):
            return None
        return cls(model, run)

    @contextmanager
    def sitting(self) -> Iterator[None]:
        attributes = self._common | {"gen_ai.operation.name": "invoke_agent"}
        with self._tracer.start_as_current_span("invoke_agent", attributes=attributes, record_exception=False) as span:
            try:
                yield
            finally:
                span.set_attribute("abreast.run.status", self._run.status)
                if self._run.status == "failed":
                    self._fail(span, "failed")
                for left in filter(None, [self._request, *self._calls.values()]):
                    left.end()

    def request_sent(self) -> None:
        attributes: dict[str, Any] = self._common | {"gen_ai.operation.name": "chat", "gen_ai.request.stream": True}
        if self._model.host:
            attributes["server.address"] = self._model.host.rpartition(":")[0] or self._model.host
        name = f"chat {self._model.name}"
        self._request = self._tracer.start_span(name, kind=trace.SpanKind.CLIENT, attributes=attributes)

    def replied(self, reply: Reply) -> None:
        span, self._request = self._request, None
        if span is None:
            return
        span.set_attributes(_usage(reply.usage) | {"gen_ai.response.finish_reasons": [reply.stop_reason]})
        if reply.model:
            span.set_attribute("gen_ai.response.model", reply.model)
        if reply.stop_reason == "error":
            self._fail(span, "provider_error")
        span.end()

    def hear(self, event: AgentEvent) -> None:
        if isinstance(event, CallStarted):
            call = event.call
            attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.type": "function"}
            attributes |= {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.id}
            self._calls[id(call)] = self._tracer.start_span(f"execute_tool {call.name}", attributes=attributes)
        elif isinstance(event, CallFinished | CallDiscarded) and (span := self._calls.pop(id(event.call), None)):
            status = event.result.status if isinstance(event, CallFinished) else "discarded"
            if status != "ok":
                self._fail(span, status)
            span.end()

    def _fail(self, span: Any, kind: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(trace.StatusCode.ERROR)


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }
