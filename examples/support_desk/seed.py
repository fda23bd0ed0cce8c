"""Makes the made-up shop in the working folder, afresh: `desk.db`, and the flooded depot's orders in `flood.csv`."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

ORDERS = 260
SLOW_CARRIER = {41, 130, 222}
MISSING_SELLER = {7, 58, 99, 164, 201, 253}
POLICIES = {
    "flood": "Replace a water-damaged order if its seller has stock, else refund it. Leave the others alone.",
    "lost": "Refund a lost parcel in full.",
}
SCHEMA = """
DROP TABLE IF EXISTS orders; CREATE TABLE orders (id TEXT PRIMARY KEY, seller_id TEXT, total REAL);
DROP TABLE IF EXISTS parcels; CREATE TABLE parcels (order_id TEXT PRIMARY KEY, state TEXT, carrier_delay REAL);
DROP TABLE IF EXISTS sellers; CREATE TABLE sellers (id TEXT PRIMARY KEY, has_stock INTEGER);
DROP TABLE IF EXISTS policies; CREATE TABLE policies (topic TEXT PRIMARY KEY, rule TEXT);
DROP TABLE IF EXISTS remedies; CREATE TABLE remedies (order_id TEXT, kind TEXT, amount REAL);
"""


def seed():
    with closing(sqlite3.connect(os.environ.get("DESK_DB", "desk.db"))) as db, db:
        db.executescript(SCHEMA)
        db.executemany("INSERT INTO policies VALUES (?, ?)", POLICIES.items())
        db.executemany("INSERT INTO sellers VALUES (?, ?)", [(f"s{n}", n % 2) for n in range(12)])
        for n in range(1, ORDERS + 1):
            seller = f"gone{n}" if n in MISSING_SELLER else f"s{n % 12}"
            state = "water-damaged" if n % 5 == 0 else "dry"
            db.execute("INSERT INTO orders VALUES (?, ?, ?)", (f"{n:03}", seller, 20 + n * 37 % 160))
            db.execute("INSERT INTO parcels VALUES (?, ?, ?)", (f"{n:03}", state, 60 if n in SLOW_CARRIER else 0))
    Path("flood.csv").write_text("order_id\n" + "".join(f"{n:03}\n" for n in range(1, ORDERS + 1)))


if __name__ == "__main__":
    seed()
