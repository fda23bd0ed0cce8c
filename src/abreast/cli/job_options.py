"""What `fanout`, `apply` and `worker` share: the settings that a job was launched with."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from abreast.cli import options
from abreast.cli.settings import Settings, given_options, load_settings

if TYPE_CHECKING:
    from abreast.agent.model import Model
    from abreast.agent.prices import Price
    from abreast.dispatch.dispatcher import Dispatcher
    from abreast.fanout.job import Job

_BUILTINS = "builtins"


def add_ceilings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ceiling",
        action="append",
        default=[],
        metavar="TOOL.ARG=N/PER",
        help="the most that proposals may add up to, as in refund.amount=150/ticket_id (repeatable)",
    )


def meta_for(args: argparse.Namespace, settings: Settings, job: "Job | None") -> dict[str, Any]:
    """What a job keeps of its command line, so that the other commands need none of it."""
    from abreast.cli.remembered import remember

    # Every request of every branch pays for the built-in tools' schemas, so they join other tools only on request.
    builtins = "workspace" in given_options(args) or not (settings.tools or settings.mcp)
    return remember(args, settings) | {_BUILTINS: job.spec.meta.get(_BUILTINS, False) if job else builtins}


def settings_for(args: argparse.Namespace, job: "Job", *, with_model: bool) -> Settings:
    """Fills `args` with the job's options, where they were not given again."""
    from abreast.agent.run import Run
    from abreast.cli.remembered import check_server, recall

    launch = Run(job.id, job.spec.prompt, job.spec.model, meta=job.spec.meta)
    recall(args, launch)
    settings = load_settings(args)
    if with_model:
        check_server(launch, settings)
    return settings


def model_of(settings: Settings, price: "Price | None") -> "Model":
    from abreast.agent.model import Model

    name = settings.required_model()
    return Model(name, base_url=settings.base_url, context_window=settings.context_window, price=price)


@contextmanager
def tools_of(settings: Settings, meta: dict[str, Any], **dispatcher_options: Any) -> Iterator["Dispatcher"]:
    from abreast.cli.toolbox import open_dispatcher

    with open_dispatcher(settings, builtins=meta.get(_BUILTINS, False), **dispatcher_options) as dispatcher:
        yield dispatcher


def add_job_settings(parser: argparse.ArgumentParser, *more: str) -> None:
    options.add_json(parser)
    options.add_settings(parser, *more, "store", *options.TOOLS)
