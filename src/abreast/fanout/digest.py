"""The table that a parent reads: counts first, then the failures whole, then what fits of the rest."""

from collections import Counter
from collections.abc import Callable, Sequence

from abreast.core.text import counted
from abreast.fanout.proposals import Proposal
from abreast.fanout.rows import STATUSES, Row

_SHORTEST_FINDING = 40


def digest(rows: Sequence[Row], proposals: Sequence[Proposal], room: int, keep: Callable[[str], str]) -> str:
    """At most `room` characters, if the failures leave that. `keep` stores the whole table, and says where."""
    counts = Counter(row.status for row in rows)
    tally = ", ".join(f"{counts[status]} {status}" for status in STATUSES)
    tokens = sum(row.usage.total_tokens for row in rows)
    head = [f"{counted(len(rows), 'task')}: {tally}. {counted(len(proposals), 'proposal')}. {tokens:,} tokens."]
    head += _failures(rows)
    asked = [_proposal_line(proposal) for proposal in proposals]
    if asked:
        asked.insert(0, "Proposals, none of which has run. Make those calls that you agree with:")
    found = [_finding_line(row) for row in rows if row.finding or row.status == "ok"]
    if found:
        found.insert(0, "task | status | confidence | finding | coverage")
    whole = "\n".join(head + asked + found)
    if len(whole) <= room:
        return whole
    head.insert(1, f"This table is cut. {keep(whole)}")
    if len("\n".join(head)) > room:  # The dispatcher will cut the reasons, so first say at least which tasks failed.
        numbers = {status: [str(row.number) for row in rows if row.status == status] for status in STATUSES[1:]}
        head.insert(1, " ".join(f"{status.title()}: {', '.join(of)}." for status, of in numbers.items() if of))
    room -= len("\n".join(head))
    asked = _leading(asked, room // 2 if found else room)
    room -= sum(len(line) + 1 for line in asked)
    width = max(room // max(len(found), 1) - 2, _SHORTEST_FINDING)
    found = [line if len(line) <= width else f"{line[:width]}…" for line in found]
    return "\n".join(head + asked + _leading(found, room))


def _failures(rows: Sequence[Row]) -> list[str]:
    """Tasks that failed alike share a line."""
    alike: dict[str, list[int]] = {}
    for row in rows:
        others = [failure for failure in row.failures if failure not in row.reason]
        if row.status != "ok" or others:
            recovered = [f"on the way, {failure}" for failure in others]
            why = _flat("; ".join(filter(None, [row.reason, *recovered])))
            alike.setdefault(f"{row.status}: {why}", []).append(row.number)
    return [f"Task {', '.join(map(str, numbers))} {why}" for why, numbers in alike.items()]


def _proposal_line(proposal: Proposal) -> str:
    warning = f" Take care: {proposal.detail}." if proposal.state == "held" else ""
    return f"{proposal.id}. From task {proposal.row}: {proposal}{warning}"


def _finding_line(row: Row) -> str:
    return " | ".join(map(_flat, [row.number, row.status, row.confidence, row.finding, row.coverage]))


def _flat(value: object) -> str:
    """One cell, so that a branch's words cannot pass for another row."""
    return "" if value is None else " ".join(str(value).split()).replace("|", "\\|")


def _leading(lines: list[str], room: int) -> list[str]:
    """Whole lines only: half a proposal's arguments would read as other arguments."""
    for count, line in enumerate(lines):
        if (room := room - len(line) - 1) < 0:
            return lines[:count]
    return lines
