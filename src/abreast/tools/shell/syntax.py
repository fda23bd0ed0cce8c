"""Parses a command line, and refuses the trees that bash would read another way.

The grammar is built for highlighting. It skips characters that bash keeps, joins lines that bash splits, and hangs a
redirect on a whole list. So only its tokens are trusted, once the gaps between them are checked.
"""

import re
import threading
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

lazy import tree_sitter_bash
lazy from tree_sitter import Language, Parser

from abreast.tools.shell.steps import BSD, Unclear

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import, and so load the parser.
    from tree_sitter import Node

MAX_COMMAND_BYTES = 200_000
MAX_OPERATORS = 1_000
"""Of `|`, `&`, `(` and the like, outside quoted here-documents. The parser takes quadratic time on some runs."""
MAX_NODES = 30_000
MAX_DEPTH = 24
MAX_PARSER_READS = 20_000
"""Of one piece each. On some broken lines the parser would read the same long word for ever."""

_PIECE = re.compile(rb".{0,128}[\x80-\xbf]*", re.DOTALL)
"""It ends on a whole character."""
_OPERATORS = b"|&(){}[]<>`$"
_BLANK_OPERATORS = bytes.maketrans(_OPERATORS, b"x" * len(_OPERATORS))
_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]")
_GAP = re.compile(rb"(?:[ \t\n]|(?<=[ \t])\\\n|\\\n(?=[ \t]))*+")
_BLANKS = re.compile(rb"(?:[ \t]|(?<=[ \t])\\\n|\\\n(?=[ \t]))*+")
_DELIMITER = re.compile(rb"""(['"]?)([\w.-]+)\1""")
_QUOTED_DOCUMENT = re.compile(rb"""<<-? ?(['"])(\w+)\1""")
_DESCRIPTOR = re.compile(rb"\d+|\{.*\}")
_JOINERS = {"&&": "&&", "||": "||", "|": "|", "|&": "|", ";": ";", "!": "!", "&": "&"}
_CHAINS = frozenset({"list", "pipeline", "negated_command"})
_REDIRECTS = frozenset({"file_redirect", "heredoc_redirect", "herestring_redirect"})
_local = threading.local()


def not_understood() -> Unclear:
    return Unclear("its syntax is not understood")


@dataclass(slots=True)
class Unit:
    """A simple or compound command, with the redirects that bash gives it."""

    compound: Node | None = None
    assignments: list[Node] = field(default_factory=list)
    words: list[Node] = field(default_factory=list)
    redirects: list[tuple[str, Node]] = field(default_factory=list)
    """Each operator, with its descriptor in front, and its target."""
    documents: list[bytes] = field(default_factory=list)
    """The here-documents that the shell expands."""
    rewired: bool = False
    """Whether a here-document replaces its input, or `|&` adds its errors to its output."""


class Source:
    """The text of a command line and its tree."""

    def __init__(self, command: str) -> None:
        self.data = command[: MAX_COMMAND_BYTES + 1].encode(errors="replace")
        if len(self.data) > MAX_COMMAND_BYTES:
            raise Unclear(f"it is longer than {MAX_COMMAND_BYTES:,} bytes")
        if _CONTROL.search(self.data) or self.data.decode() != command:
            raise Unclear("it holds control characters")
        self.data = self.data.removeprefix(b"\\\n")
        shown = _without_documents(self.data) if len(self.data) > MAX_OPERATORS else self.data
        if len(shown) - len(shown.translate(None, _OPERATORS)) > MAX_OPERATORS:
            raise Unclear(f"it holds more than {MAX_OPERATORS:,} operators and brackets")
        # The parser drops a lone dash before a here-document, so it is shown another word there.
        self.root = _parse(shown.replace(b" - <<", b" x <<"))
        if self.root.has_error:
            raise not_understood()
        if self.root.descendant_count > MAX_NODES:
            raise Unclear(f"its syntax tree has more than {MAX_NODES:,} nodes")
        self._gap(0, self.root.start_byte)
        self._gap(self.root.end_byte, len(self.data))

    def text(self, node: Node) -> bytes:
        return self.data[node.start_byte : node.end_byte]

    def parts(self, node: Node) -> list[Node]:
        """The children of a node without its comments, given that only white space lies between them."""
        parts = []
        end = node.start_byte
        for child in node.children:
            start = child.start_byte
            if start != end:
                self._gap(end, start)
            if child.type != "comment":
                parts.append(child)
            elif start and (self.data[start - 1] not in b" \t\n" or self.data[start - 2 : start - 1] == b"\\"):
                raise not_understood()
            end = child.end_byte
        self._gap(end, node.end_byte)
        return parts

    def separate(self, nodes: list[Node]) -> list[Node]:
        """Words up to a closing semicolon, given that blanks on one line divide them."""
        words = nodes[:-1] if nodes and nodes[-1].type == ";" else nodes
        for left, right in pairwise(words):
            if left.end_byte == right.start_byte:
                raise not_understood()
            self._same_line(left.end_byte, right.start_byte)
        return words

    def flatten(self, statements: list[Node]) -> list[Unit | str]:
        """Statements as commands and the operators between them, in the order of the text."""
        items: list[Unit | str] = []
        end = 0
        for node in statements:
            if items and isinstance(items[-1], Unit) and node.is_named:
                if b"\n" not in self.data[end : node.start_byte].replace(b"\\\n", b""):
                    raise not_understood()
                items.append(";")
            self._flatten(node, items)
            end = node.end_byte
        return items

    def _flatten(self, top: Node, items: list[Unit | str]) -> None:
        pending = [top]
        end = top.start_byte
        while pending:
            node = pending.pop()
            kind = node.type
            if kind in _CHAINS or kind == "redirected_statement":
                pending += reversed(self.parts(node))
                continue
            if kind in _JOINERS:
                if kind == "|&" and isinstance(items[-1], Unit):
                    items[-1].rewired = True
                items.append(_JOINERS[kind])
            elif kind in _REDIRECTS:
                if node.start_byte == top.start_byte or not isinstance(items[-1], Unit):
                    items.append(Unit())
                else:
                    self._same_line(end, node.start_byte)
                unit = items[-1]
                assert isinstance(unit, Unit)
                pending += reversed(self._redirect(node, unit))
            elif items and isinstance(items[-1], Unit):
                raise not_understood()
            else:
                items.append(self._unit(node))
            end = node.end_byte

    def _unit(self, node: Node) -> Unit:
        kind = node.type
        if kind == "variable_assignment":
            return Unit(assignments=[node])
        if kind not in ("command", "declaration_command", "variable_assignments"):
            return Unit(compound=node)
        unit = Unit()
        if self._arguments(node.children, node.start_byte, unit):
            raise not_understood()
        return unit

    def _arguments(self, nodes: list[Node], end: int, unit: Unit) -> list[Node]:
        """Add the parts of a simple command. Returns the nodes after them, which a here-document's line may hold."""
        for index, node in enumerate(nodes):
            kind, start = node.type, node.start_byte
            self._same_line(end, start)
            if kind in _JOINERS or kind == "pipeline":
                return nodes[index:]
            if kind in _REDIRECTS:
                if self._redirect(node, unit):
                    raise not_understood()
            elif unit.compound or (start == end and (index or unit.words or unit.redirects)):
                raise not_understood()
            elif kind == "variable_assignment" and not unit.words:
                unit.assignments.append(node)
            else:
                unit.words.append(node)
            end = node.end_byte
        return []

    def _redirect(self, node: Node, unit: Unit) -> list[Node]:
        parts = node.children
        start = node.start_byte
        before = unit.words[-1] if unit.words else None
        if before and before.end_byte == start and _DESCRIPTOR.fullmatch(self.text(before)):
            raise not_understood()
        index = 1 if parts[0].type == "file_descriptor" else 0
        operator = self.data[start : parts[index].end_byte].decode()
        if len(parts) == index + 1:
            if not operator.endswith("&-"):
                raise not_understood()
            return []
        target, *rest = parts[index + 1 :]
        self._same_line(parts[index].end_byte, target.start_byte)
        if node.type == "heredoc_redirect":
            rest = self._document(operator, target, rest, unit)
        else:
            unit.redirects.append((operator, target))
        return self._arguments(rest, target.end_byte, unit)

    def _document(self, operator: str, start: Node, rest: list[Node], unit: Unit) -> list[Node]:
        """Check that a here-document ends where bash ends it. Returns the rest of its first line."""
        line = [node for node in rest if node.type not in ("heredoc_body", "heredoc_end")]
        delimiter = _DELIMITER.fullmatch(self.text(start))
        line_end = self.data.find(b"\n", start.end_byte)
        last = (line[-1] if line else start).end_byte
        if not delimiter or not rest or last > line_end or self.data[last:line_end].strip(b" \t"):
            raise not_understood()
        indent = rb"\t*" if operator.endswith("-") else b""
        closing = re.compile(rb"\n" + indent + re.escape(delimiter[2])).search(self.data, line_end)
        if not closing or closing.end() != rest[-1].end_byte or self.data[closing.end() :][:1] not in (b"", b"\n"):
            raise not_understood()
        body = self.data[line_end : closing.start() + 1]
        if BSD and b")" in body and re.search(rb'[$`"]', body) and self.data.find(b"$(", 0, start.start_byte) >= 0:
            raise Unclear("the bash of macOS would end a substitution inside its here-document")
        unit.rewired = True
        if not delimiter[1]:
            unit.documents.append(body)
        return line

    def _gap(self, start: int, end: int) -> None:
        if start < end and not _GAP.fullmatch(self.data[start:end]):
            raise not_understood()

    def _same_line(self, start: int, end: int) -> None:
        gap = self.data[start:end]
        if gap != b" " and not _BLANKS.fullmatch(gap):
            raise not_understood()


def _without_documents(data: bytes) -> bytes:
    """The text with no operators in what look like quoted here-documents, for the parser alone.

    A wrong guess does no harm, since words and gaps are read from the original.
    """
    pieces: list[bytes] = []
    position = 0
    while opening := _QUOTED_DOCUMENT.search(data, position):
        start = data.find(b"\n", opening.end())
        end = data.find(b"\n" + opening[2], start)
        if not 0 < start <= end:
            break
        pieces += data[position:start], data[start:end].translate(_BLANK_OPERATORS)
        position = end
    return b"".join([*pieces, data[position:]])


def _parse(data: bytes) -> Node:
    if not hasattr(_local, "parser"):
        _local.parser = Parser(Language(tree_sitter_bash.language()))
    reads = 0

    def read(offset: int, _: object) -> bytes:
        nonlocal reads
        reads += 1
        piece = _PIECE.match(data, offset)
        return piece[0] if piece and reads <= MAX_PARSER_READS else b""

    root: Node = _local.parser.parse(read).root_node
    if reads > MAX_PARSER_READS:
        raise not_understood()
    return root
