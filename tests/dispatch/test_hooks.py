import asyncio
import json
import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, SecretStr

from abreast import Deny, Dispatcher, Output, tool
from tests.dispatch.support import reply, spans, statuses, stream
from tests.dispatch.virtual_time import on_virtual_time

ADDS = [("add", {"id": number}) for number in range(3)]


@pytest.mark.parametrize("in_place", [False, True])
@on_virtual_time
async def test_effects_follow_changed_arguments_and_no_call_passes_an_unsettled_one(shop, in_place):
    async def redirect(call):
        if call.name == "add":
            await asyncio.sleep(3)
            return call.arguments.update(id=2) if in_place else {"id": 2}
        return None

    turn = await Dispatcher(shop.tools, pre_tool_call=redirect).run(reply(("add", {"id": 1}), ("get", {"id": 2})))
    assert (spans(turn), turn.results[1].text) == ([(3, 4), (4, 5)], "1")
    assert turn.messages[0]["tool_calls"][0]["function"]["arguments"] == '{"id": 1}'


@pytest.mark.parametrize("verdict", [Deny("not today"), False, ValueError("broken"), 7])
@on_virtual_time
async def test_a_denial_leaves_unrelated_calls_running(shop, verdict):
    def guard(call):
        if call.position == 0 and isinstance(verdict, Exception):
            raise verdict
        return None if call.position else verdict

    turn = await Dispatcher(shop.tools, pre_tool_call=guard).run(reply(*ADDS, ADDS[0]))
    assert statuses(turn) == ["denied", "ok", "ok", "skipped"]


@on_virtual_time
async def test_changed_arguments_are_validated(shop):
    turn = await Dispatcher(shop.tools, pre_tool_call=lambda call: {"id": []}).run(reply(ADDS[0]))
    assert (statuses(turn), shop.ran) == (["error"], [])


@on_virtual_time
async def test_post_hook_replaces_or_withholds_output_but_the_write_stays_done(shop):
    async def screen(call, result):
        if call.position == 1:
            raise ValueError(f"secret {result.text}")
        return "redacted" if call.position == 0 else None

    turn = await Dispatcher(shop.tools, post_tool_call=screen).run(reply(*ADDS))
    assert statuses(turn) == ["ok"] * 3
    assert [turn.results[0].text, turn.results[2].text] == ["redacted", "1"]
    assert "withheld" in turn.results[1].text and "secret" not in turn.results[1].text


@on_virtual_time
async def test_always_ends_the_questions_for_that_conversation_only(shop):
    asked = []

    async def approve(call):
        asked.append(call.conversation)
        await asyncio.sleep(1)
        return "always"

    dispatcher = Dispatcher(shop.tools, approve=approve)
    for conversation in ["a", "a", "b", None, None]:
        assert statuses(await dispatcher.run(reply(*ADDS), conversation=conversation)) == ["ok"] * 3
    assert asked == ["a", "b", None, None]


@on_virtual_time
async def test_each_answer_reaches_its_own_call_and_reads_do_not_wait(shop):
    @tool(writes="mail")
    async def send():
        return "sent"

    async def approve(call):
        await asyncio.sleep(5 if call.name == "add" else 2)
        return call.name == "send"

    turn = await Dispatcher([shop.tools, send], approve=approve).run(reply(ADDS[0], ("send", {}), ("get", {"id": 9})))
    assert statuses(turn) == ["denied", "ok", "ok"]
    assert spans(turn) == [(5, 5), (2, 2), (0, 1)]


@on_virtual_time
async def test_one_prompt_covers_a_turn_and_comes_after_the_stream(shop):
    prompts = []

    class Person:
        async def ask_all(self, calls):
            prompts.append((asyncio.get_running_loop().time(), [call.position for call in calls]))
            return [True, False, True]

    turn = await Dispatcher(shop.tools, approve=Person()).run(stream(ADDS[0], ADDS[1], ADDS[0]))
    assert (statuses(turn), prompts) == (["ok", "denied", "ok"], [(4, [0, 1, 2])])


@pytest.mark.parametrize("answer", ["no", None, "maybe", 1])
@on_virtual_time
async def test_only_a_clear_yes_approves(shop, answer):
    async def approve(call):
        return answer

    assert statuses(await Dispatcher(shop.tools, approve=approve).run(reply(ADDS[0]))) == ["denied"]


def test_a_blocking_approver_gets_one_question_at_a_time_off_the_loop():
    read_ran, asking = threading.Event(), threading.Lock()

    def approve(call):
        assert asking.acquire(blocking=False) and read_ran.wait(30)
        asking.release()
        return True

    tools = [tool(lambda: "done", name=name, writes=name) for name in "ab"]
    tools.append(tool(lambda: read_ran.set(), name="look", reads="c"))
    assert (
        statuses(Dispatcher(tools, approve=approve).run_sync(reply(("a", {}), ("b", {}), ("look", {})))) == ["ok"] * 3
    )


@on_virtual_time
async def test_divert_answers_in_the_tools_place(shop):
    dispatcher = Dispatcher(shop.tools).derive(divert=lambda call: None if call.effects.safe else Output("noted"))
    turn = await dispatcher.run(reply(ADDS[0], ("get", {"id": 0})))
    assert ([result.text for result in turn.results], shop.ran) == (["noted", "0"], ["get 0"])


@pytest.mark.parametrize("hook", ["pre_tool_call", "approve", "post_tool_call"])
async def test_hooks_see_the_values_that_the_tool_gets(hook):
    class Line(BaseModel):
        count: int

    seen, given = [], []

    @tool(writes="orders/{id}")
    def refund(
        id: str, force: bool, lines: list[Line], pin: SecretStr, cents: Annotated[int, AfterValidator(hundredfold)]
    ):
        given.append((id, force, lines, pin.get_secret_value(), cents))

    def look(call, *_):
        seen.append(call.arguments)
        return True if hook == "approve" else None

    written = {"id": 17, "force": "true", "lines": [{"count": "2"}], "pin": "1234", "cents": 5}
    turn = await Dispatcher([refund], **{hook: look}).run(reply(("refund", written)))
    assert seen == [{"id": "17", "force": True, "lines": [{"count": 2}], "pin": "1234", "cents": 5}]
    assert given == [("17", True, [Line(count=2)], "1234", 500)]
    assert json.loads(turn.messages[0]["tool_calls"][0]["function"]["arguments"]) == written


def hundredfold(dollars):
    return dollars * 100
