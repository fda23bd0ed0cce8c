"""What a result says of how its call went."""

import re

from abreast.audit.log import LoggedCall
from abreast.audit.table import files_of

_TROUBLE = re.compile(
    r"(?<!\S)(?:\[errno|error:?|failed|no such|not found|denied|cannot|could not|invalid)(?![\w./])", re.I
)
_TROUBLE_IN_JSON = re.compile(r'"(?:status": ?"(?:error|failed)"|(?:success|ok)": ?false|error": ?"[^"])')
_DONE = re.compile(r'\W*(?:ok|done|success|true|saved|updated)?\W*$|\{\s*"(?:ok|success)": ?true\s*\}', re.I)
_BAD_EXIT = re.compile(r"\(exit code [1-9]\d*[^()]*\)\s*$")
_NO_OUTPUT = ("", "(exit code 0)")
_HIDES_STATUS = re.compile(r"[|;\n]")
_FOUND_NOTHING = re.compile(r"\s*(?:$|\[\]\s*$|no (?:matches|files|results)|found 0 )", re.I)
_REPORTS_ERROR = re.compile(r'\s*(?:error\b|<tool_use_error>|\{\s*"error":\s*"|\{\s*"success":\s*false)', re.I)
_CUT = re.compile(
    r"^Total output lines: \d+|(?:results|output|list(?:ing)?) (?:are |is |was )?truncated|truncated output"
    r"|(?:[\[(]|\.\.\. ?|… ?)truncated\b|\btruncated[\])]|\(Cut: [^)\n]{0,80}|limit reached"
    r"|\d+ more (?:files|results|matches|entries|items)|(?:\.\.\.|…) ?and \d+ more"
    r"|showing (?:only )?(?:the )?(?:first )?(\d+) of (?!\1\b)\d+"
    r'|"(?:has_?more|truncated)": ?true|"next_?(?:cursor|page_?token)": ?"[^"]',
    re.I,
)
_CUT_WORDS = ("total output", "truncated", "(cut:", "limit reached", "more", "showing", '"next')
"""Every match of `_CUT` holds one of these, and they are far quicker to look for."""


def has_failed(call: LoggedCall) -> bool:
    """Many formats have no flag for an error, so its usual wordings count too."""
    result = call.result or ""
    if call.failed or _REPORTS_ERROR.match(result):
        return True
    if call.command is not None and _BAD_EXIT.search(result[-80:]):
        return True
    if call.role != "edit":
        return False
    return bool(_TROUBLE_IN_JSON.search(result) if result[:1] == "{" else _TROUBLE.search(result[:200].split("\n")[0]))


def found_nothing(call: LoggedCall) -> bool:
    return call.only_reads and call.result is not None and bool(_FOUND_NOTHING.match(call.result))


def cut_mark(call: LoggedCall) -> str | None:
    """The words at either end of a result which say that there is more."""
    result = call.result or ""
    ends = f"{result[:100]}\n{result[-200:]}"
    match = _CUT.search(ends) if any(map(ends.lower().__contains__, _CUT_WORDS)) else None
    return match[0] if match else None


def is_quiet(call: LoggedCall) -> bool:
    """Whether the result only says that a side effect worked."""
    if call.command is None and call.role == "edit":
        # A file is written or it is not, but a payment, say, has many outcomes.
        return bool(files_of(call.effects.writes) or _DONE.match((call.result or "")[:200]))
    if call.command is None:
        return call.role == "note"
    if call.role == "edit":
        return (call.result or "").strip() in _NO_OUTPUT
    silent = call.result is not None and call.result.strip() in _NO_OUTPUT
    return silent and not call.only_reads and not _HIDES_STATUS.search(call.command)
