"""The environment that a command runs in."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from abreast.tools.shell.analysis import Analysis
from abreast.tools.shell.repository import NO_TRANSPORT, READ_SETTINGS, find_repository
from abreast.tools.shell.search_path import from_workspace, split_path
from abreast.tools.shell.steps import Unclear

_KEY = re.compile(
    r"(?i).*API_?KEY.*|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|SECURITY_TOKEN|BEARER_TOKEN_.*)"
    r"|AWS_CONTAINER_(AUTHORIZATION|CREDENTIALS)_.*|GOOGLE_APPLICATION_CREDENTIALS|HF_TOKEN"
    r"|(ABREAST|OPENAI|AZURE_OPENAI|ANTHROPIC|CLAUDE|GEMINI|OPENROUTER|GROQ|MISTRAL|DEEPSEEK|XAI|HUGGING_?FACE)"
    r"_(.*_)?(KEY|TOKEN|SECRET|HEADERS)"
)
_MOVES_THE_SHELL = re.compile(r"CDPATH|PWD|OLDPWD|BASHOPTS|SHELLOPTS|POSIXLY_CORRECT")
_LOADS_CODE = re.compile(
    r"BASH_ENV|ENV|BASH_FUNC_.*|RIPGREP_CONFIG_PATH|GREP_OPTIONS|PYTHON(PATH|HOME)|NODE_OPTIONS|RUBY(OPT|LIB)"
    r"|PERL5(OPT|LIB)|GIT_EXTERNAL_DIFF|GIT_TRACE.*"
)
_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_UNATTENDED = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "PAGER": "cat",
}
_READING = {
    **NO_TRANSPORT,
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GOTOOLCHAIN": "local",
    "PYTHONDONTWRITEBYTECODE": "1",
}


def without_keys(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that hold no model provider's credentials, under their own name or copied to another."""
    keys = [value for name, value in variables.items() if _KEY.fullmatch(name) and len(value) >= 16]
    return {
        name: value
        for name, value in variables.items()
        if not _KEY.fullmatch(name) and not any(key in value for key in keys)
    }


@contextmanager
def environment(analysis: Analysis, root: str | os.PathLike[str]) -> Iterator[dict[str, str]]:
    """The variables for `bash -c`, valid until the block ends.

    A command that is wholly understood may run unasked, so it gets an environment in which the workspace cannot make
    it run anything else. Any other keeps its hooks, its toolchain and its PATH.
    """
    root = os.path.realpath(root)
    env = {name: value for name, value in without_keys(os.environ).items() if not _MOVES_THE_SHELL.fullmatch(name)}
    env |= _UNATTENDED
    with ExitStack() as stack:
        if analysis.guarded:
            _guard(env, analysis, root)
            _lend_index(env, analysis, root, stack)
        yield env


def keeps_path(analysis: Analysis, root: str) -> bool:
    """Whether the command must see PATH as it is, with the workspace's own entries.

    A program that the workspace supplies needs approval, and is then the one that was meant.
    """
    if not analysis.guarded or any(step.uses == "path" for step in analysis.steps):
        return True
    launches = {(step.program, place or root) for step in analysis.steps for place in step.launched}
    return any(from_workspace(program, place, root) for program, place in launches)


def _guard(env: dict[str, str], analysis: Analysis, root: str) -> None:
    own, others = split_path(root)
    if own and not keeps_path(analysis, root):
        env["PATH"] = os.pathsep.join(others) or os.defpath
    for name in list(filter(_LOADS_CODE.fullmatch, env)):
        del env[name]
    for name in env.keys() & _LIBRARY_PATHS:
        env[name] = os.pathsep.join(split_path(root, env[name])[1])
    env |= _READING
    if any(step.uses.startswith("git") for step in analysis.steps):
        # This is how `git -c` hands settings down. Git before 2.31 ignores GIT_CONFIG_COUNT.
        settings = " ".join(f"'{key}={value}'" for key, value in READ_SETTINGS.items())
        env["GIT_CONFIG_PARAMETERS"] = f"{env.get('GIT_CONFIG_PARAMETERS', '')} {settings}".lstrip()


def _lend_index(env: dict[str, str], analysis: Analysis, root: str, stack: ExitStack) -> None:
    """`git diff` locks and refreshes the index whatever GIT_OPTIONAL_LOCKS says, so it gets a copy.

    Turning diff.autoRefreshIndex off instead would make it list files that were only touched.
    """
    steps = [step for step in analysis.steps if step.uses.startswith("git")]
    places = {place for step in steps for place in step.places}
    if None in places or "GIT_INDEX_FILE" in env or not any(step.uses == "git index" for step in steps):
        return
    with suppress(Unclear, FileNotFoundError):
        repositories = {find_repository(place, root) for place in places if place} - {None}
        if len(repositories) == 1 and (repository := repositories.pop()):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="abreast-index-"))
            env["GIT_INDEX_FILE"] = shutil.copy2(os.path.join(repository.git_dir, "index"), folder)
