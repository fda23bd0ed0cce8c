"""Judges one program by its rule. Those that run other programs, or have a grammar of their own, need code too."""

import os
import re
from collections.abc import Callable

from abreast.tools.shell.arguments import Arguments, parse, record
from abreast.tools.shell.disk import holds_link, links_below
from abreast.tools.shell.rules import Rule, Rules, built_in, entries
from abreast.tools.shell.steps import BSD, Inner, Step, Unclear, Word, quoted
from abreast.tools.shell.wrappers import WRAPPERS

_SYSTEM_PROGRAM = re.compile(r"(?:/usr)?/bin/([\w.-]+)")
_COMPARISONS = frozenset({"=", "==", "!=", "-eq", "-ne", "-lt", "-le", "-gt", "-ge"})


def judge(step: Step, words: list[Word], rules: Rules) -> Inner:
    """Record in `step` what the program does. Returns the commands and scripts that it runs in turn."""
    if not words[0].literal:
        raise Unclear("its program is known only at run time")
    step.program, step.launched = words[0].text, step.places
    rule, rest = _find_rule(step, words, rules)
    if rule.barrier:
        raise Unclear(f"{quoted(rule.name)} {rule.barrier}")
    step.uses, step.custom = rule.uses, rule.custom
    if rule.beyond:
        step.beyond = f"{quoted(rule.name)} reads {rule.beyond}"
    if not rule.custom and rule.name in WRAPPERS:
        return WRAPPERS[rule.name](step, rule, rest)
    (_plain if rule.custom else SPECIAL.get(rule.name, _plain))(step, rule, rest)
    return []


def _find_rule(step: Step, words: list[Word], rules: Rules) -> tuple[Rule, list[Word]]:
    """The rule with the longest name that the words start with, and the words after that name."""
    name, rest = words[0].text, words[1:]
    if system := _SYSTEM_PROGRAM.fullmatch(name):
        name = system[1]
    if name == "git":
        rest = _git_options(step, rest)
    names = [name, *(word.text if word.literal else "\0" for word in rest[:8])]
    if rule := rules.custom(names):
        return rule, rest[rule.name.count(" ") :]
    table = entries()
    for count in range(min(len(names), 4), 0, -1):
        key = " ".join(names[:count])
        if key in table and key.count(" ") + 1 == count:
            return built_in(key), rest[count - 1 :]
    raise Unclear(f"{quoted(name)} is not a known program")


def _git_options(step: Step, words: list[Word]) -> list[Word]:
    """Take off the options that come before git's subcommand."""
    index = 0
    while index + 1 < len(words) and words[index].literal:
        option, value = words[index].text, words[index + 1]
        if option in ("--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs"):
            index += 1
        elif option == "-C" and not value.many:
            folders = step.paths(value.text) if value.literal else []
            step.places = frozenset(folders) or frozenset({None})
            index += 2
        elif option == "-c" and re.fullmatch(r"(?i)(color\.\w+|core\.quotepath)=\w+|core\.pager=cat", str(value)):
            index += 2
        else:
            break
    return words[index:]


def _plain(step: Step, rule: Rule, words: list[Word]) -> None:
    record(step, rule, parse(rule, words))


def _echo(step: Step, rule: Rule, words: list[Word]) -> None:
    for word in words:
        if word.many:
            step.read(word)


def _printf(step: Step, rule: Rule, words: list[Word]) -> None:
    words = words[1:] if words[:1] == [Word("--")] else words
    if not words or not words[0].literal or re.search(r"^-v|%[^a-zA-Z%]*+[hjlLtz]*+n", words[0].text):
        raise Unclear("`printf` may set a variable")
    _echo(step, rule, words)


def _test(step: Step, rule: Rule, words: list[Word]) -> None:
    """Only the forms whose operator is plain to see: bash runs the substitutions in an operand of `-v`."""
    words = words[1:] if words[:1] == [Word("!")] else words
    operator = str(words[-2]) if len(words) in (2, 3) and not any(word.many for word in words) else ""
    if len(words) == 2 and operator in rule.flags:
        if rule.flags[operator].values == ("read",):
            step.read(words[1])
    elif len(words) != 3 or operator not in _COMPARISONS:
        raise Unclear(f"the test {quoted(*words)} is not understood")


def _sed(step: Step, rule: Rule, words: list[Word]) -> None:
    """`-i` takes its suffix attached in GNU, and as the next word in BSD."""
    bsd_form = Word("-i") in words and words[words.index(Word("-i")) + 1 :][:1] == [Word("")]
    if bsd_form:
        index = words.index(Word("-i"))
        words = words[: index + 1] + words[index + 2 :]
    found = parse(rule, words)
    in_place = [found.flags[flag] for flag in ("-i", "--in-place") if flag in found.flags]
    record(step, rule, found)
    if not in_place:
        return
    suffix = str(in_place[0] or "")
    if len(in_place) > 1 or not re.fullmatch(r"[\w.~-]*", suffix) or (BSD and not (suffix or bsd_form)):
        raise Unclear("the backup that `sed -i` makes is not understood")
    scripted = any(role == "sed" for role, _ in found.values)
    for word in found.operands[0 if scripted else 1 :]:
        edited = step.write(word)
        step.write(Word(word.text + suffix))
        # The backup is the file renamed, so it is a link if the file was one.
        step.links |= bool(suffix) and any(map(os.path.islink, edited))
    if bsd_form and not scripted and found.operands and any(map(os.path.lexists, step.paths(found.operands[0].text))):
        raise Unclear("GNU's sed would take the script after `-i ''` for a file")


def _transfer(step: Step, rule: Rule, words: list[Word]) -> None:
    """`cp`, `mv` and `ln`: the last operand is the new name, or a folder to put the others in."""
    found = parse(rule, words)
    if len(found.operands) < 2 or not all(word.literal and word.text for word in found.operands):
        raise Unclear(f"the paths of {quoted(rule.name)} are not all known before it runs")
    *sources, target = found.operands
    deep = rule.name == "cp" and _has(found, "-r -R -a --recursive --archive")
    step.links = rule.name == "ln"
    is_folder = len(sources) > 1 or target.text.rpartition("/")[2] in (".", "..")
    written = [] if is_folder and not _has(found, "-T") else step.write(target)
    for source in sources:
        if rule.name == "mv" or deep or _has(found, "-P -d"):
            step.carries += step.paths(source.text)
        if rule.name == "cp":
            step.read(source, "tree" if BSD and _has(found, "-r") else "read")  # BSD's -r follows links.
        elif not _has(found, "-s --symbolic"):
            step.write(source)
        name = os.path.basename(source.text.rstrip("/"))
        written += step.write(Word(f"{target.text}/{name}"))
        if name == ".." or (deep and source.text.endswith("/")):
            written += step.write(target)  # BSD copies the content of `a/`, not the folder.
    if deep and any(links_below(*written)):
        raise Unclear("`cp` may write through a link in its destination")
    # A link that has just arrived in the folder may be the way to the next operand.
    if len(sources) > 1 and (step.links or holds_link(step.carries)):
        raise Unclear(f"{quoted(rule.name)} may change what its own later operands mean")


def _has(found: Arguments, flags: str) -> bool:
    return not found.flags.keys().isdisjoint(flags.split())


def _gofmt(step: Step, rule: Rule, words: list[Word]) -> None:
    _plain(step, rule, words)
    if any(links_below(*(path for how, path in step.touches if how == "write"))):
        raise Unclear("`gofmt -w` may write through a link in a folder")


def _gh_api(step: Step, rule: Rule, words: list[Word]) -> None:
    """Fields turn a request into a POST, which only reads if it is a GraphQL query."""
    found = parse(rule, words)
    record(step, rule, found)
    if _has(found, "-f -F --field --raw-field") and not _has(found, "-X --method"):
        plain = all(word.literal and not re.search(r"mutation|=@", word.text) for word in words)
        if not plain or found.operands != [Word("graphql")]:
            raise Unclear("`gh api` with fields sends a POST")


SPECIAL: dict[str, Callable[[Step, Rule, list[Word]], None]] = {
    "echo": _echo,
    "printf": _printf,
    "test": _test,
    "sed": _sed,
    "cp": _transfer,
    "mv": _transfer,
    "ln": _transfer,
    "gofmt": _gofmt,
    "gh api": _gh_api,
}
