"""`abreast fanout`."""

import argparse
import re

from abreast.cli import options
from abreast.cli.job_options import add_ceilings, add_job_settings
lazy from abreast.cli.job_launch import launch

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


def _duration(value: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smh]?)", value)):
        raise argparse.ArgumentTypeError(f"expected a time such as 90, 45m or 2h, not {value!r}")
    return options.amount(match[1]) * _UNITS[match[2]]


def _rates(value: str) -> list[float]:
    if not re.fullmatch(r"\d+(\.\d+)?,\d+(\.\d+)?", value):
        raise argparse.ArgumentTypeError(f"expected two rates such as 2.5,10, not {value!r}")
    return [float(rate) for rate in value.split(",")]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("items", nargs="?", metavar="ITEMS", help="a CSV or JSON Lines file; - is standard input")
    add("--prompt", metavar="TEMPLATE", help="each branch's task; {column} is filled from its row")
    add("--encoding", metavar="NAME", help="of the items file (default: utf-8)")
    add("--output", "-o", type=options.path, metavar="FILE", help="write the rows to a .csv or .jsonl file")
    add("--rerun", metavar="JOB", help="in place of ITEMS: run only a job's aborted and unfinished rows")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--attach", metavar="JOB", help="in place of ITEMS: see a job to its end as it is, and give its rows")
    mode("--dry-run", action="store_true", help="check everything, give the most it can cost, and spend nothing")
    mode("--sample", type=options.count, metavar="N", help="run N items, and project the cost and time of all")
    mode("--detach", action="store_true", help="store the job for `abreast worker`, and leave")
    each = parser.add_argument_group("for each branch").add_argument
    each("--max-turns", type=options.count, metavar="N", help="model turns, the last kept for its report (default: 8)")
    each("--max-tokens", type=options.count, metavar="N", help="input and output over all turns (default: 50000)")
    each("--timeout", type=_duration, metavar="TIME", help="such as 90 or 5m (default: 5m)")
    whole = parser.add_argument_group("for the whole job, as is --max-cost").add_argument
    whole("--concurrency", type=options.count, metavar="N", help="branches at once (default: 8)")
    whole("--rate", type=options.amount, metavar="N", help="model requests a minute")
    whole("--max-total-tokens", type=options.count, metavar="N", help="stop before passing this many tokens")
    whole("--deadline", type=_duration, metavar="TIME", help="abort what is unfinished this long after the start")
    whole("--price", type=_rates, metavar="IN,OUT", help="dollars for a million tokens, in place of the listed price")
    whole("--lease", type=_duration, metavar="TIME", help="silence after which a worker counts as dead (default: 10)")
    add_ceilings(parser)
    add_job_settings(parser, *options.MODEL, "system", "context_window", "max_cost")


async def main(args: argparse.Namespace) -> int:
    return await launch(args)
