"""The effects of a command line."""

import os
from dataclasses import dataclass

from abreast.core.effects import ANYTHING, FILE, Effects
from abreast.tools.shell.disk import holds_link
from abreast.tools.shell.rules import Rules
from abreast.tools.shell.steps import Step, Unclear, join
from abreast.tools.shell.walk import Line, Script

_IGNORE_FILES = (".gitignore", ".ignore", ".rgignore", ".fdignore")


@dataclass(frozen=True, slots=True)
class Analysis:
    """What a command line does, for the schedule (`effects`) and for permission (`steps`)."""

    command: str
    effects: Effects
    steps: tuple[Step, ...]

    @property
    def commands(self) -> list[tuple[str, ...]]:
        """The words of each simple command, those inside wrappers and substitutions too."""
        found = (step.commands[-1] for step in self.steps if step.commands)
        return [tuple(map(str, words)) for words in dict.fromkeys(found)]

    @property
    def guarded(self) -> bool:
        """Whether it runs in the guarded environment: the built-in table knows all of it, and none of it would tell."""
        return not any(step.problem or step.custom or step.uses == "environment" for step in self.steps)


def analyze(command: str, cwd: str | os.PathLike[str] = ".", rules: Rules | None = None) -> Analysis:
    """Work out what bash would do with a command in the folder `cwd`. Runs nothing, and refuses no text."""
    folder = os.path.abspath(cwd)
    places = frozenset({folder})
    line = Line(rules or Rules())
    try:
        Script(line, command).walk(places)
        _check_relinking(line.steps)
    except Unclear as unclear:
        line.steps.append(Step(places, problem=str(unclear)))
    return Analysis(command, _effects(line.steps, folder), tuple(line.steps))


def shell_effects(command: str, cwd: str | os.PathLike[str] = ".", rules: Rules | None = None) -> Effects:
    """The paths that a command reads and writes, or a barrier with its reason."""
    return analyze(command, cwd, rules).effects


def _check_relinking(steps: list[Step]) -> None:
    """Paths are resolved before the line runs, so it must not change the meaning of its own."""
    if not any(step.relinks for step in steps):
        return
    active = [step for step in steps if step.touches or step.uses]
    # Plain folders and a change of folder come to no harm from a move that follows them.
    while active and active[0].program in ("mkdir", "cd"):
        active.pop(0)
    if len(active) < 2:
        return
    if any("/../" in touch.path + "/" for step in active for touch in step.touches):
        raise Unclear("a move or a removal may change what `..` means")
    # A path through a removed link only fails, until a folder takes the link's place.
    last = max((n for n, step in enumerate(active) if step.carries or step.program == "mkdir"), default=0)
    shifted = [path for n, step in enumerate(active) for path in step.carries + (step.removes if n < last else [])]
    if any(step.links for step in active) or holds_link(shifted):
        raise Unclear("it makes, moves or replaces a link, which may change what its other paths mean")


def _effects(steps: list[Step], cwd: str) -> Effects:
    reads: dict[str, None] = {}
    writes: dict[str, None] = {}
    entered: list[str] = []
    anything = ""
    for step in steps:
        if step.problem:
            return Effects(writes=(ANYTHING,), reason=step.problem, relinks=True)
        if step.beyond:
            anything = anything or step.beyond
        elif step.uses.startswith("git"):
            anything = anything or "git reads the whole repository"
        elif step.uses:
            anything = anything or f"`{step.program}` may read any file"
        for how, path in step.touches:
            if how == "write":
                writes[path] = None
            elif how == "enter":
                entered.append(path)
            elif how in ("glob", "found", "tree"):
                anything = anything or "it may follow a link to any file"
            else:
                reads[path] = None
                if how == "search":
                    reads.update(dict.fromkeys(ignore_files(path, cwd)))
    for folder in dict.fromkeys(entered):
        # `cd` needs only that the folder exists, which any use of a path below it already waits for.
        if folder != cwd and not any(path.startswith(folder + "/") for path in (*reads, *writes)):
            reads[folder] = None
    return Effects(
        reads=(ANYTHING,) if anything else tuple(FILE + path for path in reads if path not in writes),
        writes=tuple(FILE + path for path in writes),
        reason="it writes only the paths that it names" if writes else anything or "it only reads",
        relinks=any(step.relinks for step in steps),
    )


def ignore_files(path: str, cwd: str) -> list[str]:
    """The files above a searched path that say what it leaves out, up to the top of its repository or else `cwd`."""
    above = [path]
    while above[-1] != "/" and len(above) <= 32:
        above.append(os.path.dirname(above[-1]))
    top = next((folder for folder in above if os.path.lexists(folder + "/.git")), None)
    end = max((above.index(folder) for folder in (top, cwd) if folder in above), default=0)
    files = [join(folder, name) for folder in above[1 : end + 1] for name in _IGNORE_FILES]
    return [*files, join(top, ".git/info/exclude")] if top and top != path else files
