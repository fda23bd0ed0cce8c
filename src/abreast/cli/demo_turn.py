"""What the demo runs: a small shop with two bugs, and one turn that looks into them, fixes them and tests."""

import asyncio
import json
import shlex
import sys
from typing import Any

from abreast.core.tools import Tool

FILES = {
    "cart.py": (
        "def total(prices, discount):\n"
        "    return sum(prices) - discount\n\n\n"
        "def shipping(subtotal):\n"
        "    return 0 if subtotal > 50 else 5\n"
    ),
    "test_cart.py": (
        "from cart import shipping, total\n\n"
        "assert total([3, 4], discount=10) == 0\n"
        "assert shipping(50) == 0\n"
        'print("2 checks passed")\n'
    ),
    "test.sh": f"exec {shlex.quote(sys.executable)} -B test_cart.py\n",
}

_CALLS = [
    ("get_ticket", {"id": "41"}),
    ("get_ticket", {"id": "57"}),
    ("get_build", {"id": "main"}),
    ("search_files", {"pattern": "discount", "path": "."}),
    ("terminal", {"command": "wc -l cart.py"}),
    (
        "patch",
        {"path": "cart.py", "old_string": "sum(prices) - discount", "new_string": "max(sum(prices) - discount, 0)"},
    ),
    ("patch", {"path": "cart.py", "old_string": "> 50", "new_string": ">= 50"}),
    ("read_file", {"path": "test_cart.py"}),
    ("terminal", {"command": "sh test.sh"}),
]

MESSAGE: dict[str, Any] = {
    "role": "assistant",
    "content": None,
    "tool_calls": [
        {"id": f"call_{position}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for position, (name, arguments) in enumerate(_CALLS)
    ],
}

_RECORDS = {
    "41": (0.9, "A large coupon makes the total negative."),
    "57": (0.6, "An order of exactly 50 is charged for shipping."),
    "main": (1.1, "The last build failed in test_cart.py."),
}


async def _look_up(id: str) -> str:
    latency, text = _RECORDS[id]
    await asyncio.sleep(latency)
    return text


_BY_ID = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
LOOKUPS = [
    Tool("get_ticket", "Read a ticket.", _BY_ID, _look_up, reads="tickets/{id}"),
    Tool("get_build", "Read a branch's last build.", _BY_ID, _look_up, reads="builds/{id}"),
]
