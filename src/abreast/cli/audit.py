"""`abreast audit`: what the habits in an agent's logs cost."""

import argparse
import gc
from pathlib import Path

from abreast.cli import options, output
from abreast.cli.output import Exit
from abreast.cli.settings import Settings, load_settings
from abreast.core.errors import InputError
lazy from abreast.agent.run import Run
lazy from abreast.agent.store import Store
lazy from abreast.audit.readers.store import log_of
lazy from abreast.audit.report import audit_log
lazy from abreast.audit.table import EffectsTable
lazy from abreast.cli.audit_page import Page, check_target
lazy from abreast.cli.audit_survey import Survey, print_json
lazy from abreast.cli.audit_text import summary
lazy from abreast.cli.toolbox import open_dispatcher
lazy from abreast.dispatch.paths import is_there
lazy from abreast.tools.shell import Rules

_TRY = "Try: abreast audit ~/.claude/projects, ~/.codex/sessions or ~/.pi/agent/sessions"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _TRY
    parser.add_argument("logs", nargs="*", metavar="LOG", help="a file, folder or glob of logs (default: the store)")
    parser.add_argument("--html", type=options.path, metavar="FILE", help="also write a self-contained page")
    parser.add_argument("--compare", nargs="+", action="extend", metavar="LOG", help="other logs, to set beside these")
    parser.add_argument(
        "--fail-under",
        type=_share,
        metavar="PERCENT",
        help="exit with 1 if the turns needed are a smaller share of the turns used: 80, 80%% or 0.8",
    )
    options.add_json(parser)
    options.add_settings(parser, "tools", "mcp", "store")


def main(args: argparse.Namespace) -> int:
    if args.html:
        check_target(args.html)
    settings = load_settings(args)
    logs, table = args.logs or [_own_store(settings)], _table(settings)
    # A log is a great many small objects with no cycles, which the collector would otherwise walk again and again.
    gc.set_threshold(50_000)
    page = Page()
    survey = Survey(logs, table, keeps_json=args.json, page=page if args.html else None)
    other = Survey(args.compare, table, keeps_json=args.json) if args.compare else None
    if args.html:
        page.write(args.html, survey.total, other.total if other else None)
    if args.json:
        print_json(survey, other)
    else:
        output.say(summary(survey, other, args.html))
    if args.fail_under is not None:
        if not survey.total.tool_turns:
            raise InputError("The logs hold no tool calls, so --fail-under has nothing to check.")
        if survey.total.efficiency < args.fail_under:
            output.warn(f"{survey.total.efficiency:.1%} of the turns were needed, under {args.fail_under:.1%}.")
            return Exit.FAILED
    return Exit.INCOMPLETE if survey.missed_a_file or (other and other.missed_a_file) else Exit.OK


def write_run_page(run: Run, target: Path) -> None:
    """Write the audit's page for one run."""
    check_target(target)
    report = audit_log(log_of(run, f"run {run.id}"), EffectsTable())
    page = Page()
    page.add(report)
    page.write(target, report.bill)


def _own_store(settings: Settings) -> str:
    if not is_there(path := Store(settings.store).path):
        raise InputError(f"No LOG is given, and there are no runs in {path}. {_TRY}")
    return str(path)


def _table(settings: Settings) -> EffectsTable:
    rules = Rules.from_config(settings.shell) if settings.shell else None
    if not (settings.tools or settings.mcp):
        return EffectsTable((), settings.audit, rules)
    with open_dispatcher(settings, builtins=False) as dispatcher:
        return EffectsTable(dispatcher.tools.values(), settings.audit, rules)


def _share(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise argparse.ArgumentTypeError(f"expected a percentage from 0 to 100, not {text!r}")
    return number / 100 if number > 1 or text.endswith("%") else number
