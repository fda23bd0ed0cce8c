"""The lookups of a recorded airline conversation, as tools that give the recorded answers, and as one chain."""

import asyncio
import json

from abreast import ToolError, tool
from tests.mcp.rig import entries

LOOKUPS = ("get_user_details", "get_reservation_details", "search_direct_flight")


def recorded_lookups(shared):
    """(name, arguments, answer) for each, in order. In the log each had a model turn of its own."""
    log = shared / "corpus/transcripts/openai-messages/tau-airline-task2-trial1.json"
    messages = json.loads(log.read_text("utf-8"))
    lookups = []
    for message, answer in zip(messages, messages[1:], strict=False):  # noqa: RUF007
        for call in message.get("tool_calls") or ():
            if call["function"]["name"] in LOOKUPS:
                lookups.append((call["function"]["name"], json.loads(call["function"]["arguments"]), answer["content"]))
    return lookups


def stand_ins(lookups, asked, seconds=0.0):
    async def answer(name, **arguments):
        asked.append((name, arguments))
        await asyncio.sleep(seconds)
        for lookup in lookups:
            if lookup[:2] == (name, arguments):
                return lookup[2]
        raise ToolError("The log holds no answer to this.")

    @tool(reads="users/{user_id}")
    async def get_user_details(user_id: str) -> str:
        return await answer("get_user_details", user_id=user_id)

    @tool(reads="reservations/{reservation_id}")
    async def get_reservation_details(reservation_id: str) -> str:
        return await answer("get_reservation_details", reservation_id=reservation_id)

    @tool(reads="flights")
    async def search_direct_flight(origin: str, destination: str, date: str) -> str:
        return await answer("search_direct_flight", origin=origin, destination=destination, date=date)

    return [get_user_details, get_reservation_details, search_direct_flight]


def chain(lookups):
    """The customer, each reservation, and each flight that is not yet in economy, as the customer wants it."""
    return entries(
        lookups[0][:2],
        {
            "name": "get_reservation_details",
            "for_each": {"$from": 0, "path": "reservations"},
            "arguments": {"reservation_id": {"$item": "@"}},
        },
        {
            "name": "search_direct_flight",
            "for_each": {"$from": 1, "path": "[?cabin == 'business'].flights[]"},
            "arguments": {key: {"$item": key} for key in ("origin", "destination", "date")},
        },
    )
