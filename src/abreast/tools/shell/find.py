"""`find`: what it reads, and which paths it hands to `-exec` or prints."""

import re

from abreast.tools.shell.rules import Rule
from abreast.tools.shell.steps import Inner, Listing, Step, Unclear, Word, quoted

_NAME_PATTERN = re.compile(r"[\w.*-]*[\w*]")


def find(step: Step, rule: Rule, words: list[Word]) -> Inner:
    pending = words[::-1]
    follows = False
    while pending and pending[-1] in (Word("-L"), Word("-H"), Word("-P")):
        follows |= pending.pop().text == "-L"
    starts = []
    while pending and not pending[-1].may_be_flag and pending[-1].text not in ("(", "!"):
        starts.append(pending.pop())
    starts = starts or [Word(".")]
    for start in starts:
        step.read(start, "tree" if follows else "read")
    inner: Inner = []
    name, depth = "", 0
    # Only the tests outside parentheses narrow the pattern, and an `-o` there starts afresh.
    pattern, forked = "*", False
    printed = []
    while pending:
        negated, name = name in ("!", "-not"), str(pending.pop())
        if name == "-exec":
            inner += _exec(pending, _found(starts, pattern))
        elif name in rule.flags:
            value = _value(step, rule, name, pending)
            if not depth and name in ("-o", "-or"):
                pattern, forked = "*", True
            elif not depth and not negated:
                pattern = _narrowed(pattern, name, value)
        elif name in ("(", ")"):
            depth += 1 if name == "(" else -1
        elif name != "!":
            raise Unclear(f"{quoted('find', name)} {rule.refuse.get(name, 'is not a known test')}")
        if name in ("-exec", "-ls") or name.startswith("-print"):
            printed.append((name, pattern))
    (action, pattern), *others = printed or [("-print", "*" if forked else pattern)]
    if not others and not follows and action in ("-print", "-print0"):
        step.listing = Listing(_found(starts, pattern), "\n" if action == "-print" else "\0")
    return inner


def _value(step: Step, rule: Rule, name: str, pending: list[Word]) -> Word | None:
    if not rule.flags[name].values:
        return None
    if not pending or pending[-1].many:
        raise Unclear(f"the value of {quoted('find', name)} is missing, or may be several words")
    if rule.flags[name].values == ("read",):
        step.read(pending[-1])
    return pending.pop()


def _narrowed(pattern: str, test: str, value: Word | None) -> str:
    """The `pattern` of a found word that has also passed this test."""
    if test == "-type" and value == Word("f"):
        return ""
    if pattern and test == "-name" and value and value.literal and _NAME_PATTERN.fullmatch(value.text):
        return value.text
    return pattern


def _found(starts: list[Word], pattern: str) -> tuple[Word, ...]:
    return tuple(Word(start.text, "found" if start.literal else "unknown", True, pattern) for start in starts)


def _exec(pending: list[Word], found: tuple[Word, ...]) -> Inner:
    """The command of one `-exec`, once for each place that the search starts from."""
    command: list[Word] = []
    while pending and pending[-1].literal:
        word = pending.pop()
        if word.text == "+" and command[-1:] == [Word("{}")]:
            return [[*(part.with_gap("{}") for part in command[:-1]), *found]]
        if word.text == ";" and command:
            each = [path._replace(many=False) for path in found]
            return [[path if part.text == "{}" else part.with_gap("{}") for part in command] for path in each]
        command.append(word)
    raise Unclear("the command of `find -exec` is not understood")
