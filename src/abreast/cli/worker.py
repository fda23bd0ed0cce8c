"""`abreast worker`."""

import argparse
import copy
from collections.abc import Iterator
from contextlib import contextmanager
lazy import asyncio

from abreast.cli import options, output
from abreast.cli.job_options import add_job_settings, model_of, settings_for, tools_of
from abreast.cli.output import Exit
from abreast.cli.settings import load_settings
lazy from abreast.agent.model import Model
lazy from abreast.cli.job_view import say_branches
lazy from abreast.cli.screen import on_interrupt
lazy from abreast.dispatch.dispatcher import Dispatcher
lazy from abreast.fanout.job import Job
lazy from abreast.fanout.rows import Row
lazy from abreast.fanout.worker import Worker


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--concurrency", type=options.count, default=16, metavar="N", help="branches on this worker (default: 16)")
    add("--until-idle", action="store_true", help="leave when no job is open, instead of waiting for more")
    add_job_settings(parser, *options.MODEL)


async def main(args: argparse.Namespace) -> int:
    @contextmanager
    def equip(job: Job) -> Iterator[tuple[Model, Dispatcher]]:
        settings, meta = settings_for(copy.copy(args), job)
        with tools_of(settings, meta) as dispatcher:
            yield model_of(settings, job), dispatcher

    rows: list[Row] = []
    on_row = rows.append if args.json else None
    worker = Worker(load_settings(args).store, equip, capacity=args.concurrency, say=output.warn, on_row=on_row)
    working = asyncio.create_task(worker.run(until_idle=args.until_idle))
    with on_interrupt(working.cancel):
        await asyncio.wait([working])
    unserved = 0 if working.cancelled() else working.result()
    if args.json:
        say_branches(rows)
    return Exit.INCOMPLETE if unserved else Exit.OK
