"""The paths in a workspace whose content would later run unasked, or widen permissions."""

import os
import sys
import unicodedata
from collections.abc import Iterable

from abreast.tools.shell.disk import inside
from abreast.tools.shell.repository import git_controls
from abreast.tools.shell.search_path import split_path

SELECTORS = {
    "rustup": ("rust-toolchain", "rust-toolchain.toml"),
    "shims": (
        *(".tool-versions", "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml"),
        *(f".{language}-version" for language in ("python", "ruby", "node", "go", "java", "perl", "php")),
    ),
}
"""Files with which a folder chooses the program that a version manager starts."""

NAMES = frozenset(
    {
        *(".git", ".gitconfig", ".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml"),
        *("abreast.toml", ".abreast", ".mcp.json", ".claude", ".codex", ".cursor", ".gemini", ".vscode", ".idea"),
        *(".envrc", ".profile", ".bashrc", ".bash_profile", ".bash_login", ".zshrc", ".zshenv", ".zprofile"),
        *("lefthook.yaml", "lefthook-local.yml", ".lefthook", ".hg", ".jj", ".devcontainer", ".zed", ".windsurf"),
        *(".opencode", "opencode.json", ".aider.conf.yml", ".bash_aliases", ".bash_logout", ".zlogin", ".zlogout"),
        *(".config", ".ssh", ".mise", ".direnv"),
        *SELECTORS["rustup"],
        *SELECTORS["shims"],
    }
)
"""Protected at any depth, with all that is below them."""


def is_protected(path: str, root: str, extra: Iterable[str]) -> bool:
    """Whether a write to this path, which leads into the workspace, reaches something protected."""
    real = os.path.realpath(path)
    for spelling in (real, os.path.normpath(path)):
        parts = _fold(spelling[len(root) :]).split(os.sep) if inside(spelling, root) else [""]
        # A file named HEAD is what makes git take a plain folder for a repository.
        if not NAMES.isdisjoint(parts) or parts[-1] == "head":
            return True
    if real == root or os.path.lexists(os.path.join(real, ".git")):
        return True
    folded = _fold(real)
    programs = [_fold(os.path.realpath(os.path.join(root, entry))) for entry in split_path(root)[0]]
    if any(os.path.dirname(folded) == folder or inside(folder, folded) for folder in programs):
        return True
    found = map(os.path.realpath, (*_linked(root), *git_controls(root), sys.prefix))
    places = [*map(os.path.realpath, extra), *(place for place in found if inside(place, root) and place != root)]
    return any(inside(folded, place) or inside(place, folded) for place in map(_fold, places))


def _linked(root: str) -> list[str]:
    """Protected names that are links: what they lead to is protected too."""
    return [path for name in NAMES if os.path.islink(path := os.path.join(root, name))]


def _fold(path: str) -> str:
    """Some file systems ignore case and the form of accents."""
    return unicodedata.normalize("NFC", path).casefold()
