"""Whether the workspace has a say in which program a command runs."""

import os
from pathlib import Path

from abreast.tools.shell.analysis import Analysis
from abreast.tools.shell.environment import keeps_path
from abreast.tools.shell.protected import SELECTORS
from abreast.tools.shell.repository import check_repository
from abreast.tools.shell.search_path import find_program, from_workspace, split_path
from abreast.tools.shell.steps import Step, Unclear

_HELPERS = ("git", "git-lfs", "gpg", "gpgsm", "ssh-keygen", "sh", "bash")
"""What git and the shims of version managers look for on PATH."""
_BUILTINS = frozenset({"cd", "echo", "printf", "test", "true", "false", "pwd", ":"})


def check_origin(step: Step, analysis: Analysis, root: str) -> None:
    """Raise `Unclear` if the step would run something that the workspace supplies or chooses."""
    if step.custom or not step.launched or (step.program in _BUILTINS and len(step.commands) == 1):
        return
    if None in step.places:
        raise Unclear("it runs in a folder that is known only at run time")
    written = any(touch.how == "write" for other in analysis.steps for touch in other.touches)
    if written and step.uses and any(os.path.realpath(place) != root for place in filter(None, step.places)):
        raise Unclear(f"its writes may change the settings that `{step.program}` finds in another folder")
    helpers = _HELPERS if step.uses not in ("", "path") and keeps_path(analysis, root) else ()
    if step.uses != "path" and split_path(root)[0] and keeps_path(analysis, root) and _is_script(step.program, root):
        raise Unclear(f"`{step.program}` is a script, and may run a program from the workspace")
    selectors = _selectors(step, analysis, root)
    for place in filter(None, step.launched | step.places):
        for name in (step.program, *helpers):
            if from_workspace(name, place, root):
                raise Unclear(f"`{name}` is a program from the workspace")
        if selectors:
            _check_selectors(step, selectors, Path(os.path.realpath(place)), root)
    if step.uses.startswith("git"):
        for place in filter(None, step.places):
            check_repository(place, root, diffs=step.uses != "git", overridden=analysis.guarded, written=written)


def _is_script(program: str, root: str) -> bool:
    try:
        with open(find_program(program, root) or os.devnull, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False  # Nor can an interpreter read it.


def _selectors(step: Step, analysis: Analysis, root: str) -> list[str]:
    names = list(SELECTORS.get(step.uses, ()))
    if step.uses == "go" and not analysis.guarded:
        names += ["go.mod", "go.work"]
    if "/shims/" in (find_program(step.program, root) or ""):
        names += SELECTORS["shims"]
    return names


def _check_selectors(step: Step, names: list[str], place: Path, root: str) -> None:
    for folder in (place, *place.parents):
        for name in names:
            if folder.is_relative_to(root) and os.path.lexists(folder / name):
                raise Unclear(f"the workspace's {name} chooses which `{step.program}` runs")
