"""The dependency test: could a call have been written before earlier results arrived, and is it safe there?

It is an estimate that errs toward "no". A result is *quiet* if it only says that a side effect worked: guarantee 5
stands in for the model's look at it. Any other result is *news*, which only a read may pass.
"""

from dataclasses import dataclass
from typing import Literal

from abreast.audit.log import LoggedCall
from abreast.audit.outcomes import cut_mark, found_nothing, has_failed, is_quiet
from abreast.audit.terms import (
    MAX_TERMS,
    Known,
    Subject,
    excerpt,
    first_line_asked,
    folded,
    is_small_number,
    last_sentence,
    last_use,
    mention,
    readable,
    subject_of,
    terms_of,
    written,
)

Kind = Literal["user", "value", "follow-up", "outcome", "decision", "undeclared", "limit"]

_MIN_DISCUSSION = 25
"""Characters before a reply's last sentence. Fewer are a mere "Good."."""
_MAX_WHOLES = 50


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
        self._subjects: dict[LoggedCall, Subject] = {}
        self._known = known
        self._prompt = prompt
        self._setback: Dependency | None = None
        self._blank: Dependency | None = None
        self._news: list[LoggedCall] = []

    def add(self, call: LoggedCall, *, waits: bool = False) -> None:
        """The words of a call that `waits` may come from the results, so they do not become known."""
        self.calls.append(call)
        if not waits:
            self._known.add(written(call))
        if call.result:
            self._results.append((call, folded(readable(call.result))))
        self._setback = self._setback or _setback(call)
        if found_nothing(call):
            self._blank = self._blank or Dependency("outcome", f"{call.name} found nothing", call)
        if not is_quiet(call):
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
        blank = self._blank if self._blank and not self._was_asked_for(call) else None
        decision = self._setback or blank or self._decision(call)
        if decision and decision.kind != "undeclared":
            return decision
        return self._borrowed(call) or self._follow_up(call) or decision

    def _decision(self, call: LoggedCall) -> Dependency | None:
        """A side effect is chosen in the light of all news, and a read in the light of a command's output."""
        for earlier in self._news:
            if earlier.role != "unknown" and not _may_pass(call, earlier):
                return Dependency("decision", f"it may rest on what {earlier.name} returned", earlier)
        for other in (*self._news, call):
            if other.role == "unknown":
                return Dependency("undeclared", f"{other.name} declares no effects", other)
        return None

    def _borrowed(self, call: LoggedCall) -> Dependency | None:
        """A path, id, word or quotation that first appears in a result."""
        terms = terms_of(call) if self._results else []
        if len(terms) > MAX_TERMS:
            return Dependency("limit", "it is too long to trace")
        for term in terms:
            for earlier, result in self._results:
                if term in result and (at := mention(result, term)) >= 0:
                    if self._was_known(term, terms):
                        break
                    return _shown("value", "first appears in", term, earlier, at)
        return None

    def _was_known(self, term: bytes, terms: list[bytes]) -> bool:
        if term in self._known:
            return True
        if not is_small_number(term):
            return False
        # The user may have given it, or it may be a piece of a known date or version.
        wholes = (whole for whole in terms[:_MAX_WHOLES] if whole != term and last_use(whole, term) >= 0)
        return self._was_said(term) or any(whole in self._known for whole in wholes)

    def _was_said(self, term: bytes) -> bool:
        return last_use(self._prompt, term) >= 0

    def _was_asked_for(self, call: LoggedCall) -> bool:
        """A read of what the user named needs no result to prompt it."""
        terms = terms_of(call) if call.only_reads else []
        return 0 < len(terms) <= MAX_TERMS and all(map(self._was_said, terms))

    def _follow_up(self, call: LoggedCall) -> Dependency | None:
        """A read that a result probably led to, though its words were known before."""
        if not (call.only_reads and self._results):
            return None
        subject, line = self._subject(call), first_line_asked(call)
        for earlier, result in self._results:
            if earlier.only_reads and (again := subject.shared(self._subject(earlier))):
                return Dependency("follow-up", f"it takes a second look at `{_text(again)}`", earlier, _text(again))
            if earlier.name == call.name and not subject.files and cut_mark(earlier):
                return Dependency("follow-up", f"the result of {earlier.name} said that there was more", earlier)
            if line and any(name in result for name in subject.files):
                return Dependency("follow-up", f"line {line} may come from what {earlier.name} returned", earlier, line)
            leads = subject.sought + (list(subject.files) if earlier.role == "search" else [])
            for lead in leads if earlier.only_reads else ():
                if (at := result.find(lead)) >= 0 and lead not in self._prompt:
                    return _shown("follow-up", "is pointed to by", lead, earlier, at)
        return None

    def _subject(self, call: LoggedCall) -> Subject:
        if call not in self._subjects:
            self._subjects[call] = subject_of(call)
        return self._subjects[call]

    def reaction(self, text: str, calls: list[LoggedCall]) -> Dependency | None:
        """A reply that discusses the news before it says what comes next has probably been steered by it."""
        news = next((call for call in self._news if call.role != "unknown"), None)
        discusses = news and len(text.strip()) - len(last_sentence(text)) >= _MIN_DISCUSSION
        if news and discusses and not all(map(self._was_asked_for, calls)):
            return Dependency("decision", f"the reply first discusses what {news.name} returned", news)
        return None


def _text(term: bytes) -> str:
    return term[:200].decode("utf-8", "ignore")


def _shown(kind: Kind, verb: str, term: bytes, call: LoggedCall, at: int) -> Dependency:
    text = _text(term)
    line = excerpt(call.result or "", at)
    start = line.lower().find(text)
    text = line[start : start + len(text)] if start >= 0 else text
    return Dependency(kind, f"`{text}` {verb} the result of {call.name}", call, text, line)


def _setback(call: LoggedCall) -> Dependency | None:
    """An outcome to which the next turn is probably a reaction."""
    if call.role == "person":
        return Dependency("user", f"the user answered {call.name}", call)
    if has_failed(call):
        return Dependency("outcome", f"{call.name} failed", call, excerpt=excerpt(call.result or "", 0))
    if call.running:
        return Dependency("outcome", f"{call.name} was still running", call)
    return None


def _may_pass(call: LoggedCall, news: LoggedCall) -> bool:
    """A read may pass what is no command, and a write may pass the same tool's answer about something else."""
    if news.role == "edit" and news.command is None:
        return call.only_reads or (call.name == news.name and set(call.effects.writes).isdisjoint(news.effects.writes))
    return news.only_reads and call.role in ("read", "search", "unknown")
