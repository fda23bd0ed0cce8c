"""Which variables a command line may set without changing what its programs do."""

import os
import re

from abreast.tools.shell.steps import Word

_SPECIAL = re.compile(
    r"(BASH|COMP|HIST|GIT_|GH_|LC_|LD_|DYLD_|PYTHON|MAIL|READLINE_|OPT|PS\d|PROMPT_|TEXTDOMAIN).*"
    r"|PATH|IFS|HOME|ENV|CDPATH|(OLD)?PWD|(GLOB|EXEC|F)IGNORE|GLOBSORT|S?RANDOM|SECONDS|LINENO|E?UID|PPID|GROUPS"
    r"|SHELLOPTS|SHLVL|POSIXLY_CORRECT|TMPDIR|TMOUT|LANG|PAGER|GOTOOLCHAIN|FUNCNAME|FUNCNEST|DIRSTACK|PIPESTATUS"
    r"|EPOCH(SECONDS|REALTIME)|REPLY|_|auto_resume|histchars"
)
_LOOKS = re.compile(r"LC_[A-Z]+|LANG|TZ|NO_COLOR|FORCE_COLOR|CLICOLOR|COLUMNS|LINES|TERM|CI")
_PAGERS = frozenset({"PAGER", "GIT_PAGER", "GH_PAGER"})


def is_private(name: str) -> bool:
    """Whether setting this variable, without exporting it, matters to neither bash nor the programs it starts."""
    return name.isidentifier() and name not in os.environ and not _SPECIAL.fullmatch(name)


def is_cosmetic(name: str, value: Word) -> bool:
    """Whether a program that is given this variable changes only how its output looks."""
    if name in _PAGERS:
        return value in (Word("cat"), Word(""))
    return value.literal and bool(
        _LOOKS.fullmatch(name) and re.fullmatch(r"C|POSIX|\w+\.UTF-8|[\w+-]*(/\w+)?", value.text)
    )
