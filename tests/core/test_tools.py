import asyncio
import datetime
import enum
import functools
import json
import threading
from contextvars import ContextVar
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from abreast import Dispatcher, Image, Tool, ToolError, tool
from abreast.core.errors import DeclarationError, InputError
from abreast.core.schedule import key_of
from tests.dispatch.support import reply, statuses


class Colour(enum.Enum):
    RED = "red"


class Line(BaseModel):
    sku: str


@dataclass
class Receipt:
    day: datetime.date
    line: Line


def result_of(function, arguments=None, **options):
    made = function if isinstance(function, Tool) else tool(function, name="t", **options)
    return Dispatcher([made]).run_sync(reply((made.name, arguments or {}))).results[0]


def test_schema_and_values_come_from_hints_and_docstring():
    @tool
    def order(lines: list[Line], colour: Colour, schema: "datetime.date | None" = None) -> "NotImported":  # noqa: F821, UP037
        """Place an order.

        Args:
            colour: Of the wrapping.
        """
        return Receipt(schema, lines[0]), colour

    assert order.description == "Place an order."
    assert order.parameters["required"] == ["lines", "colour"]
    assert order.parameters["properties"]["colour"]["description"] == "Of the wrapping."
    result = result_of(order, {"lines": [{"sku": "x"}], "colour": "red", "schema": "2027-01-05"})
    assert json.loads(result.text) == [{"day": "2027-01-05", "line": {"sku": "x"}}, "red"]
    assert order([1], 2)[1] == 2


@pytest.mark.parametrize(
    ("reads", "arguments", "expected"),
    [
        ("o/{id}", {"id": 17.0}, ["o/17"]),
        ("o/{id}", {"id": [1, "2"]}, ["o/1", "o/2"]),
        ("o/x-{id}/lines", {}, ["o"]),
        ("{id}", {"id": None}, ["*"]),
        ("file:{id}", {}, ["file:/"]),
        ("o/{id.sku}", {"id": [{"sku": "a"}, Line(sku="b")]}, ["o/a", "o/b"]),
        ("o/{id}", {"id": {"a": 1}}, ["o"]),
        ("o/{id}", {"id": list(range(2000))}, ["o"]),
        (["o/{id}", "p/{shelf}"], {"id": Colour.RED}, ["o/red", "p/top"]),
        (lambda id: f"o/{id}", {"id": 1}, ["o/1"]),
        (lambda arguments: [f"o/{arguments['id']}"], {"id": 1}, ["o/1"]),
        (lambda **given: given["shelf"], {}, ["top"]),
    ],
)
def test_resources_are_filled_from_arguments_and_widen_when_unsure(reads, arguments, expected):
    made = Tool("t", "", {"properties": {"id": {}, "shelf": {"default": "top"}}}, print, reads=reads)
    assert list(made.effects(arguments).reads) == expected


def test_spellings_of_a_name_share_a_key():
    assert {key_of(name) for name in ["orders/ab", "Orders/AB ", "orders//ab/", "orders/./ab"]} == {"orders/ab"}
    assert key_of("orders/1/../2") == key_of("orders/*") == "orders"


def takes_id(order_id: str): ...


def takes_many(*ids): ...


def takes_lock(lock: threading.Event): ...


class Holder:
    @tool
    def method(self): ...


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: tool(takes_id, reads="orders/{orderid}"), "Did you mean order_id"),
        (lambda: tool(takes_id, reads="orders/{}"), "no parameter"),
        (lambda: tool(takes_id, reads="orders/{order_id"), "malformed"),
        (lambda: tool(takes_id, reads=True), "a resource is a name"),
        (lambda: tool(takes_id, writes=lambda a, b: "x"), "no parameter 'a'"),
        (lambda: tool(takes_id, read_only=True, writes="x"), "Keep one"),
        (lambda: tool(takes_id, writes="x", retries=2), "only reads are retried"),
        (lambda: tool(takes_id, timeout=0), "above 0"),
        (lambda: tool(takes_many), "by name"),
        (lambda: tool(takes_lock), "no schema"),
        (lambda: tool("orders/{id}"), "by name"),
        (lambda: Dispatcher([tool(takes_id), tool(takes_id)]), "Two tools"),
        (lambda: Dispatcher([Holder.method]), "from an instance"),
        (lambda: Dispatcher(["read_file"]), "Expected a tool"),
        (lambda: Dispatcher([], max_concurrency=0), "1 or more"),
        (lambda: Dispatcher([], approve=True), "approve must be a function"),
        (lambda: Dispatcher([], pre_tool_call=[print]), "pre_tool_call must be a function"),
        (lambda: Dispatcher([], budget=30_000), "must be a Budget"),
    ],
)
def test_a_bad_declaration_fails_when_it_is_made(declare, complaint):
    with pytest.raises(DeclarationError, match=complaint):
        declare()


def test_errors_tell_the_model_how_to_recover():
    def refuse():
        raise ToolError("Order 9 is closed.")

    calls = [("takes_di", {}), ("takes_id", {"order": 1}), ("takes_id", '{"order_id": "1'), ("refuse", {})]
    turn = Dispatcher([takes_id, refuse]).run_sync(reply(*calls, ("takes_id", {"order_id": 17})))
    assert statuses(turn) == ["error"] * 4 + ["ok"]
    assert "Did you mean takes_id?" in turn.results[0].text
    assert "order_id: Field required" in turn.results[1].text and '"required":["order_id"]' in turn.results[1].text
    assert turn.results[3].text == "Order 9 is closed."


def test_a_raw_schema_is_enforced_and_remote_references_are_not_fetched():
    typed = Tool("t", "", {"properties": {"n": {"type": "integer"}}}, lambda n: n + 1)
    assert [result_of(typed, {"n": n}).status for n in (1, "1")] == ["ok", "error"]
    remote = Tool("t", "", {"properties": {"n": {"$ref": "http://127.0.0.1:9/n.json"}}}, lambda n: n)
    assert "never fetched" in result_of(remote, {"n": 1}).text


def test_a_tool_cannot_change_the_history():
    message = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "t", "input": {"x": [1]}}]}
    turn = Dispatcher([Tool("t", "", {}, lambda x: x.clear())]).run_sync(message)
    assert turn.messages[0]["content"][0]["input"] == {"x": [1]}


def test_images_and_values_that_json_cannot_hold():
    result = result_of(lambda: ["A chart.", Image(b"\x89PNG")])
    assert (result.text, result.files) == ("A chart.", (Image(b"\x89PNG"),))
    assert result_of(lambda: {(1, 2): b"\xff"}).text == "{(1, 2): b'\\xff'}"


async def test_every_kind_of_callable_sees_context_variables_even_under_a_running_loop():
    user = ContextVar("user")
    user.set("ada")

    async def waits(greeting: str = "hi"):
        await asyncio.sleep(0)
        return user.get()

    class Callable:
        async def __call__(self):
            return user.get()

    for function in (lambda: user.get(), waits, lambda: waits(), Callable(), functools.partial(waits, "yo")):
        assert result_of(function).text == "ada"


def test_blocking_tools_really_overlap():
    all_in = threading.Barrier(40, timeout=30)
    turn = Dispatcher([tool(lambda: all_in.wait(), name="meet", read_only=True)]).run_sync(reply(*[("meet", {})] * 40))
    assert statuses(turn) == ["ok"] * 40


@pytest.mark.parametrize("response", [None, 7, "hello", {"weather": "fine"}])
def test_what_is_no_response_is_refused(response):
    with pytest.raises(InputError):
        Dispatcher([]).run_sync(response)
