"""A shop's support tools, on a SQLite database: `desk.db` in the working folder, or the file that DESK_DB names."""

import asyncio
import os
import sqlite3
from contextlib import closing

from abreast import ToolError, tool


def query(sql, *values):
    with closing(sqlite3.connect(os.environ.get("DESK_DB", "desk.db"), timeout=30)) as db, db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(sql, values)]


def one(what, sql, key):
    if not (rows := query(sql, key)):
        raise ToolError(f"There is no {what} {key}.")
    return rows[0]


@tool(reads="orders/{order_id}")
def get_order(order_id: str):
    """An order's total, seller and remedies so far."""
    order = one("order", "SELECT * FROM orders WHERE id = ?", order_id)
    return order | {"remedies": query("SELECT kind, amount FROM remedies WHERE order_id = ?", order_id)}


@tool(reads="parcels/{order_id}", timeout=2)
async def track_parcel(order_id: str):
    """Ask the carrier where an order's parcel is."""
    parcel = await asyncio.to_thread(one, "parcel for order", "SELECT * FROM parcels WHERE order_id = ?", order_id)
    await asyncio.sleep(parcel["carrier_delay"])
    return parcel["state"]


@tool(reads="sellers/{seller_id}")
def get_seller(seller_id: str):
    """Whether a seller can send a replacement."""
    return one("seller", "SELECT * FROM sellers WHERE id = ?", seller_id)


@tool(reads="policies")
def get_policy(topic: str):
    """The rule on a topic: flood or lost."""
    return one("policy on", "SELECT rule FROM policies WHERE topic = ?", topic)["rule"]


@tool(writes="orders/{order_id}")
def refund(order_id: str, amount: float):
    """Pay money back."""
    one("order", "SELECT id FROM orders WHERE id = ?", order_id)
    query("INSERT INTO remedies VALUES (?, 'refund', ?)", order_id, amount)
    return f"Refunded ${amount:.2f}."


@tool(writes="orders/{order_id}")
def send_replacement(order_id: str):
    """Send the order again."""
    one("order", "SELECT id FROM orders WHERE id = ?", order_id)
    query("INSERT INTO remedies VALUES (?, 'replacement', 0)", order_id)
    return "A replacement is on its way."


TOOLS = [get_order, track_parcel, get_seller, get_policy, refund, send_replacement]
