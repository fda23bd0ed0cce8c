"""Programs that run other programs."""

import re
from collections.abc import Callable

from abreast.tools.shell.arguments import parse
from abreast.tools.shell.rules import Rule
from abreast.tools.shell.steps import ANY_WORDS, Step, Unclear, Word, quoted
from abreast.tools.shell.variables import is_cosmetic

Inner = list[list[Word] | str]
"""Commands as their words, and scripts as their text."""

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
    if marker:
        if not marker.literal or not marker.text or not all(word.literal for word in command):
            raise Unclear("what `xargs -I` replaces is known only at run time")
        command = [_marked(word, marker.text) for word in command]
    # A later -n or -L cancels -I, and the input is then appended after all.
    return [command if marker and found.flags.keys().isdisjoint(("-n", "-L")) else [*command, ANY_WORDS]]


def _marked(word: Word, marker: str) -> Word:
    return Word(word.text.partition(marker)[0], "unknown") if marker in word.text else word


def _shell(step: Step, rule: Rule, words: list[Word]) -> Inner:
    found = parse(rule, words)
    if "-c" not in found.flags or len(found.operands) != 1 or not found.operands[0].literal:
        raise Unclear(f"{quoted(rule.name)} runs a script that is not known")
    script = found.operands[0].text
    if script.startswith("+") or (rule.name == "sh" and _NOT_POSIX.search(script)):
        raise Unclear(f"{quoted(rule.name)} may read its script another way")
    return [script]


def _find(step: Step, rule: Rule, words: list[Word]) -> Inner:
    pending = words[::-1]
    follows = False
    while pending and pending[-1] in (Word("-L"), Word("-H"), Word("-P")):
        follows |= pending.pop().text == "-L"
    starts = []
    while pending and not pending[-1].may_be_flag and pending[-1].text not in ("(", "!"):
        starts.append(pending.pop())
    for start in starts or [Word(".")]:
        step.read(start, "tree" if follows else "read")
    inner: Inner = []
    while pending:
        name = str(pending.pop())
        if name == "-exec":
            inner += _exec(pending, starts or [Word(".")])
        elif name in rule.flags:
            for role in rule.flags[name].values:
                if not pending or pending[-1].many:
                    raise Unclear(f"the value of {quoted('find', name)} is missing, or may be several words")
                value = pending.pop()
                if role == "read":
                    step.read(value)
        elif name not in ("(", ")", "!"):
            raise Unclear(f"{quoted('find', name)} {rule.refuse.get(name, 'is not a known test')}")
    return inner


def _exec(pending: list[Word], starts: list[Word]) -> Inner:
    """The command of one `-exec`, once for each place that the search starts from."""
    command: list[Word] = []
    while pending and pending[-1].literal:
        word = pending.pop()
        batched = word.text == "+" and command[-1:] == [Word("{}")]
        if command and (word.text == ";" or batched):
            found = [Word(start.text, "found" if start.literal else "unknown", batched) for start in starts]
            if len(found) > 1 and batched:
                return [[*(_marked(part, "{}") for part in command[:-1]), *found]]
            return [[path if part.text == "{}" else _marked(part, "{}") for part in command] for path in found]
        command.append(word)
    raise Unclear("the command of `find -exec` is not understood")


WRAPPERS: dict[str, Callable[[Step, Rule, list[Word]], Inner]] = {
    **dict.fromkeys(("timeout", "nice", "time", "command", "stdbuf"), _prefix),
    "env": _env,
    "xargs": _xargs,
    "bash": _shell,
    "sh": _shell,
    "find": _find,
}
