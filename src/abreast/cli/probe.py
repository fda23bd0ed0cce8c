"""`abreast probe`."""

import argparse
from dataclasses import asdict

from abreast.cli import options, output
from abreast.cli.settings import load_settings
lazy from abreast.agent.model import Model
lazy from abreast.agent.probe import SIZES, Trial, probe
lazy from abreast.cli.run_view import dollars, tokens
lazy from abreast.core.calls import Usage


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sizes", type=_sizes, metavar="N,N", help="how many lookups to ask for (default: 1,2,4,8,16)")
    options.add_json(parser)
    options.add_settings(parser, *options.MODEL)


def _sizes(value: str) -> list[int]:
    return [options.count(part.strip()) for part in value.split(",")]


async def main(args: argparse.Namespace) -> None:
    settings = load_settings(args)
    model = Model(settings.required_model(), base_url=settings.base_url)
    seen: list[Trial] = []

    def show(trial: Trial) -> None:
        if not seen:
            output.say("asked  guidance  batched  arrived  turns")
        seen.append(trial)
        guidance, ending = "with" if trial.guidance else "without", "" if trial.status == "done" else trial.status
        row = f"{trial.asked:>5}  {guidance:<8}  {trial.batched:>7}  {trial.arrived:>7}  {trial.turns:>5}  {ending}"
        output.say(row.rstrip())

    trials = await probe(model, args.sizes or SIZES, on_trial=None if args.json else show)
    if args.json:
        output.say_json({"model": model.spec, "trials": [asdict(trial) for trial in trials]})
    else:
        output.say(_summary(trials))


def _summary(trials: list[Trial]) -> str:
    costs = [trial.cost for trial in trials if trial.cost is not None]
    usage = sum((trial.usage for trial in trials), Usage())
    return (
        "\nbatched: the most lookups in one turn. arrived: the results that the answer repeats.\n"
        f"Each row is one try. In all: {tokens(usage)}, {dollars(sum(costs) if len(costs) == len(trials) else None)}."
    )
