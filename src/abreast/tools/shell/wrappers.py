"""Programs that run other programs."""

import re
from collections.abc import Callable, Set

from abreast.tools.shell.arguments import parse
from abreast.tools.shell.find import find
from abreast.tools.shell.rules import Rule
from abreast.tools.shell.steps import ANY_WORDS, Inner, Listing, Step, Unclear, Word, quoted, split_from
from abreast.tools.shell.variables import is_cosmetic

_NOT_POSIX = re.compile(r"&>|\$'|\[\[|\{[^{},]*+,|\|&|\btime\b")


def _prefix(step: Step, rule: Rule, words: list[Word]) -> Inner:
    """A program that takes flags, perhaps some operands, and then a command."""
    found = parse(rule, words)
    count = len(rule.operands.first)
    if any(word.many for word in found.operands[:count]) or len(found.operands) <= count:
        raise Unclear(f"the command that {quoted(rule.name)} runs is not known")
    return [found.operands[count:]]


def _env(step: Step, rule: Rule, words: list[Word]) -> Inner:
    operands = parse(rule, words).operands
    for index, word in enumerate(operands):
        name, equals, value = word.text.partition("=")
        if not equals:
            return [operands[index:]]
        if not is_cosmetic(name, word._replace(text=value)):
            raise Unclear(f"setting {quoted(name)} may change what a program does")
    step.beyond, step.uses = "`env` reads the environment", "environment"
    return []


def _xargs(step: Step, rule: Rule, words: list[Word]) -> Inner:
    found = parse(rule, words)
    command = found.operands or [Word("echo")]
    marker = found.flags.get("-I")
    given = _input(step.piped, found.flags.keys())
    if not marker:
        return [[*command, *given]]
    if not marker.literal or not marker.text or not all(word.literal for word in command):
        raise Unclear("what `xargs -I` replaces is known only at run time")
    # A later -n or -L cancels -I, and the input is then appended after all.
    if not found.flags.keys().isdisjoint(("-n", "-L")):
        return [[*(word.with_gap(marker.text) for word in command), ANY_WORDS]]
    each = [path._replace(many=False) for path in given]
    return [[path if word == marker else word.with_gap(marker.text) for word in command] for path in each]


def _input(listing: Listing | None, flags: Set[str]) -> list[Word]:
    """The words that xargs makes of its input."""
    nulls = not flags.isdisjoint(("-0", "--null"))
    if listing is None or "-d" in flags or nulls != (listing.separator == "\0"):
        return [ANY_WORDS]
    return list(listing.paths) if nulls else [split_from(*listing.paths)]


def _shell(step: Step, rule: Rule, words: list[Word]) -> Inner:
    found = parse(rule, words)
    if found.flags.keys() == {"-n"} and len(found.operands) == 1 and found.operands[0].text[:1] not in "+-":
        step.read(found.operands[0])
        return []
    if "-c" not in found.flags or "-n" in found.flags or len(found.operands) != 1 or not found.operands[0].literal:
        raise Unclear(f"{quoted(rule.name)} runs a script that is not known")
    script = found.operands[0].text
    if script.startswith("+") or (rule.name == "sh" and _NOT_POSIX.search(script)):
        raise Unclear(f"{quoted(rule.name)} may read its script another way")
    return [script]


WRAPPERS: dict[str, Callable[[Step, Rule, list[Word]], Inner]] = {
    **dict.fromkeys(("timeout", "nice", "time", "command", "stdbuf"), _prefix),
    "env": _env,
    "xargs": _xargs,
    "bash": _shell,
    "sh": _shell,
    "find": find,
}
