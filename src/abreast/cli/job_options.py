"""What `fanout`, `apply` and `worker` share: the settings that a job was launched with."""

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
lazy from hashlib import sha256

from abreast.cli import options
from abreast.cli.settings import Settings, given_options, load_settings
from abreast.cli.settings_file import config_folder
lazy from abreast.agent.model import Model
lazy from abreast.agent.prices import Price
lazy from abreast.agent.run import Run
lazy from abreast.cli.remembered import recall, remember
lazy from abreast.cli.toolbox import open_dispatcher
lazy from abreast.dispatch.dispatcher import Dispatcher
lazy from abreast.fanout.job import Job

_BUILTINS = "builtins"


def add_ceilings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ceiling",
        action="append",
        default=[],
        metavar="TOOL.ARG=N/PER",
        help="the most that proposals may add up to, as in refund.amount=150/ticket_id (repeatable)",
    )


def meta_for(args: argparse.Namespace, settings: Settings, earlier: dict[str, Any] | None) -> dict[str, Any]:
    """What a job keeps of its command line, so that the other commands need none of it."""
    # Every request of every branch pays for the built-in tools' schemas, so they join other tools only on request.
    builtins = "workspace" in given_options(args) or not (settings.tools or settings.mcp)
    return remember(args, settings) | {_BUILTINS: builtins if earlier is None else earlier[_BUILTINS]}


def vouch_for(meta: dict[str, Any], model: str, store: str | None) -> None:
    """Record that this user chose these options, so that their later commands may take them from a shared store."""
    if is_url(store):
        with suppress(OSError):  # Those commands then ask for the options.
            (voucher := _voucher(meta, model)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            voucher.touch()


def _voucher(meta: dict[str, Any], model: str) -> Path:
    """The model is part of it, since its format decides which key goes to the base URL."""
    seal = sha256(json.dumps([meta, model], sort_keys=True).encode()).hexdigest()
    return config_folder() / "trusted" / f"job-{seal}"


def is_url(store: str | None) -> bool:
    return "://" in (store or "")


def settings_for(args: argparse.Namespace, job: Job) -> tuple[Settings, dict[str, Any]]:
    """Fills `args` with the job's options, where they were not given again. Returns as much of its meta as is used."""
    meta = {_BUILTINS: False} | job.spec.meta
    # Options name programs to run and a server to send keys to, and others can write to a shared store.
    is_trusted = args.trust_jobs or _voucher(job.spec.meta, job.spec.model).exists()
    if is_url(load_settings(args).store) and not is_trusted:
        meta = {_BUILTINS: "workspace" in given_options(args)}
    recall(args, Run(job.id, job.spec.prompt, job.spec.model, meta=meta))
    return load_settings(args), meta


def model_of(settings: Settings, job: Job | None, price: Price | None = None) -> Model:
    name = settings.required_model()
    if job and job.spec.model == name:
        price = price or job.spec.price
    return Model(name, base_url=settings.base_url, context_window=settings.context_window, price=price)


@contextmanager
def tools_of(settings: Settings, meta: dict[str, Any], **dispatcher_options: Any) -> Iterator[Dispatcher]:
    with open_dispatcher(settings, builtins=meta[_BUILTINS], **dispatcher_options) as dispatcher:
        yield dispatcher


def add_job_settings(parser: argparse.ArgumentParser, *more: str) -> None:
    options.add_json(parser)
    trust = "take tool files, base URL and permissions from jobs that others put in a PostgreSQL store"
    parser.add_argument("--trust-jobs", action="store_true", help=trust)
    options.add_settings(parser, *more, "store", *options.TOOLS)
