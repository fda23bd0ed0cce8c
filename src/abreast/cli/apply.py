"""`abreast apply`."""

import argparse
import re
lazy import asyncio

from abreast.cli import output
from abreast.cli.job_options import add_ceilings, add_job_settings, settings_for, tools_of
from abreast.cli.output import Exit
from abreast.cli.settings import load_settings
from abreast.core.text import counted, safe_line
lazy from abreast.cli import job_view
lazy from abreast.cli.prompts import Person
lazy from abreast.cli.screen import Screen, on_interrupt, person_is_there
lazy from abreast.fanout.ceilings import Ceiling
lazy from abreast.fanout.job import Job
lazy from abreast.fanout.owner import Owner
lazy from abreast.fanout.proposals import Proposal

_WIDEST_RANGE = 10_000_000


def _ids(value: str) -> list[int]:
    ids: list[int] = []
    for part in value.split(","):
        match = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span.stop > _WIDEST_RANGE:
            raise argparse.ArgumentTypeError(f"expected numbers such as 3,7-9, not {value!r}")
        ids += span
    return ids


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("job", metavar="JOB", help="a job's id, or the start of it")
    add("--list", "--dry-run", action="store_true", help="only list the proposals, and what would become of each")
    add("--approve", type=_ids, action="extend", default=[], metavar="IDS", help="also apply these held ones: 3,7-9")
    add("--reject", type=_ids, action="extend", default=[], metavar="IDS", help="drop these, which frees their rivals")
    add_ceilings(parser)
    add_job_settings(parser)


async def main(args: argparse.Namespace) -> int:
    with Job.open(args.job, load_settings(args).store) as job:
        settings, meta = settings_for(args, job)
        with tools_of(settings, meta, approve=Person(Screen()) if person_is_there() else None) as dispatcher:
            owner = Owner(job, dispatcher, ceilings=[Ceiling.parse(text) for text in args.ceiling])
            decisions = {"approve": args.approve, "reject": args.reject}
            proposals, signals = (owner.proposals(**decisions), []) if args.list else await _apply(owner, decisions)
        if args.json:
            job_view.say_branches(job.rows(), **job_view.job_facts(job), proposals=[p.as_json() for p in proposals])
        else:
            _show(proposals, job_view.command(settings.store, "apply", job.id))
    if signals:
        return 128 + signals[0]
    is_settled = args.list or all(proposal.state in ("applied", "rejected") for proposal in proposals)
    return Exit.OK if is_settled else Exit.INCOMPLETE


async def _apply(owner: Owner, decisions: dict[str, list[int]]) -> tuple[list[Proposal], list[int]]:
    """After Ctrl-C too, the reader must learn what was applied and what may have been."""
    applying = asyncio.create_task(owner.apply(**decisions))
    with on_interrupt(applying.cancel) as signals:
        await asyncio.wait([applying])
    return owner.proposals() if applying.cancelled() else applying.result(), signals


def _show(proposals: list[Proposal], command: str) -> None:
    """The calls are never cut: they are what the reader decides on. Those that need a decision come last."""
    counts: dict[str, int] = {}
    if proposals:
        output.say(f"{'ID':>5}  {'STATE':<11}  PROPOSAL")
    for proposal in sorted(proposals, key=lambda proposal: proposal.state not in ("ready", "applied", "rejected")):
        counts[proposal.state] = counts.get(proposal.state, 0) + 1
        output.say(safe_line(f"{proposal.id:>5}  {proposal.state:<11}  {proposal}, from row {proposal.row}"))
        if proposal.detail and proposal.state != "applied":
            output.say(" " * 20 + safe_line(" ".join(proposal.detail.split()), 400))
    tally = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    output.say(f"{counted(len(proposals), 'proposal')}{': ' if tally else ''}{tally}.")
    if "ready" in counts:
        output.say(f"To apply those that are ready: {command}")
    if "held" in counts:
        output.say(f"To decide on those that are held: {command} --approve IDS --reject IDS")
    if any(proposal.is_past_ceiling for proposal in proposals):
        output.say("Approval does not lift a ceiling. Only a higher --ceiling does.")
