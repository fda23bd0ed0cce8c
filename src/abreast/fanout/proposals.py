"""Decides which proposals may be applied, and which wait for a person."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from abreast.core.calls import Arguments, Call
from abreast.core.schedule import Claim, ClaimIndex
from abreast.core.tools import Tool
from abreast.dispatch.admission import admit
from abreast.dispatch.dispatcher import Dispatcher
from abreast.dispatch.paths import claim_of
from abreast.fanout.ceilings import Ceiling
from abreast.fanout.rows import RowStatus, call_text

State = Literal["ready", "held", "rejected", "applied", "failed", "interrupted"]
"""The last three have been started, and never are again. An interrupted one may have taken effect."""

STARTED = ("applied", "failed", "interrupted")


@dataclass(slots=True)
class Proposal:
    id: int
    row: int
    tool: str
    arguments: Arguments
    state: State = "ready"
    detail: str = ""
    """Why it is held, or the result of its call."""
    item: Any = field(default=None, repr=False)
    row_status: RowStatus = "ok"
    is_past_ceiling: bool = False

    def __str__(self) -> str:
        return call_text(self.tool, self.arguments)

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("id", "row", "item", "tool", "arguments", "state", "detail")}

    def hold(self, why: str) -> None:
        if self.state == "ready":
            self.state, self.detail = "held", why


def review(
    proposals: Sequence[Proposal], dispatcher: Dispatcher, ceilings: Sequence[Ceiling], approved: Collection[int] = ()
) -> None:
    """Hold what must not be applied unasked. Approval overrides every reason but a ceiling."""
    claims: dict[int, Claim] = {}
    valid: dict[int, Arguments] = {}
    for proposal in proposals:
        admitted = admit(Call("", proposal.tool, proposal.arguments), dispatcher.toolbox)
        claims[proposal.id] = claim_of(admitted.call.effects)
        if admitted.refusal or admitted.tool is None:
            no_tool = "its tool is not offered here: pass --tools, --mcp or --workspace"
            proposal.hold(admitted.refusal.text if admitted.refusal and admitted.tool else no_tool)
            valid[proposal.id] = proposal.arguments
        else:
            valid[proposal.id] = admitted.tool.defaults | admitted.arguments
    _hold_conflicts([proposal for proposal in proposals if proposal.state != "rejected"], claims, approved)
    totals = _Totals(ceilings, valid, dispatcher.tools)
    for proposal in proposals:
        if proposal.state in STARTED:
            totals.count(proposal)
    earlier: list[Proposal] = []
    for proposal in proposals:
        if earlier and earlier[0].row != proposal.row:
            earlier = []
        if proposal.id not in approved and (why := _doubt(proposal, earlier, claims, valid)):
            proposal.hold(why)
        if proposal.state == "ready" and (why := totals.excess(proposal)):
            proposal.hold(why)
            proposal.is_past_ceiling = True
        if proposal.state == "ready":
            totals.count(proposal)
        earlier.append(proposal)


def _hold_conflicts(proposals: Sequence[Proposal], claims: dict[int, Claim], approved: Collection[int]) -> None:
    index = ClaimIndex()
    by_id = {proposal.id: proposal for proposal in proposals}
    for proposal in proposals:
        index.add(proposal.id, claims[proposal.id])
    for proposal in proposals:
        if proposal.state == "ready" and proposal.id not in approved:
            rivals = (by_id[id] for id in index.conflicts(claims[proposal.id]))
            if rival := next((rival for rival in rivals if rival.row != proposal.row), None):
                over = claims[proposal.id].contested(claims[rival.id]) or "anything, as its effects are not declared"
                proposal.hold(f"it conflicts with proposal {rival.id} ({rival.tool}, row {rival.row}) over {over}")


def _doubt(
    proposal: Proposal, earlier: Sequence[Proposal], claims: dict[int, Claim], valid: dict[int, Arguments]
) -> str | None:
    """What its own branch gives against it."""
    if proposal.row_status != "ok":
        return f"its branch ended {proposal.row_status}"
    for other in earlier:
        if (other.tool, valid[other.id]) == (proposal.tool, valid[proposal.id]):
            return f"it repeats proposal {other.id}"
        if other.state not in ("ready", "applied") and claims[other.id].conflicts(claims[proposal.id]):
            return f"it follows proposal {other.id}, which is {other.state}"
    return None


class _Totals:
    def __init__(self, ceilings: Sequence[Ceiling], arguments: dict[int, Arguments], tools: Mapping[str, Tool]) -> None:
        self._tools = tools
        self._ceilings = list(dict.fromkeys(ceilings))
        self._arguments = arguments
        self._sums: dict[tuple[Ceiling, str], Decimal] = defaultdict(Decimal)

    def _shares(self, proposal: Proposal) -> list[tuple[Ceiling, tuple[str, Decimal] | None]]:
        arguments, tool = self._arguments[proposal.id], self._tools.get(proposal.tool)
        declared = tool.parameters.get("properties", ()) if tool else arguments
        return [(c, c.share(arguments, declared, proposal.item)) for c in self._ceilings if c.tool == proposal.tool]

    def count(self, proposal: Proposal) -> None:
        for ceiling, share in self._shares(proposal):
            if share:
                self._sums[ceiling, share[0]] += share[1]

    def excess(self, proposal: Proposal) -> str | None:
        for ceiling, share in self._shares(proposal):
            if share is None:
                return f"it cannot be counted toward the ceiling {ceiling}: a value is missing, negative or no number"
            group, amount = share
            if (total := self._sums[ceiling, group] + amount) > Decimal(str(ceiling.limit)):
                return f"it would bring {group} to {total.normalize():f}, past the ceiling {ceiling}"
        return None
