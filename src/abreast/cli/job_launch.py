"""The course of `abreast fanout`: check, quote, work, and report."""

import argparse
import asyncio
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, fields, replace
from typing import Any

from abreast.agent.prices import Price
from abreast.agent.store import StoreError
from abreast.cli import job_view, output
from abreast.cli.job_options import is_url, meta_for, model_of, settings_for, tools_of, vouch_for
from abreast.cli.output import Exit
from abreast.cli.screen import Screen, on_interrupt
from abreast.cli.settings import Settings, given_options, load_settings
from abreast.core.errors import InputError
from abreast.core.text import counted, safe_line
from abreast.fanout.caps import Caps
from abreast.fanout.ceilings import Ceiling
from abreast.fanout.database import open_database
from abreast.fanout.estimate import project, quote
from abreast.fanout.export import check_destination, write_rows
from abreast.fanout.job import NOT_SAMPLED, Job
from abreast.fanout.launcher import Fanout
from abreast.fanout.rows import STATUSES, Row

_REDRAW_EVERY = 0.2
_LOG_EVERY = 10.0
_JOB_OPTIONS = ("rerun", "ceiling", "lease", "price", "system")


async def launch(args: argparse.Namespace) -> int:
    _check(args)
    settings = load_settings(args)
    earlier = Job.open(args.rerun or args.attach, settings.store) if args.rerun or args.attach else None
    if earlier and args.attach and earlier.state.ended is not None:
        with earlier:
            return _report(args, earlier, settings, [])
    settings, recalled = settings_for(args, earlier) if earlier else (settings, None)
    meta, screen = meta_for(args, settings, recalled), Screen()
    with tools_of(settings, meta) as dispatcher:
        spec = earlier.spec if earlier else None
        fanout = Fanout(
            model_of(settings, earlier, Price(*args.price) if args.price else None),
            dispatcher,
            _caps(args, settings, spec.caps if spec else Caps()),
            system=settings.system or (spec.system if spec else ""),
            ceilings=[Ceiling.parse(text) for text in args.ceiling],
            store=settings.store,
            lease=args.lease or (spec.lease if spec else 10.0),
            for_workers=True,
            meta=meta,
        )
        if args.dry_run:
            return _dry_run(args, fanout, earlier, settings.store)
        if not args.attach:
            vouch_for(meta, fanout.model.spec, settings.store)
        job = earlier or fanout.submit(args.items, args.prompt, sample=args.sample, encoding=args.encoding)
        with job:
            if args.rerun:
                fanout.reopen(job)
            at_most = quote(job.state.unfinished, job.spec.caps, fanout.model.price)
            screen.lines(f"Job {job.id}. {job_view.quote_line(at_most)}", *_proposing(fanout))
            attach = job_view.command(settings.store, "fanout", "--attach", job.id)
            if args.detach:
                screen.lines(f"For its rows: {attach}")
                job_view.say_branches([], job=job.id) if args.json else output.say(job.id)
                return Exit.OK
            try:
                signals = await _work(fanout, job, screen)
            except StoreError as error:
                raise StoreError(f"{error} The job is kept: {attach}") from None
            return _report(args, job, settings, signals)


def _check(args: argparse.Namespace) -> None:
    if args.rerun or args.attach:
        if args.items or args.prompt or args.sample:
            raise InputError("A job has its own items and prompt. Leave out ITEMS, --prompt and --sample.")
    elif args.items is None or args.prompt is None:
        raise InputError("Give ITEMS and --prompt TEMPLATE, or --rerun JOB, or --attach JOB.")
    given = vars(args) | given_options(args)
    changes = [name for name in (*_JOB_OPTIONS, *(field.name for field in fields(Caps))) if given.get(name)]
    if args.attach and changes:
        raise InputError(f"--attach leaves a job as it is. Leave out --{changes[0].replace('_', '-')}, or rerun it.")
    if args.output and args.detach:
        raise InputError("--detach leaves before there are rows. Give --output later, with --attach JOB.")
    if args.output:
        check_destination(args.output)
        with suppress(OSError):
            if args.items and args.output.samefile(args.items):
                raise InputError(f"--output would overwrite the items in {args.items}. Choose another file.")


def _caps(args: argparse.Namespace, settings: Settings, base: Caps) -> Caps:
    given: dict[str, Any] = {field.name: getattr(args, field.name, None) for field in fields(Caps)}
    given["max_cost"] = settings.max_cost
    return replace(base, **{name: value for name, value in given.items() if value is not None})


def _proposing(fanout: Fanout) -> list[str]:
    return [safe_line(f"These tools can only propose: {', '.join(fanout.proposing)}.")] if fanout.proposing else []


def _dry_run(args: argparse.Namespace, fanout: Fanout, earlier: Job | None, store: str | None) -> int:
    at_most = fanout.quote(earlier or args.items, args.prompt, encoding=args.encoding)
    if is_url(store):
        open_database(store).run("SELECT 1")
    if args.json:
        job_view.say_branches([], at_most=asdict(at_most), proposing=fanout.proposing)
    else:
        output.say("\n".join([job_view.quote_line(at_most), *_proposing(fanout), "Nothing was spent."]))
    return Exit.OK


async def _work(fanout: Fanout, job: Job, screen: Screen) -> list[int]:
    """Ctrl-C stops the job. Any other signal ends only this process, and leaves the job for workers or a rerun."""
    working = asyncio.create_task(fanout.work(job))

    def interrupt() -> None:
        if signals == [signal.SIGINT]:
            job.stop()
        else:
            working.cancel()

    logged = time.monotonic()
    with on_interrupt(interrupt) as signals:
        while not (await asyncio.wait([working], timeout=_REDRAW_EVERY))[0]:
            if screen.live:
                screen.redraw([safe_line(job_view.progress_line(job), screen.width - 1)])
            elif time.monotonic() - logged > _LOG_EVERY:
                logged = time.monotonic()
                screen.lines(job_view.progress_line(job))
    screen.clear()
    if not working.cancelled():
        working.result()
    return signals


def _report(args: argparse.Namespace, job: Job, settings: Settings, signals: list[int]) -> int:
    def rows() -> Iterator[Row]:
        return (row for row in job.rows() if not args.sample or row.reason != NOT_SAMPLED)

    if args.output:  # First, in case the reader of standard output has gone.
        write_rows(job, args.output)
    state, counts = job.state, dict(job.counts)
    counts["aborted"] += state.unfinished - (max(state.total - args.sample, 0) if args.sample else 0)
    projection = project(job) if args.sample else None
    summary = [f"{counted(sum(counts.values()), 'row')}: {job_view.tally(counts)}.", *job_view.bill_lines(job)]
    summary += job_view.projection_lines(projection, job) if projection else []
    if left := state.counts["aborted"] + state.unfinished:
        again = job_view.command(settings.store, "fanout", "--rerun", job.id)
        summary.append(f"To run only the {counted(left, 'row')} still to do: {again}")
    if state.proposals:
        listing = job_view.command(settings.store, "apply", job.id, "--list")
        summary.append(f"{counted(state.proposals, 'proposal')} for the owner to apply: {listing}")
    if args.json:
        more = {"projection": asdict(projection)} if projection else {}
        job_view.say_branches(rows(), **job_view.job_facts(job) | {"counts": counts} | more)
        Screen().lines(*summary)
    else:
        output.say("\n".join([*job_view.row_lines(rows(), job.spec.prompt), "", *summary]))
    if signals:
        return 128 + signals[0]
    return Exit.INCOMPLETE if any(counts[status] for status in STATUSES[1:]) else Exit.OK
