"""`abreast run`."""

import argparse

from abreast.cli import options
lazy from abreast.cli.conversation import converse, text_of
lazy from abreast.cli.remembered import remember
lazy from abreast.cli.settings import load_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="what to do; - reads it from standard input")
    add_run_options(parser, "system")


def add_run_options(parser: argparse.ArgumentParser, *more_settings: str) -> None:
    parser.add_argument("--once", action="store_true", help="leave after the answer, with no follow-ups")
    options.add_json(parser)
    names = *options.MODEL, *more_settings, "context_window", "store", *options.TOOLS, *options.LIMITS
    options.add_settings(parser, *names)


def main(args: argparse.Namespace) -> int:
    settings = load_settings(args)
    return converse(args, settings, remember(args, settings), text_of(args.task))
