"""Sorts a program's arguments into flags and operands by its rule, and records what each one touches."""

import os
import re
from dataclasses import dataclass, field

from abreast.tools.shell.rules import Flag, Operands, Rule
from abreast.tools.shell.scripts import check_awk, check_sed
from abreast.tools.shell.steps import ANY_WORDS, BSD, Step, Unclear, Word, join, quoted

_COUNT = re.compile(r"-\d+")
_NONE = Operands()
_STDIN = Word("-")
_END = Word("--")


@dataclass(slots=True)
class Arguments:
    flags: dict[str, Word | None] = field(default_factory=dict)
    """Each flag that is present, with its last value."""
    values: list[tuple[str, Word]] = field(default_factory=list)
    """The values of all flags, with their roles."""
    operands: list[Word] = field(default_factory=list)
    loose: list[Word] = field(default_factory=list)
    """Words that may turn out to be flags, or shift the others along."""


def parse(rule: Rule, words: list[Word]) -> Arguments:
    found = Arguments()
    pending = words[::-1]
    while pending:
        word = pending.pop()
        is_operand = not word.may_be_flag or word == _STDIN
        # After `git config user.name`, even `--` is a value to set.
        if (is_operand or word == _END) and rule.operands == _NONE and not rule.operands_with:
            raise Unclear(f"{quoted(rule.name, word)} is not known to only read")
        if is_operand:
            found.operands.append(word)
            if rule.order == "flags first":
                break
        elif found.operands and BSD and rule.order != "any":
            raise Unclear(f"BSD's {quoted(rule.name)} takes {quoted(word)} after an operand for another operand")
        elif word == _END:
            break
        elif word.literal or (word.text.startswith("--") and "=" in word.text):
            _take_flag(rule, word, pending, found)
        else:
            _loosen(rule, word, found)
            found.operands.append(word)
    found.operands += reversed(pending)
    if rule.needs and rule.needs.isdisjoint(found.flags):
        raise Unclear(f"{quoted(rule.name)} is known to only read with {quoted(min(rule.needs))}")
    return found


def _loosen(rule: Rule, word: Word, found: Arguments) -> None:
    if not rule.harmless:
        raise Unclear(f"an argument of {quoted(rule.name)} is known only at run time, and may be any flag")
    found.loose.append(word)


def _take_flag(rule: Rule, word: Word, pending: list[Word], found: Arguments) -> None:
    text = word.text
    name, equals, value = text.partition("=")
    if word.many:
        found.values.append(("text", word))
    if text.startswith("--") or (len(name) > 2 and (name in rule.flags or name in rule.refuse)) or "*" in rule.flags:
        attached = Word(value) if word.literal else Word(value, "unknown")
        _take_values(rule, name, attached if equals else None, pending, found)
    elif "-NUM" not in rule.flags or not _COUNT.fullmatch(text):
        for index in range(1, len(text)):
            name = "-" + text[index]
            if _known(rule, name).values:
                if rule.apart and not re.fullmatch(r"-.\d*", text):
                    raise Unclear(f"{quoted(rule.name)} may take {quoted(text)} for other flags")
                _take_values(rule, name, Word(text[index + 1 :]) if text[index + 1 :] else None, pending, found)
                return
            found.flags[name] = None


def _known(rule: Rule, name: str) -> Flag:
    if name in rule.refuse:
        raise Unclear(f"{quoted(rule.name, name)} {rule.refuse[name]}")
    if name in rule.flags:
        return rule.flags[name]
    if "*" in rule.flags:
        return Flag(("read",), optional=True)
    raise Unclear(f"{quoted(rule.name, name)} is not a known flag")


def _take_values(rule: Rule, name: str, attached: Word | None, pending: list[Word], found: Arguments) -> None:
    flag = _known(rule, name)
    if attached and not flag.values:
        raise Unclear(f"{quoted(rule.name, name)} is not known to take a value")
    found.flags[name] = attached
    for role in flag.values:
        if attached:
            value, attached = attached, None
        elif flag.optional:
            return
        elif not pending:
            raise Unclear(f"{quoted(rule.name, name)} lacks its value")
        else:
            value = pending.pop()
            if value.many:
                _loosen(rule, ANY_WORDS, found)
            elif value.may_be_flag and role != "word" and not rule.harmless and not _COUNT.fullmatch(str(value)):
                # Versions of a program differ over which flags take a value, so a value must be safe as a flag.
                raise Unclear(f"the value of {quoted(rule.name, name)} may be taken for a flag")
        found.flags[name] = value
        found.values.append((role, value))


def record(step: Step, rule: Rule, found: Arguments) -> None:
    """Record what the flags and operands touch."""
    operands = next((rule.operands_with[flag] for flag in rule.operands_with if flag in found.flags), rule.operands)
    uses = list(found.values)
    for index, word in enumerate(found.operands):
        role = operands.first[index] if index < len(operands.first) else operands.rest
        if not role:
            raise Unclear(f"{quoted(rule.name, *found.operands[: index + 1])} is not known to only read")
        if word.many and index < len(operands.first):
            _loosen(rule, ANY_WORDS, found)
        uses.append((role, word))
    wanted = not rule.default_with or not rule.default_with.isdisjoint(found.flags)
    certain = [word for word in found.operands if not word.many or word.kind == "glob"]
    if rule.default and wanted and len(certain) <= len(operands.first):
        uses.append((operands.rest, Word(rule.default)))
    follows = not rule.follows.isdisjoint(found.flags)
    for role, word in uses:
        _use(step, rule, "tree" if follows and role in ("read", "search") else role, word)
    if scripts := [word.text for role, word in uses if role == "sed"]:
        check_sed("\n".join(scripts))
    for word in found.loose:
        if word.kind == "glob" and not word.text:
            step.globbed_flags = True
            step.read(word)
        elif word.among:
            step.read(word)
        elif word.many or operands.rest != "text":
            step.read(ANY_WORDS)


def _use(step: Step, rule: Rule, role: str, word: Word) -> None:
    if role in ("text", "word"):
        if word.many:
            step.read(word)
    elif role in ("read", "search", "tree"):
        step.read(word, "read" if role == "read" else "search" if role == "search" else "tree")
    elif role == "write":
        step.output(word)
    elif role == "edit":
        step.write(word)
    elif role == "folder":
        _make_folders(step, word)
    elif role == "remove":
        _remove(step, word)
    else:
        _check_text(step, rule, role, word)


def _check_text(step: Step, rule: Rule, role: str, word: Word) -> None:
    if role == "jq":
        if not word.literal or re.search(r"(?<![.\w])(env|ENV|import|include|modulemeta)\b", word.text):
            step.beyond = "its jq filter may read the environment or a module"
    elif not word.literal:
        raise Unclear(f"what {quoted(rule.name)} is told to do is known only at run time")
    elif role == "awk":
        check_awk(word.text)
        if "ENVIRON" in word.text:
            step.beyond = "its awk script reads the environment"
    elif role != "sed" and not (word.text[:1] == "+" if role == "date" else word.text in role[1:-1].split("|")):
        raise Unclear(f"{quoted(rule.name)} with {quoted(word)} is not known to only read")


def _make_folders(step: Step, word: Word) -> None:
    """`mkdir -p a/b` may make `a` too, and a later write of `a/c` depends on that."""
    if ".." in word.text.split("/"):
        raise Unclear("it makes folders on both sides of `..`")
    step.write(word)
    for place in sorted(step.places, key=str):
        top = join("/" if word.text.startswith("/") else place or "/", word.text)
        while (parent := os.path.dirname(top)) != place and not os.path.lexists(parent):
            top = parent
        step.write(Word(top))


def _remove(step: Step, word: Word) -> None:
    folder, slash, _ = word.text.rpartition("/")
    if word.kind == "glob" and word.pattern.count("/") == word.text.count("/"):
        word = Word(folder or slash or ".")
    step.removes += step.write(word)
