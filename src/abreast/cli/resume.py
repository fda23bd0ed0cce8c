"""`abreast resume`."""

import argparse
from dataclasses import replace

from abreast.cli.run import add_run_options
lazy from abreast.agent.store import Store
lazy from abreast.cli.conversation import converse, text_of
lazy from abreast.cli.remembered import recall, remember
lazy from abreast.cli.settings import load_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a run's id, or the start of it")
    parser.add_argument("message", metavar="MESSAGE", nargs="?", help="a follow-up; - reads it from standard input")
    add_run_options(parser)


def main(args: argparse.Namespace) -> int:
    # The store is found from here, and all else from the run's own workspace.
    found_in = load_settings(args).store
    with Store(found_in) as store:
        run = store.load(args.id)
    recall(args, run)
    settings = replace(load_settings(args), store=found_in)
    return converse(args, settings, remember(args, settings), text_of(args.message), run.id)
