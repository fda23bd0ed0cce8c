"""What a git repository's own configuration would make a read do."""

import glob
import os
import re
import subprocess
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from abreast.tools.shell.disk import inside
from abreast.tools.shell.search_path import find_program
from abreast.tools.shell.steps import Unclear

MAX_REPOSITORIES = 200
MAX_CONFIG_FILES = 32
GIT_TIMEOUT = 5

NO_TRANSPORT = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
"""A partial clone would start a transport, which its settings choose, to fetch what it lacks."""

READ_SETTINGS = {
    "core.fsmonitor": "",
    "core.hooksPath": os.devnull,
    "core.splitIndex": "false",
    "gpg.program": "gpg",
    "gpg.openpgp.program": "gpg",
    "gpg.ssh.program": "ssh-keygen",
    "gpg.x509.program": "gpgsm",
}
"""Overrides that stop a repository's programs and side effects without changing what a read prints."""

_OVERRIDDEN = re.compile(r"core\.fsmonitor|gpg\.(.*\.)?program|remote\..*\.promisor|extensions\.partialclone")
_ANY_READ = re.compile(
    r"filter\..*\.(clean|smudge|process)|core\.alternaterefscommand|hook\..*\.command|lfs\.(extension|customtransfer)\..*"
)
_DIFFS = re.compile(r"diff\.(external|submodule)|diff\..*\.(command|textconv)|merge\..*\.driver")
_FILES = re.compile(r"blame\.ignorerevsfile|mailmap\.file")
_INCLUDE = re.compile(r"include(if\..*)?\.path")
_STOCK = re.compile(
    r"[^=]*=|filter\.lfs\.\w+=git-lfs (clean -- %f|smudge -- %f|filter-process)|core\.fsmonitor=(true|false)"
    r"|gpg\.program=gpg2?|diff\.submodule=(log|short)"
)
"""Settings that name no program, or the usual one."""


class Repository(NamedTuple):
    git_dir: str
    common_dir: str
    top: str
    """Empty if it has no working tree."""


def find_repository(folder: str, root: str) -> Repository | None:
    lines = _git(root, "-C", folder, "rev-parse", "--absolute-git-dir", "--git-common-dir", "--show-toplevel")
    paths = [os.path.realpath(os.path.join(folder, line)) for line in lines.split("\n")[:-1]]
    if len(paths) > 3:
        raise Unclear("the path of its git repository holds a line break")
    return Repository(*[*paths, ""][:3]) if len(paths) > 1 else None


def check_repository(folder: str, root: str, *, diffs: bool, overridden: bool, written: bool) -> None:
    """Raise `Unclear` unless git, run in this folder, stays in the workspace and runs none of its programs.

    If the same line has `written` files, only the workspace's own repository is protected from the change.
    """
    pending = [folder]
    seen: set[Repository] = set()
    while pending:
        repository = find_repository(pending.pop(), root)
        if written and (seen or repository is None or repository.top != root):
            raise Unclear("its writes may change which git repository it uses, or that repository's settings")
        if repository is None or repository in seen:
            continue
        seen.add(repository)
        if len(seen) > MAX_REPOSITORIES:
            raise Unclear(f"its git repository has more than {MAX_REPOSITORIES} submodules")
        settings = list(_settings(repository, root))
        _check_place(repository, root, dict(settings))
        for key, value in settings:
            if _FILES.fullmatch(key) and not inside(_resolve(repository.top, value), root):
                raise Unclear(f"the repository's git setting {key} names a file outside the workspace")
            runs = _ANY_READ.fullmatch(key) or (diffs and _DIFFS.fullmatch(key))
            if (runs or (not overridden and _OVERRIDDEN.fullmatch(key))) and not _STOCK.fullmatch(f"{key}={value}"):
                raise Unclear(f"the repository's git setting {key} would run a program")
        if not overridden and os.path.lexists(os.path.join(_hooks(repository, settings), "post-index-change")):
            raise Unclear("the repository's post-index-change hook would run")
        index = _stamp(os.path.join(repository.git_dir, "index"))
        submodules = _submodules(repository.top, root, index)
        pending += [path for path in submodules if written or os.path.lexists(path + "/.git")]


def git_controls(root: str) -> list[str]:
    """The folders and files that say what git runs in the workspace, wherever they are kept."""
    dot_git = os.path.join(root, ".git")
    plain = os.path.isdir(dot_git)
    repository = Repository(dot_git, dot_git, root) if plain else None
    if os.path.isfile(dot_git):
        repository = find_repository(root, root)
    if repository is None:
        return []
    settings = list(_settings(repository, root))
    hooks = _hooks(repository, settings)
    links = glob.glob(os.path.join(glob.escape(hooks), "*"))
    includes = [value for key, value in settings if _INCLUDE.fullmatch(key)]
    return [repository.git_dir, repository.common_dir, hooks, *filter(os.path.islink, links), *includes]


def _check_place(repository: Repository, root: str, settings: dict[str, str]) -> None:
    git_dir, common_dir, top = repository
    if not top or any(inside(path, root) and ".git" not in path.split(os.sep) for path in (git_dir, common_dir)):
        raise Unclear(f"{git_dir} is a bare git repository, whose settings anyone may have written")
    if not inside(top, root):
        raise Unclear(f"git reads the repository at {top}, which reaches outside the workspace")
    # A linked worktree or a submodule keeps its history elsewhere, in a folder that points back at it.
    claimed = "core.worktree" in settings or _points_back(git_dir, top)
    if not inside(common_dir, root) and (inside(git_dir, root) or not claimed):
        raise Unclear(f"git reads {common_dir}, which is outside the workspace")


def _points_back(git_dir: str, top: str) -> bool:
    try:
        with open(os.path.join(git_dir, "gitdir"), "rb") as file:
            return _resolve(git_dir, os.fsdecode(file.readline().rstrip(b"\n"))) == os.path.join(top, ".git")
    except OSError:
        return False


def _hooks(repository: Repository, settings: list[tuple[str, str]]) -> str:
    return _resolve(repository.top, dict(settings).get("core.hookspath") or repository.common_dir + "/hooks")


def _settings(repository: Repository, root: str) -> Iterator[tuple[str, str]]:
    """The repository's own settings. Every include is followed, whatever its condition, and given as a real path."""
    files = [os.path.join(repository.common_dir, "config"), os.path.join(repository.git_dir, "config.worktree")]
    for path in files:
        if len(files) > MAX_CONFIG_FILES:
            raise Unclear(f"the repository's git settings include more than {MAX_CONFIG_FILES} files")
        stamp = _stamp(path)
        for key, value in _config_file(path, root, stamp) if stamp else ():
            if _INCLUDE.fullmatch(key):
                if value.startswith("%("):
                    raise Unclear("the repository's git settings include a file that cannot be found")
                files.append(os.path.join(os.path.dirname(path), os.path.expanduser(value)))
                value = os.path.realpath(files[-1])
            yield key, value


@lru_cache(maxsize=512)
def _config_file(path: str, root: str, stamp: object) -> list[tuple[str, str]]:
    entries = _git(root, "-C", os.sep, "config", "--file", path, "--list", "-z").split("\0")[:-1]
    return [(key, value if has else "true") for key, has, value in (entry.partition("\n") for entry in entries)]


@lru_cache(maxsize=512)
def _submodules(top: str, root: str, stamp: object) -> list[str]:
    """Git enters every folder that the index marks as a submodule, whether .gitmodules lists it or not."""
    listing = "\0" + _git(root, "-C", top, "-c", "core.fsmonitor=", "ls-files", "--stage", "-z")
    return [os.path.join(top, name) for name in re.findall(r"\x00160000 [^\t]*\t([^\0]*)", listing)]


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _resolve(folder: str, path: str) -> str:
    return os.path.realpath(os.path.join(folder, os.path.expanduser(path)))


def _git(root: str, *arguments: str) -> str:
    """What git prints, which is nothing where there is no git or no repository."""
    git = find_program("git", root)
    if git is None:
        return ""
    env = {**os.environ, **NO_TRANSPORT}
    try:
        done = subprocess.run(
            [git, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_TIMEOUT, env=env
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unclear("git could not be asked about the repository") from error
    return os.fsdecode(done.stdout)
