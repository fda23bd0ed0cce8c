"""Permission by effect: what may run without approval."""

import glob
import os
import re
import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import islice
from typing import Literal, get_args

from abreast.core.calls import Ask
from abreast.core.errors import DeclarationError
from abreast.tools.shell.analysis import Analysis
from abreast.tools.shell.disk import MAX_ENTRIES, entries_below, inside, links_below, real_path
from abreast.tools.shell.origins import check_origin
from abreast.tools.shell.protected import is_protected
from abreast.tools.shell.steps import MAX_PATH, SPLIT, Step, Unclear, Word, quoted

Allow = Literal["reads", "writes", "all"]

_WRITES, _ALL = "--allow writes", "--allow all"
_MOST_REMEDIES = 8


class Policy:
    """Decides which commands, reads and writes need approval in one workspace. It looks at the disk as it is now."""

    def __init__(
        self,
        root: str | os.PathLike[str] = ".",
        allow: Allow = "reads",
        allow_commands: Iterable[str] = (),
        protect: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        if allow not in get_args(Allow):
            raise DeclarationError(f'allow is {allow!r}. Use "reads", "writes" or "all".')
        if isinstance(allow_commands, str) or isinstance(protect, str):
            raise DeclarationError("allow_commands and protect take a list of strings. Put the string in a list.")
        self.root = os.path.realpath(root)
        self.allow = allow
        self._prefixes = [_prefix(text) for text in allow_commands]
        self._protect = [os.path.join(self.root, path) for path in protect]

    def read(self, path: str | os.PathLike[str]) -> Ask | None:
        """Why reading this path needs approval, if it does. A relative path starts at the workspace."""
        return None if self.allow == "all" else self._outside("reads", os.path.join(self.root, path))

    def write(self, path: str | os.PathLike[str]) -> Ask | None:
        """Why writing, moving or removing this path needs approval, if it does."""
        if self.allow == "all":
            return None
        path = os.path.join(self.root, path)
        # Removing or replacing a link changes the folder that holds it, wherever the link leads.
        if ask := self._outside("writes", path) or self._link_outside(path):
            return ask
        real = os.path.realpath(path)
        name = os.path.relpath(real, self.root)
        try:
            if is_protected(path, self.root, self._protect):
                return Ask(f"it writes {name}, which can make code run unasked or widen permissions", _ALL, real)
        except Unclear as unclear:
            return Ask(str(unclear), _ALL, real)
        return None if self.allow == "writes" else Ask(f"it writes {name}", _WRITES, "writes")

    def command(self, analysis: Analysis) -> Ask | None:
        """Why this command needs approval, if it does. An answer of "always" covers only the same command."""
        if self.allow == "all":
            return None
        asks: list[Ask] = []
        checked: set[object] = set()
        prefixes = list(self._prefixes)
        for step in analysis.steps:
            if any(words[: len(prefix)] == prefix for words in step.commands for prefix in prefixes):
                continue
            try:
                if (step.globbed_flags or step.splits) and analysis.effects.writes:
                    raise Unclear("it may make a file whose name would be passed on as a flag or as other names")
                asks += filter(None, self._paths(step))
                origin = (step.program, step.uses, step.custom, step.places, step.launched, len(step.commands))
                if origin not in checked and all(ask.remedy != _ALL for ask in asks):
                    checked.add(origin)
                    check_origin(step, analysis, self.root)
            except Unclear as unclear:
                prefixes.append(_prefix_of(step))
                text = shlex.join(word.text for word in prefixes[-1])
                asks.append(Ask(str(unclear), f"--allow-command {shlex.quote(text)}" if text else _ALL))
            if any(ask.remedy == _ALL for ask in asks):
                break
        if not asks:
            return None
        # The gravest reason is the one to show, and the remedy must cover the whole line.
        gravest = max(asks, key=lambda ask: (ask.remedy == _ALL, ask.remedy != _WRITES))
        remedies = dict.fromkeys(ask.remedy for ask in asks)
        remedy = _ALL if _ALL in remedies or len(remedies) > _MOST_REMEDIES else " ".join(remedies)
        folder = min(place or "" for place in analysis.steps[0].places)
        return Ask(gravest.reason, remedy, f"{folder}: {analysis.command}")

    def _outside(self, verb: str, path: str) -> Ask | None:
        real = real_path(path) if len(path) <= MAX_PATH else None
        if real is None:
            return Ask(f"it {verb} a path that cannot be resolved", _ALL, path)
        # These resolve differently in each process.
        if inside(real, self.root) and not os.path.normpath(path).lstrip("/").startswith(("proc/", "dev/fd/")):
            return None
        return Ask(f"it {verb} {real}, which is outside the workspace", _ALL, f"{verb} {real}")

    def _link_outside(self, path: str) -> Ask | None:
        return self._outside("writes", os.path.dirname(path)) if os.path.islink(path) else None

    def _paths(self, step: Step) -> Iterable[Ask | None]:
        if step.problem or step.beyond:
            raise Unclear(step.problem or step.beyond)
        if step.uses.startswith("git"):
            yield from map(self.read, filter(None, step.places))
        for how, path in dict.fromkeys(step.touches):
            if how == "write":
                yield self.write(path)
            elif how == "glob":
                yield from map(self.read, self._matches(step, path))
            elif how == "found":
                yield from map(self.read, _found_links(step, path))
            elif how == "tree":
                if step.splits:
                    raise Unclear("it follows links from names that may be split")
                yield self.read(path) or self._tree(path)
            else:
                yield self.read(path)

    def _matches(self, step: Step, pattern: str) -> list[str]:
        """What a pattern matches, one part at a time, up to the first match that leads out of the workspace."""
        paths = [os.sep]
        for part in pattern.split("/")[1:]:
            if "*" in part and (outside := [path for path in paths if self.read(path)]):
                return outside[:1]
            found = (match for path in paths for match in _entries(path, part))
            paths = list(islice(found, MAX_ENTRIES + 1))
            if len(paths) > MAX_ENTRIES:
                raise Unclear(f"a pattern matches more than {MAX_ENTRIES:,} files")
            names = [os.path.basename(path) for path in paths if "*" in part]
            if (step.globbed_flags or step.splits) and any(name.startswith("-") for name in names):
                raise Unclear("a pattern matches a file whose name would be taken for a flag")
            if step.splits and any(map(SPLIT.search, names)):
                raise Unclear("a pattern matches a file whose name would be split")
        return paths

    def _tree(self, top: str) -> Ask | None:
        folders = [os.path.realpath(top)]
        for folder in folders:
            if ask := self.read(folder):
                return ask
            for link in map(os.path.realpath, links_below(folder)):
                if not any(inside(link, known) for known in folders):
                    folders.append(link)
            if len(folders) > 100:
                raise Unclear("it follows more links than can be checked")
        return None


def _found_links(step: Step, pattern: str) -> Iterable[str]:
    """The links among what `find` hands on. Anything else there is as much inside as the folder that it starts in."""
    folder, _, name = pattern.rpartition("/")
    for entry in entries_below(folder or os.sep):
        if fnmatchcase(entry.name, name):
            if step.splits and SPLIT.search(entry.path, len(folder)):
                raise Unclear(f"`xargs` would split the name {quoted(entry.name)}, as it would not with -print0 and -0")
            if entry.is_symlink():
                yield entry.path


def _entries(folder: str, part: str) -> Iterable[str]:
    """A plain part is taken as it is, whether or not it exists: the same line may make it, and leave it by `..`."""
    plain = re.fullmatch(r"(?:[^*\[]|\[.\])*", part)
    names = [re.sub(r"\[(.)\]", r"\1", part)] if plain else glob.iglob(part, root_dir=folder)
    return (os.path.join(folder, name) for name in names)


def _prefix(text: str) -> tuple[Word, ...]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise DeclarationError(f"The allowed command {text!r} has an unclosed quote. Close it.") from error
    if not words:
        raise DeclarationError('An allowed command is empty. Give its first words, such as "npm test".')
    return tuple(map(Word, words))


def _prefix_of(step: Step) -> tuple[Word, ...]:
    """The first words to allow for this step: its settings, its program and any subcommand. Empty if unknown."""
    words = step.commands[-1] if step.commands else ()
    program = next((n for n, word in enumerate(words) if "=" not in word.text), 0)
    words = words[: program + 2]
    if not words or not all(word.literal for word in words[: program + 1]):
        return ()
    subcommand = words[-1].literal and words[-1].text.replace("-", "").isalpha() and not words[-1].may_be_flag
    return words[: program + 1 + subcommand]
