"""The table of programs: the files in table/, and a user's own additions."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
lazy import tomllib

from abreast.core.errors import InputError, did_you_mean

ROLES = ("text", "read", "search", "tree", "write", "edit", "folder", "remove", "date", "sed", "awk", "jq", "word")
"""What an operand or the value of a flag may be. docs/shell.md explains those that users need."""

CODED = frozenset(
    {"echo", "printf", "test", "sed", "cp", "mv", "ln", "gh api", "find", "xargs", "env", "bash", "sh"}
    | {"timeout", "nice", "time", "command", "stdbuf", "gofmt"}
)
"""The rules that are only half the story: programs.py or wrappers.py holds the rest."""

_FIELDS = {
    "flags": str,
    "operands": str,
    "with": dict,
    "refuse": dict,
    "needs": str,
    "default": str,
    "default_with": str,
    "follows": str,
    "harmless": bool,
    "apart": bool,
    "order": str,
    "beyond": str,
    "uses": str,
    "barrier": str,
    "like": str,
}
_VERBATIM = ("default", "harmless", "apart", "order", "beyond", "uses", "barrier")


class Flag(NamedTuple):
    values: tuple[str, ...] = ()
    """The role of each value that it takes, or its choices as `(a|b)`."""
    optional: bool = False
    """Whether it takes its value only when that is attached to it."""


class Operands(NamedTuple):
    first: tuple[str, ...] = ()
    rest: str = ""


@dataclass(frozen=True, slots=True)
class Rule:
    """What is known of one program or subcommand. The fields are those of the table."""

    name: str
    flags: dict[str, Flag] = field(default_factory=dict)
    operands: Operands = field(default_factory=Operands)
    operands_with: dict[str, Operands] = field(default_factory=dict)
    refuse: dict[str, str] = field(default_factory=dict)
    needs: frozenset[str] = frozenset()
    default: str = ""
    default_with: frozenset[str] = frozenset()
    follows: frozenset[str] = frozenset()
    harmless: bool = False
    apart: bool = False
    order: str = ""
    beyond: str = ""
    uses: str = ""
    barrier: str = ""
    custom: bool = False


class Rules:
    """Rules by name, such as `cat` or `git stash list`. `Rules()` holds the built-in ones."""

    def __init__(self, custom: Mapping[str, Rule] | None = None) -> None:
        self._custom = dict(custom or {})
        self._longest = max((name.count(" ") + 1 for name in self._custom), default=0)

    @classmethod
    def from_config(cls, table: Mapping[str, Any]) -> Rules:
        """Add the `[shell]` table of abreast.toml: lists of `reads` and `barriers`, and a table of `programs`."""
        _check("[shell]", table, {"reads": list, "barriers": list, "programs": dict})
        custom = {}
        for name in map(_name, table.get("reads", ())):
            custom[name] = Rule(name, {"*": Flag()}, Operands(rest="read"), default=".", uses="toolchain", custom=True)
        for name, entry in table.get("programs", {}).items():
            custom[_name(name)] = _rule(_name(name), entry, custom=True)
        for name in map(_name, table.get("barriers", ())):
            custom[name] = Rule(name, barrier="is listed under `barriers`", custom=True)
        return cls(custom)

    def custom(self, words: list[str]) -> Rule | None:
        """The user's rule for the longest run of these first words."""
        for count in range(min(len(words), self._longest), 0, -1):
            rule = self._custom.get(" ".join(words[:count]))
            if rule and rule.name.count(" ") + 1 == count:
                return rule
        return None


@cache
def built_in(name: str) -> Rule:
    return _rule(name, entries()[name], custom=False)


@cache
def entries() -> dict[str, dict[str, Any]]:
    """The built-in table by name. One heading may list several names, with commas between them."""
    folder = os.path.join(os.path.dirname(__file__), "table")
    table: dict[str, dict[str, Any]] = {}
    for file_name in sorted(os.listdir(folder)):
        with open(os.path.join(folder, file_name), "rb") as file:
            for names, entry in tomllib.load(file).items():
                table.update(dict.fromkeys(names.split(", "), entry))
    return table


def _rule(name: str, entry: Any, custom: bool) -> Rule:
    where = f"the shell rule for `{name}`"
    _check(where, entry, _FIELDS)
    if "like" in entry:
        if entry["like"] not in entries():
            raise InputError(f"In {where}, `like` names no built-in rule.{did_you_mean(entry['like'], entries())}")
        if entry["like"] in CODED:
            raise InputError(f"In {where}, the rule for `{entry['like']}` cannot be copied. List flags and operands.")
        base = entries()[entry["like"]]
        entry = {**base, **entry, "flags": f"{base.get('flags', '')} {entry.get('flags', '')}"}
    if "default" in entry and not entry.get("operands", "").endswith("..."):
        raise InputError(f'In {where}, `default` needs `operands` that repeat. Add operands = "read...".')
    for key in ("with", "refuse"):
        _check(f"`{key}` of {where}", entry.get(key, {}), dict.fromkeys(entry.get(key, {}), str))
    return Rule(
        name,
        dict(_flag(where, spec) for spec in entry.get("flags", "").split()),
        _operands(where, entry.get("operands", "")),
        {flag: _operands(where, roles) for flags, roles in entry.get("with", {}).items() for flag in flags.split()},
        {flag: why for flags, why in entry.get("refuse", {}).items() for flag in flags.split()},
        needs=frozenset(entry.get("needs", "").split()),
        default_with=frozenset(entry.get("default_with", "").split()),
        follows=frozenset(entry.get("follows", "").split()),
        custom=custom,
        **{key: entry[key] for key in _VERBATIM if key in entry},
    )


def _flag(where: str, spec: str) -> tuple[str, Flag]:
    if spec.endswith("[=]"):
        return spec[:-3], Flag(("text",), optional=True)
    name, equals, roles = spec.partition("=")
    if not name.startswith("-") and name != "*":
        raise InputError(f"In {where}, the flag `{spec}` does not start with a dash. Write it as on the command line.")
    return name, Flag(tuple(_role(where, role or "text") for role in roles.split(",")) if equals else ())


def _operands(where: str, spec: str) -> Operands:
    roles = spec.split()
    rest = _role(where, roles.pop()[:-3]) if spec.rstrip().endswith("...") else ""
    return Operands(tuple(_role(where, role) for role in roles), rest)


def _role(where: str, role: str) -> str:
    if role not in ROLES and not (role.startswith("(") and role.endswith(")")):
        raise InputError(f"In {where}, `{role}` is not a role. Use text, read, tree, write or remove.")
    return role


def _name(text: object) -> str:
    try:
        words = shlex.split(text) if isinstance(text, str) else []
    except ValueError as error:
        raise InputError(f"In [shell], {text!r} has an unclosed quote. Close it.") from error
    if not words or any(" " in word for word in words):
        raise InputError(f'In [shell], {text!r} is not a command. Write its first words, such as "go vet".')
    return " ".join(words)


def _check(where: str, table: object, kinds: Mapping[str, type]) -> None:
    names = {str: "a string", list: "a list", dict: "a table", bool: "true or false"}
    if not isinstance(table, Mapping):
        raise InputError(f"Expected a table for {where}, but found {table!r}. See docs/shell.md.")
    for key, value in table.items():
        if key not in kinds:
            remedy = did_you_mean(str(key), kinds) or f" Use one of: {', '.join(kinds)}."
            raise InputError(f"There is no setting `{key}` in {where}.{remedy}")
        if not isinstance(value, kinds[key]):
            raise InputError(f"In {where}, `{key}` is {value!r}. Make it {names[kinds[key]]}.")
