"""The audit as one self-contained page. Text from logs travels as JSON, and the script sets it only as text."""

import base64
import hashlib
import heapq
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from abreast.audit.bill import Bill
from abreast.audit.report import Report
from abreast.cli.audit_figures import comparison
from abreast.cli.audit_page.data import bill_data, log_data
from abreast.core.errors import InputError

MAX_PAGE_LOGS = 30
"""The totals cover every log, and this many of the costliest are drawn."""


class Page:
    def __init__(self) -> None:
        self._logs: list[tuple[int, int, dict[str, Any]]] = []
        self._count = 0

    def add(self, report: Report) -> None:
        self._count += 1
        rank = (report.bill.turns_saved.total(), -self._count)
        if len(self._logs) < MAX_PAGE_LOGS:
            heapq.heappush(self._logs, (*rank, log_data(report)))
        elif rank > self._logs[0][:2]:
            heapq.heapreplace(self._logs, (*rank, log_data(report)))

    def write(self, target: Path, total: Bill, other: Bill | None = None) -> None:
        data = {
            "total": bill_data(total),
            "comparison": comparison(total, other) if other else None,
            "logs": [log for *_, log in sorted(self._logs, reverse=True)],
        }
        script = _asset("dom.js") + _asset("timeline.js") + _asset("page.js")
        html = _asset("page.html").format(
            style=_asset("page.css"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        )
        target.write_text(html, "utf-8")


def check_target(target: Path) -> None:
    """`--html LOG` is an easy slip, and would write the page over a log."""
    if target.is_file() and target.stat().st_size and target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{target} exists and is not a page. Give --html a name that ends in .html.")
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist. Create it, or give --html another name.")


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")
