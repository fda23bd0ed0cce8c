"""Python tools for the gateway's tests."""

import asyncio
import subprocess

from abreast import Image, ToolError, current_call, tool

orders = {"1": "paid", "2": "paid"}
waits = []
print("a tools file may print")


@tool(read_only=True)
def get_customer() -> dict:
    """The customer, with the ids of their orders."""
    subprocess.run(["cat"], check=True)  # It would swallow the host's requests, if it could reach them.
    print("and so may a tool")
    return {"orders": list(orders)}


@tool(reads="orders/{order_id}")
def get_order(order_id: str) -> str:
    """The state of an order."""
    return orders[order_id]


@tool(writes="orders/{order_id}")
def set_order(order_id: str, state: str) -> str:
    """Change the state of an order."""
    if not state:
        raise ToolError("a state is needed")
    orders[order_id] = state
    return state


@tool(reads="labels")
def label(size: int) -> list:
    """A shipping label."""
    return ["x" * size, Image(b"png")]


@tool(reads="waits")
async def wait() -> None:
    current_call().progress("waiting")
    try:
        await asyncio.Event().wait()
    finally:
        waits.append("given up")


@tool(reads="waits")
def list_waits() -> list:
    return waits
