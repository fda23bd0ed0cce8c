import asyncio
import json

import pytest

from abreast import Deny, Dispatcher, Effects, Output, Tool, tool
from tests.dispatch.support import reply, spans, statuses, stream
from tests.dispatch.virtual_time import on_virtual_time


def batch(*entries):
    calls = [entry if isinstance(entry, dict) else {"name": entry[0], "arguments": entry[1]} for entry in entries]
    return "tool_call", {"calls": calls}


def offered(dispatcher):
    return [schema["function"]["name"] for schema in dispatcher.schemas("openai-chat")]


@tool(reads="customers/{id}")
async def customer(id: str):
    await asyncio.sleep(1)
    if id == "nobody":
        raise KeyError(id)
    return {"plan": {"id": 7}, "orders": [{"id": n} for n in (1, 2, 3)], "returns": []}


CUSTOMER = ("customer", {"id": "c"})
EACH_ORDER = {"name": "get", "for_each": {"$from": 0, "path": "orders"}, "arguments": {"id": {"$item": "id"}}}


@on_virtual_time
async def test_a_batch_is_split_into_ordinary_calls(shop):
    dispatcher = Dispatcher([], defer=shop.tools)
    message = reply(batch(("add", {"id": 1}), ("get", {"id": 1}), ("get", {"id": 2})), ("get", {"id": 3}))
    turn, again = await dispatcher.run(message), await dispatcher.run(message)
    stored = turn.messages[0]["tool_calls"]
    assert [call["function"]["name"] for call in stored] == ["add", "get", "get", "get"]
    assert [call["id"] for call in stored] == [r.id for r in turn.results] == [r.id for r in again.results]
    assert (stored[0]["id"], [start for start, _ in spans(turn)]) == ("c0", [0, 1, 0, 0])


@on_virtual_time
async def test_entries_start_early(shop):
    turn = await Dispatcher(shop.tools).run(stream(batch(("get", {"id": 1}), ("add", {"id": 2})), gap=5))
    assert spans(turn) == [(5, 6), (10, 11)]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"calls": []},
        {"calls": "get"},
        batch(("add", {"id": 1}), {"arguments": {}})[1],
        batch(("add", {"id": 1}), ("get", "{}"))[1],
        batch(("add", {"id": 1}), {"name": "get", "args": {}})[1],
        batch(("add", {"id": 1}), batch(("get", {"id": 1})))[1],
        batch(*[("get", {"id": 1})] * 65)[1],
    ],
)
@on_virtual_time
async def test_a_malformed_batch_gets_one_error_and_runs_nothing(shop, arguments):
    turn = await Dispatcher(shop.tools).run(reply(("tool_call", arguments)))
    assert (statuses(turn), shop.ran) == (["error"], [])


@on_virtual_time
async def test_a_chain_runs_in_one_turn_and_is_answered_as_one_call(shop):
    seen = []
    shop.orders = {"1": 10, "2": 20, "3": 30, "7": 70}
    entries = [
        CUSTOMER,
        EACH_ORDER,
        ("get", {"id": {"$from": 0, "path": "plan.id"}}),
        ("get", {"id": {"$from": 1, "path": "sum(@)"}}),
        ("add", {"id": 2}),
    ]
    dispatcher = Dispatcher([customer, shop.tools], pre_tool_call=lambda call: seen.append(call.arguments["id"]))
    message = reply(batch(*entries))
    turn = await dispatcher.run(message)
    assert [row["result"] for row in json.loads(turn.results[1].text)] == [10, 20, 30]
    assert [end for _, end in spans(turn)] == [1, 2, 2, 3, 4]
    assert sorted(map(str, seen)) == ["1", "2", "2", "3", "60", "7", "c"]
    assistant, answer = turn.messages
    assert assistant["tool_calls"] == message["tool_calls"]
    assert answer["content"].startswith("5 calls: 5 ok")


@on_virtual_time
async def test_chains_keep_to_the_turns_concurrency(shop):
    turn = await Dispatcher([customer, shop.tools], max_concurrency=1).run(
        reply(batch(CUSTOMER, EACH_ORDER, EACH_ORDER))
    )
    assert (statuses(turn), turn.elapsed) == (["ok"] * 3, 7)


@on_virtual_time
async def test_stopping_a_chain_starts_nothing_more(shop):
    turn = Dispatcher([customer, shop.tools], max_concurrency=1).start(reply(batch(CUSTOMER, EACH_ORDER)))
    await asyncio.sleep(1.5)
    turn.stop()
    assert (statuses(await turn), shop.ran, len(asyncio.all_tasks())) == (["ok", "interrupted"], ["get 1"], 1)


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        (("get", {"id": {"$from": 1}}), "earlier entry"),
        (("get", {"id": {"$from": -1}}), "earlier entry"),
        (("get", {"id": {"$from": "0"}}), "earlier entry"),
        (("get", {"id": {"$from": 0, "path": "parcel"}}), "has the keys plan, orders"),
        (("get", {"id": {"$from": 0, "path": "a[["}}), "not JMESPath"),
        (("get", {"id": {"$from": 0, "path": "abs(plan)"}}), "failed"),
        (("get", {"id": {"$from": 0, "path": "|".join(["[@,@]"] * 40)}}), "more than"),
        (("get", {"id": {"$item": "id"}}), "for_each"),
        (EACH_ORDER | {"for_each": {"$from": 0, "path": "returns"}}, "selects nothing"),
        (EACH_ORDER | {"for_each": {"$from": 0, "path": "[orders, orders][]"}}, "limit is 5"),
        (("add", {"id": {"$from": 0, "path": "plan.id"}}), "only declared reads"),
        (("anything", {"seconds": {"$from": 0, "path": "plan.id"}}), "only declared reads"),
    ],
)
@on_virtual_time
async def test_a_bad_reference_is_that_entrys_error(shop, entry, complaint):
    turn = await Dispatcher([customer, shop.tools], max_batch=5).run(reply(batch(CUSTOMER, entry, ("get", {"id": 9}))))
    assert (statuses(turn), shop.ran) == (["ok", "error", "ok"], ["get 9"])
    assert complaint in turn.results[1].text


@on_virtual_time
async def test_a_failed_source_skips_only_its_dependents(shop):
    entries = batch(("customer", {"id": "nobody"}), EACH_ORDER, ("add", {"id": 9}))
    assert statuses(await Dispatcher([customer, shop.tools]).run(reply(entries))) == ["error", "skipped", "ok"]


def test_deferred_tools_are_found_by_several_queries_at_once(shop):
    dispatcher = Dispatcher([customer], defer=shop.tools)
    assert offered(dispatcher) == ["customer", "tool_search", "tool_call", "read_output"]
    text = dispatcher.run_sync(reply(("tool_search", {"query": ["add", "total"], "limit": 1}))).results[0].text
    found = [json.loads(line) for line in text.splitlines()[2:]]
    assert [(t["name"], t["parameters"]) for t in found] == [(t.name, t.parameters) for t in (shop.add, shop.total)]


def test_a_deferred_tool_may_have_a_built_in_name():
    dispatcher = Dispatcher([], defer=[Tool("tool_search", "Find a hammer.", {}, lambda: "hammer")])
    turn = dispatcher.run_sync(reply(("tool_search", {"query": "hammer"}), batch(("deferred_tool_search", {}))))
    assert '"name": "deferred_tool_search"' in turn.results[0].text and turn.results[1].text == "hammer"


def test_served_tools_are_deferred_when_large_and_the_list_stays_the_same():
    class Server:
        def __init__(self, count):
            self.tools = [Tool(f"t{n}", "words " * 100, {}, lambda: "hi") for n in range(count)]

        def current_tools(self):
            return self.tools

    assert offered(Dispatcher([customer, Server(100)])) == ["customer", "tool_search", "tool_call", "read_output"]
    dispatcher = Dispatcher(server := Server(1))
    before = dispatcher.schemas("anthropic")
    server.tools = Server(2).tools
    assert dispatcher.schemas("anthropic") == before and before[0]["name"] == "t0"
    assert statuses(dispatcher.run_sync(reply(batch(("t1", {}))))) == ["ok"]


@on_virtual_time
async def test_a_connector_gets_the_entries_that_pass_their_checks_in_one_request(shop):
    requests = []

    async def connector(calls):
        requests.append((asyncio.get_running_loop().time(), [call.position for call in calls]))
        await asyncio.sleep(1)
        return [Output(f"remote {call.position}") for call in calls]

    tools = shop.tools
    tools[0].connector = tools[1].connector = connector
    entries = batch(*[(name, {"id": id}) for name, id in [("get", 1), ("add", 1), ("add", 2), ("add", 2), ("get", 1)]])
    dispatcher = Dispatcher(tools, pre_tool_call=lambda call: Deny("no") if call.position == 3 else None)
    turn = await dispatcher.run(reply(("anything", {}), entries, ("total", {})))
    assert requests == [(1, [1, 2, 5])]
    assert statuses(turn) == ["ok", "ok", "ok", "denied", "skipped", "ok", "ok"]
    assert (turn.results[5].text, spans(turn)[6]) == ("remote 5", (2, 3))


@on_virtual_time
async def test_a_child_never_takes_another_calls_id(shop):
    entries = batch(("get", {"id": 1}), ("get", {"id": 2}))
    message = reply(entries, ("get", {"id": 3}))
    message["tool_calls"][1]["id"] = (await Dispatcher(shop.tools).run(reply(entries))).results[1].id
    turn = await Dispatcher(shop.tools).run(message)
    ids = [call["id"] for call in turn.messages[0]["tool_calls"]]
    assert len(set(ids)) == 3 and ids == [answer["tool_call_id"] for answer in turn.messages[1:]]


@pytest.mark.parametrize("step", ["[@,@][]", "[@,@]", "to_string([@])", "to_string(@)|join(@,[@,@,@,@])"])
@on_virtual_time
async def test_a_path_that_keeps_doubling_is_refused(shop, step):
    path = "|".join([step] * (480 // (len(step) + 1))) + "|length(to_string(@))"
    turn = await Dispatcher(shop.tools).run(
        reply(batch(("get", {"id": 1}), ("get", {"id": {"$from": 0, "path": path}})))
    )
    assert statuses(turn) == ["ok", "error"] and "more than" in turn.results[1].text


@pytest.mark.parametrize("name", [lambda id: f"o/{id}", lambda id: "o/" + id])
@on_virtual_time
async def test_no_commit_follows_a_write_that_was_refused_its_reference(shop, name):
    async def word():
        return "one"

    patch = Tool("patch", "", {}, word, effects=lambda arguments: Effects(writes=(name(arguments["id"]),)))
    entries = batch(("word", {}), ("patch", {"id": {"$from": 0}}), ("anything", {}))
    turn = await Dispatcher([word, patch, shop.tools]).run(reply(entries))
    assert statuses(turn) == ["ok", "error", "skipped"]
