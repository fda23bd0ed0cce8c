"""Stands in for a model, so that the examples need no key. It decides from what the tools return."""

import argparse
import re
from contextlib import contextmanager
from dataclasses import replace

from abreast.agent import Model, Price
from abreast.testing import Say, ScriptedModel, Use


def clerk(latency):
    """Looks up an order, then its seller, and settles it by the flood policy."""
    return lambda request: replace(_next_step(request), delay=latency)


def _next_step(request):
    order = {"order_id": re.search(r"order (\d+)", request.user_texts[0])[1]}
    seen = "\n".join(result.text for entry in request.history for result in entry.results)

    def finish(status, finding, *actions):
        if "report" not in request.tools:
            return Say(finding, actions if request.turn < 3 else ())
        report = {"status": status, "coverage": "order, parcel, seller", "finding": finding, "confidence": 0.9}
        return Say(calls=[*actions, Use("report", report)])

    if request.turn == 0:
        return Say(calls=[Use("get_order", order), Use("track_parcel", order), Use("get_policy", {"topic": "flood"})])
    if re.search("Timed out|There is no", seen):
        return finish("aborted", "A lookup failed, so I cannot assess it.")
    if request.turn == 1:
        return Say(calls=[Use("get_seller", {"seller_id": re.search(r'"seller_id": "(\w+)"', seen)[1]})])
    if "dry" in seen.splitlines():
        return finish("ok", "The parcel is dry. Nothing is owed.")
    if '"has_stock": 1' in seen:
        return finish("ok", "Water-damaged: a replacement is due.", Use("send_replacement", order))
    amount = float(re.search(r'"total": ([\d.]+)', seen)[1])
    return finish("ok", "Water-damaged: a refund is due.", Use("refund", order | {"amount": amount}))


@contextmanager
def chosen_model(description):
    """The model that the command line names, or else the scripted one at a made-up price."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", help="such as anthropic:claude-sonnet-4-5 (default: the scripted model)")
    parser.add_argument("--base-url")
    parser.add_argument("--latency", type=float, default=0.1, help="seconds for each scripted reply")
    args = parser.parse_args()
    if args.model:
        yield Model(args.model, base_url=args.base_url)
        return
    with ScriptedModel(clerk(args.latency), record=False) as server:
        yield Model("openai-chat:scripted", base_url=server.url, price=Price(3, 15))
