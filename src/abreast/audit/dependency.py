"""The dependency test: could a call have been written before earlier results arrived, and is it safe there?

It is an estimate that errs toward "no". A result is *quiet* if it only says that a side effect worked: guarantee 5
stands in for the model's look at it. Any other result is *news*, which only a read may pass.
"""

import posixpath
import re
from dataclasses import dataclass
from typing import Literal

from abreast.audit.log import LoggedCall
from abreast.audit.terms import (
    MAX_TERMS,
    Known,
    excerpt,
    first_line_asked,
    folded,
    mention,
    terms_of,
    written,
)

Kind = Literal["user", "value", "lines", "outcome", "decision", "undeclared", "limit"]

_HIDES_STATUS = re.compile(r"[|;\n]")
_FOUND_NOTHING = re.compile(r"\s*(?:$|\[\]\s*$|no (?:matches|files|results)|found 0 )", re.I)
_REPORTS_ERROR = re.compile(r'\s*(?:error\b|<tool_use_error>|\{\s*"error":\s*"|\{\s*"success":\s*false)', re.I)


@dataclass(slots=True, frozen=True)
class Dependency:
    """Why a call had to wait."""

    kind: Kind
    reason: str
    on: LoggedCall | None = None
    term: str = ""
    excerpt: str = ""
    """The line of the result that shows the term."""

    def __str__(self) -> str:
        return self.reason


class Batch:
    """Calls that could share a turn, and the test of whether another can follow them in it."""

    def __init__(self, known: Known, prompt: bytes = b"") -> None:
        self.calls: list[LoggedCall] = []
        self._results: list[tuple[LoggedCall, bytes]] = []
        self._known = known
        self._prompt = prompt
        self._setback: Dependency | None = None
        self._news: list[LoggedCall] = []

    def add(self, call: LoggedCall) -> None:
        self.calls.append(call)
        self._known.add(written(call))
        if call.result:
            self._results.append((call, folded(call.result)))
        self._setback = self._setback or _setback(call)
        if not _is_quiet(call):
            self._news.append(call)

    def close(self) -> None:
        """The results arrive, and are known from now on."""
        for _, result in self._results:
            self._known.add(result)

    def dependency(self, call: LoggedCall) -> Dependency | None:
        """Why the call must wait for these results, if it must."""
        if not self.calls:
            return None
        if call.role in ("script", "person"):
            return Dependency("decision", f"{call.name} stands in a turn of its own")
        decision = self._setback or self._decision(call)
        if decision and decision.kind != "undeclared":
            return decision
        terms = terms_of(call) if self._results else []
        return self._borrowed(terms) or self._follow_up(call, terms) or decision

    def _decision(self, call: LoggedCall) -> Dependency | None:
        """A side effect is chosen in the light of all news, and a read in the light of a command's output."""
        for earlier in self._news:
            if earlier.role != "unknown" and not (earlier.only_reads and call.role in ("read", "search", "unknown")):
                return Dependency("decision", f"it may rest on what {earlier.name} returned", earlier)
        for other in (*self._news, call):
            if other.role == "unknown":
                kind: Kind = "undeclared" if call.only_reads or call.role == "unknown" else "decision"
                return Dependency(kind, f"{other.name} declares no effects", other)
        return None

    def _borrowed(self, terms: list[bytes]) -> Dependency | None:
        """A path, id, word or quotation that first appears in a result."""
        if len(terms) > MAX_TERMS:
            return Dependency("limit", "it is too long to trace")
        for term in terms:
            for earlier, result in self._results:
                if (at := mention(result, term)) >= 0:
                    if term in self._known:
                        break
                    return _shown("value", "first appears in", term, earlier, at)
        return None

    def _follow_up(self, call: LoggedCall, terms: list[bytes]) -> Dependency | None:
        """A read that a result points to, though its words were known before."""
        if not call.only_reads:
            return None
        line = first_line_asked(call)
        for name in dict.fromkeys(posixpath.basename(term) for term in terms if b"." in posixpath.basename(term)):
            for earlier, result in self._results:
                at = result.find(name)
                if line and (at >= 0 or name in written(earlier)):
                    return Dependency("lines", f"line {line} may come from what {earlier.name} returned", earlier, line)
                if at >= 0 and earlier.role == "search" and name not in self._prompt:
                    return _shown("value", "is pointed to by", name, earlier, at)
        return None


def _shown(kind: Kind, verb: str, term: bytes, call: LoggedCall, at: int) -> Dependency:
    text = term[:200].decode("utf-8", "ignore")
    line = excerpt(call.result or "", at)
    start = line.lower().find(text)
    text = line[start : start + len(text)] if start >= 0 else text
    return Dependency(kind, f"`{text}` {verb} the result of {call.name}", call, text, line)


def has_failed(call: LoggedCall) -> bool:
    """Many formats have no flag for an error, so its usual wordings count too."""
    return call.failed or bool(_REPORTS_ERROR.match(call.result or ""))


def _setback(call: LoggedCall) -> Dependency | None:
    """An outcome to which the next turn is probably a reaction."""
    if call.role == "person":
        return Dependency("user", f"the user answered {call.name}", call)
    if has_failed(call):
        return Dependency("outcome", f"{call.name} failed", call, excerpt=excerpt(call.result or "", 0))
    if call.running:
        return Dependency("outcome", f"{call.name} was still running", call)
    if call.only_reads and call.result is not None and _FOUND_NOTHING.match(call.result):
        return Dependency("outcome", f"{call.name} found nothing", call)
    return None


def _is_quiet(call: LoggedCall) -> bool:
    if call.command is None:
        return call.role in ("edit", "note")
    if call.role == "edit":
        return not (call.result or "").strip()
    silent = call.result is not None and not call.result.strip()
    return silent and not call.only_reads and not _HIDES_STATUS.search(call.command)
