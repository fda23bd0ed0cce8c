from abreast import Dispatcher
from abreast.testing import Use, check_history, response
from tests.mcp import airline
from tests.mcp.rig import statuses


async def test_an_airline_logs_lookups_are_one_turn(shared):
    lookups, asked = airline.recorded_lookups(shared), []
    dispatcher = Dispatcher(airline.stand_ins(lookups, asked))
    turn = await dispatcher.run(response("openai-chat", Use("tool_call", airline.chain(lookups))))
    assert statuses(turn) == ["ok"] * 3
    assert len(lookups) == 19 and asked == [lookup[:2] for lookup in lookups]
    assert len(turn.messages) == 2
    check_history("openai-chat", [{"role": "user", "content": "Downgrade my flights."}, *turn.messages])
