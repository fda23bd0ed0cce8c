"""Follows a command line as bash would run it, and lists its steps."""

import os
import re

lazy from tree_sitter import Node

from abreast.tools.shell.programs import judge
from abreast.tools.shell.rules import Rules
from abreast.tools.shell.steps import MAX_PATH, Listing, Places, Step, Unclear, Word, join, quoted
from abreast.tools.shell.syntax import MAX_DEPTH, Source, Unit, not_understood
from abreast.tools.shell.variables import is_cosmetic, is_private
from abreast.tools.shell.words import Expander

MAX_STEPS = 1_000
MAX_WORDS = 10_000
MAX_PLACES = 16

Outcome = tuple[Places, Places]
"""Where the shell may be after a command succeeds, and after it fails."""

_UNKNOWN = Word("", "unknown")
_ASSIGNMENT = re.compile(rb"([A-Za-z_]\w*)=")
_SELECTION = re.compile(rb"sort( -u)?|(head|tail)( -(n ?)?\d+)?")
_KEYWORDS = frozenset({"if", "then", "elif", "else", "fi", "while", "until", "do", "done"})
_CLAUSES = frozenset({"elif_clause", "else_clause", "do_group"})
_EXPRESSIONS = frozenset({"unary_expression", "binary_expression"})


class Line:
    """What the scripts of one command line share: the rules, the steps so far, and the limits on work."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.steps: list[Step] = []
        self.depth = 0
        self._words = 0

    def add(self, step: Step) -> Step:
        if len(self.steps) >= MAX_STEPS:
            raise Unclear(f"it runs more than {MAX_STEPS:,} commands")
        self.steps.append(step)
        return step

    def count(self, words: list[Word]) -> list[Word]:
        self._words += len(words) + sum(len(word.text) for word in words) // 100
        if self._words > MAX_WORDS:
            raise Unclear(f"it holds more than {MAX_WORDS:,} words")
        return words

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise Unclear(f"it is nested more than {MAX_DEPTH} deep")

    def run(
        self, words: list[Word], places: Places, around: tuple[tuple[Word, ...], ...], piped: Listing | None = None
    ) -> None:
        """Judge a program, and then whatever it runs in turn."""
        step = self.add(Step(places, (*around, tuple(words)), piped=piped))
        try:
            inner = judge(step, words, self.rules)
        except Unclear as unclear:
            step.problem = str(unclear)
            return
        self.descend()
        for command in inner:
            if isinstance(command, str):
                Script(self, command, step.commands).walk(places)
            else:
                self.run(self.count(command), places, step.commands)
        self.depth -= 1


class Script:
    """The text that one shell runs."""

    def __init__(self, line: Line, text: str, around: tuple[tuple[Word, ...], ...] = ()) -> None:
        self._line = line
        self._source = Source(text)
        self._around = around
        self._variables: dict[str, Word] = {}
        self._expander = Expander(self._source.data, self._variables, self._substitute)
        self._loops = 0

    def walk(self, places: Places) -> None:
        self._sequence(self._source.parts(self._source.root), places, certain=True)
        if names := self._expander.inherited:
            self._line.add(Step(places, beyond=f"it reads ${names[0]} from the environment", uses="environment"))

    def _sequence(self, nodes: list[Node], places: Places, certain: bool = False) -> Places:
        """Walk statements. They are `certain` if each is sure to run, once and in this shell."""
        self._line.descend()
        items = self._source.flatten(nodes)
        good = bad = places
        joiner, start = ";", 0
        for index, item in enumerate([*items, ";"]):
            if item == "&":
                raise Unclear("`&` leaves a command running")
            if not isinstance(item, str) or item in ("|", "!"):
                continue
            if index > start:
                before = good if joiner == "&&" else bad if joiner == "||" else good | bad
                passed, failed = self._pipeline(items[start:index], before, certain and joiner == ";")
                good = passed | good if joiner == "||" else passed
                bad = failed | bad if joiner == "&&" else failed
                if len(good | bad) > MAX_PLACES:
                    good = bad = frozenset({None})
            joiner, start = item, index + 1
        self._line.depth -= 1
        return good | bad

    def _pipeline(self, items: list[Unit | str], places: Places, certain: bool) -> Outcome:
        if len(items) == 1 and isinstance(items[0], Unit):
            return self._unit(items[0], places, certain)
        after, listing = places, None
        for item in items:
            if isinstance(item, Unit):
                piped = listing if listing and self._keeps_streams(item) else None
                passed, failed = self._unit(item, places, certain=False, piped=piped)
                listing = piped if piped and self._selects_lines(item, piped) else self._listing(item)
                if "|" not in items:
                    after = passed | failed
        return after, after

    def _listing(self, unit: Unit) -> Listing | None:
        """The paths that the command just walked sends down its pipe, if it sends nothing else."""
        step = self._line.steps[-1] if unit.words else None
        if step and step.listing and len(step.commands) == len(self._around) + 1 and self._keeps_streams(unit):
            return step.listing
        return None

    def _selects_lines(self, unit: Unit, listing: Listing) -> bool:
        return listing.separator == "\n" and bool(_SELECTION.fullmatch(b" ".join(map(self._source.text, unit.words))))

    def _keeps_streams(self, unit: Unit) -> bool:
        """Whether it is a program that has the pipes on either side of it to itself."""
        if not unit.words or unit.assignments or unit.rewired:
            return False
        substitutes = any(re.search(rb"`|[$<]\(", self._source.text(node)) for node in unit.words)
        redirects = {(operator, self._source.text(node)) for operator, node in unit.redirects}
        return not substitutes and redirects <= {("2>", b"/dev/null")}

    def _unit(self, unit: Unit, places: Places, certain: bool, piped: Listing | None = None) -> Outcome:
        words = [word for node in unit.words for word in self._expand(node, places)]
        for body in unit.documents:
            self._expander.document(body)
        settings = [self._assignment(node, places) for node in unit.assignments]
        if unit.redirects:
            self._redirects(unit, places)
        if unit.compound:
            after = self._compound(unit.compound, places)
            return after, after
        if not words:
            for name, value in settings:
                self._set(name, value if certain and len(settings) == 1 and not unit.redirects else _UNKNOWN)
            return places, places
        name = words[0].text if words[0].literal else ""
        if name == "cd" and not settings:
            return self._cd(words, places), places
        if name == "read" and all(setting == "IFS" for setting, _ in settings):
            self._line.add(Step(places, (*self._around, tuple(words))))
            for word in words[1:]:
                if word != Word("-r"):
                    self._set(str(word), _UNKNOWN)
        elif settings:
            assignments = [value._replace(text=f"{name}={value.text}") for name, value in settings]
            self._with_settings(settings, (*assignments, *words), words, places)
        else:
            self._line.run(words, places, self._around, piped)
        return places, places

    def _with_settings(
        self, settings: list[tuple[str, Word]], whole: tuple[Word, ...], words: list[Word], places: Places
    ) -> None:
        around = (*self._around, whole)
        for name, value in settings:
            if not is_cosmetic(name, value):
                self._line.add(Step(places, around, problem=f"setting {quoted(name)} may change what a program does"))
        self._line.run(words, places, around)

    def _expand(self, node: Node, places: Places) -> list[Word]:
        self._expander.here = places
        return self._line.count(self._expander.words(node.start_byte, node.end_byte))

    def _assignment(self, node: Node, places: Places) -> tuple[str, Word]:
        name = _ASSIGNMENT.match(self._source.data, node.start_byte, node.end_byte)
        if not name:
            raise not_understood()
        self._expander.here = places
        values = self._line.count(self._expander.words(name.end(), node.end_byte))
        # An assignment expands no braces or globs, and expands a tilde after a colon too.
        exact = len(values) == 1 and values[0].literal and b":~" not in self._source.text(node)
        return name[1].decode(), values[0] if exact else _UNKNOWN

    def _set(self, name: str, value: Word) -> None:
        if not is_private(name):
            raise Unclear(f"setting {quoted(name)} may change what later commands do")
        if self._loops and self._variables.get(name, _UNKNOWN) != _UNKNOWN:
            raise Unclear(f"a loop changes {quoted(name)}")
        self._variables[name] = value if len(value.text) <= MAX_PATH else _UNKNOWN

    def _cd(self, words: list[Word], places: Places) -> Places:
        step = self._line.add(Step(places, (*self._around, tuple(words)), "cd"))
        if self._loops:
            raise Unclear("a loop changes the folder")
        target = words[-1]
        paths = step.paths(target.text) if len(words) == 2 and target.literal and not target.may_be_flag else []
        if not paths:
            step.beyond = "it enters a folder that is known only at run time"
            return frozenset({None})
        # Bash takes `..` off the path as it is written, and follows links first only if that fails.
        after = frozenset(paths) | {join("/", os.path.normpath(path)) for path in paths}
        for path in sorted(after):
            step.read(Word(path), "enter")
        return after

    def _redirects(self, unit: Unit, places: Places) -> None:
        step = self._line.add(Step(places, self._around))
        for operator, node in unit.redirects:
            targets = self._expand(node, places)
            target = targets[0] if len(targets) == 1 else _UNKNOWN
            kind = operator[1:] if operator[0].isdigit() else operator
            if kind in (">", ">>", ">|") or operator in ("&>", "&>>"):
                step.output(target)
            elif operator == "<":
                # Bash itself opens a connection for a path under /dev/tcp or /dev/udp.
                if "/dev/".startswith(target.text[:5]) and target != Word("/dev/null"):
                    raise Unclear("its input may come from a device or the network")
                step.read(target)
            elif kind != "<<<" and not (kind == ">&" and target in (Word("1"), Word("2"))):
                raise Unclear(f"the redirect {quoted(operator + str(target))} is not understood")

    def _compound(self, node: Node, places: Places) -> Places:
        kind, parts = node.type, self._source.parts(node)
        if kind == "subshell":
            self._sequence(parts[1:-1], places)
        elif kind == "compound_statement" and parts[0].type == "{" and parts[0].end_byte < parts[1].start_byte:
            return self._sequence(parts[1:-1], places)
        elif kind == "if_statement":
            return self._clauses(parts, places)
        elif kind == "while_statement":
            self._loop(parts, places)
        elif kind == "for_statement" and parts[0].type == "for" and parts[2].type == "in":
            self._for(parts, places)
        elif kind == "test_command":
            self._test(parts, places)
        else:
            raise Unclear(f"{quoted(self._source.text(node).decode())} is not understood")
        return places

    def _clauses(self, parts: list[Node], places: Places) -> Places:
        """Walk the statements between keywords. Any run of them may be skipped."""
        statements: list[Node] = []
        for part in parts:
            if part.type in _KEYWORDS or part.type in _CLAUSES:
                places |= self._sequence(statements, places)
                statements = []
                if part.type in _CLAUSES:
                    places = self._clauses(self._source.parts(part), places)
            else:
                statements.append(part)
        return places | self._sequence(statements, places)

    def _loop(self, parts: list[Node], places: Places) -> None:
        self._loops += 1
        self._clauses(parts, places)
        self._loops -= 1

    def _for(self, parts: list[Node], places: Places) -> None:
        name = self._source.text(parts[1]).decode()
        values = [word for node in self._source.separate(parts[3:-1]) for word in self._expand(node, places)]
        step = self._line.add(Step(places, self._around))
        for value in values:
            if value.many:
                step.read(value)
        self._set(name, _UNKNOWN)
        for value in values if 0 < len(values) <= 12 else [_UNKNOWN]:
            self._variables[name] = _UNKNOWN if value.kind == "unknown" or len(value.text) > MAX_PATH else value
            self._loop(parts[-1:], places)
        self._variables[name] = _UNKNOWN

    def _test(self, parts: list[Node], places: Places) -> None:
        leaves, pending = [], parts[::-1]
        while pending:
            node = pending.pop()
            if node.type in _EXPRESSIONS:
                pending += reversed(self._source.parts(node))
            else:
                leaves.append(node)
        words = [word for node in self._source.separate(leaves)[1:-1] for word in self._expand(node, places)]
        if parts[0].type == "[[" and any(re.fullmatch(r"-(eq|ne|[lg][te])", word.text) for word in words):
            raise Unclear("arithmetic in `[[` can run commands")
        self._line.run([Word("test"), *words], places, self._around)

    def _substitute(self, start: int) -> int:
        """Walk the command or process substitution that starts at this offset. Returns where it ends."""
        opening = self._source.root.descendant_for_byte_range(start, start + 1)
        node = opening.parent if opening else None
        if not opening or not node or node.type not in ("command_substitution", "process_substitution"):
            raise not_understood()
        text = self._source.data[start : node.end_byte]
        # Bash ends backticks at the next backtick, quoted or not, and takes one level of backslashes off first.
        if opening != node.child(0) or (text[:1] == b"`" and re.search(rb"[`\\#]", text[1:-1])):
            raise not_understood()
        places, first = self._expander.here, len(self._line.steps)
        self._sequence(self._source.parts(node)[1:-1], places)
        if text[:1] == b"<" and any(how == "write" for step in self._line.steps[first:] for how, _ in step.touches):
            raise Unclear("a write in `<(...)` may go on after the command ends")
        self._expander.here = places
        return node.end_byte
