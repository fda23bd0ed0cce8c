"""Checks that a sed or awk script neither runs a command nor opens a file of its own."""

import re
from functools import cache

from abreast.tools.shell.steps import Unclear, quoted

_BRACKET = r"\[\^?+\]?+(?:\[:\w+:\]|\[(?![:.=])|[^\[\]\n])*+\]"
_DELIMITERS = "/|#,:@!%~_=+;"


def _regex(delimiter: str) -> str:
    return rf"(?:\\.|{_BRACKET}|[^\\\[\n{delimiter}])*+{delimiter}"


def _text(delimiter: str) -> str:
    return rf"(?:\\[\s\S]|[^\\\n{delimiter}])*+{delimiter}"


@cache
def _sed_command(delimiters: str) -> re.Pattern[str]:
    address = rf"(?:\d++(?:~\d++)?|\$|/{_regex('/')}I?)"
    substitutions = "".join(rf"|s{d}{_regex(d)}{_text(d)}[gpiImM\d]*+" for d in map(re.escape, delimiters))
    return re.compile(
        rf"[\s;]*+(?:{address}(?: *+, *+(?:{address}|[+~]\d++))?)? *+!? *+"
        rf"(?:\{{|[aic](?:\\[\s\S]|[^\\\n])*+(?=\n|\Z)|(?P<label>[:btT] *+\w*+)(?=[;\n]|\Z)"
        rf"|(?:[pPdDnNgGhHxz=}}]|[qQl] *+\d*+|y/{_text('/')}{_text('/')}{substitutions}) *+(?=[;\n}}]|\Z))"
    )


def check_sed(script: str) -> None:
    """Accept only the commands that work on the text in hand: no `w`, `r` or `e`."""
    command = _sed_command("".join(d for d in _DELIMITERS if "s" + d in script))
    script = script.rstrip("; \n")
    position = 0
    while position < len(script):
        found = command.match(script, position)
        # BSD takes the rest of the line for the label, and so would run a continued line as a command.
        if not found or (found["label"] and "\\\n" in script):
            raise Unclear(f"the sed command {quoted(script[position:].lstrip('; '))} may do more than edit its input")
        position = found.end()


def check_awk(script: str) -> None:
    """Accept only a script that has no way to redirect, whichever of its slashes start a regular expression."""
    if found := re.search(r"system|getline|ARGV|SYMTAB|extension|@|\\\n", script):
        raise Unclear(f"{quoted(found[0])} in an awk script may run a command or open a file")
    if "/" in script or "#" in script:
        statements = [script]
    else:
        statements = re.split(r"[;}]", re.sub(r'"(?:[^"\\]|\\.)*+"?', "", script))
    if any(re.search(r">(?!=)|\|", text.partition("print")[2].replace("||", "")) for text in statements):
        raise Unclear("an awk script may print to a file or a command")
