"""Finds tools by name, or by what they do."""

import re
import threading
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from typing import Any

lazy from bm25s import BM25
lazy from bm25s.stopwords import STOPWORDS_EN_PLUS
lazy from Stemmer import Stemmer

from abreast.core.tools import Tool

MAX_QUERY_LENGTH = 4000
"""Characters of a query that are searched for."""

_WORD = re.compile(
    r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|(?<=[A-Za-z])\d+|[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_]+"
)
"""Splits names as it does prose, and Chinese and Japanese by the character. A bare number is a value, not a word."""
_NAME = re.compile(r"[\w.:-]*\w")
_JOINT = re.compile(r"[\W_]+")
_COMPOUND = re.compile(r"\w[_.-]\w|[a-z][A-Z]")
_LABEL_WEIGHT = 3
"""A word in a tool's name or among its allowed values says more than one in prose."""
_PAIR_WEIGHT = 0.2
"""What two words side by side add to their own scores. It tells `csv_to_json` from `json_to_csv`."""
_FILLER = "please want need like would could help tell know hi hello hey thanks able let us also give provide show"
"""Words of asking. They are rare in descriptions, so BM25 would take them for telling ones."""
_SYNONYMS = (
    "find search lookup look",
    "get fetch retrieve",
    "create add make new",
    "update change modify edit",
    "remove delete",
    "run execute",
    "calculate compute calc",
    "info information details",
    "buy purchase",
)
_stemming = threading.Lock()


class ToolIndex:
    """Ranks by BM25 over names, descriptions and parameters. A tool that the query names comes first."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = list(tools)
        self._exact = {tool.name: position for position, tool in enumerate(self._tools)}
        self._spelled: dict[str, list[int]] = {}
        self._by_last_part: dict[str, list[int]] = {}
        for position, tool in enumerate(self._tools):
            self._spelled.setdefault(_spelling(tool.name), []).append(position)
            if tool.name.startswith("mcp__"):
                self._by_last_part.setdefault(_spelling(tool.name.split("__", 2)[-1]), []).append(position)

    def search(self, query: str, limit: int = 5) -> list[Tool]:
        """The best matches, best first. A tool that shares no word with the query is never one."""
        query = query[:MAX_QUERY_LENGTH]
        found = dict.fromkeys([*self._named(query), *self._ranked(query, limit)])
        return [self._tools[position] for position in list(found)[: max(limit, 0)]]

    def _named(self, query: str) -> Iterator[int]:
        """Tools whose name is the query, then those whose name stands in it and cannot be an ordinary word."""
        for name in (query.strip(" \t\n`'\""), *filter(_COMPOUND.search, _NAME.findall(query))):
            if name in self._exact:
                yield self._exact[name]
            spelling = _spelling(name)
            yield from self._spelled.get(spelling, ())
            yield from self._by_last_part.get(spelling, ())

    def _ranked(self, query: str, limit: int) -> list[int]:
        terms = _query_terms(query)
        if not (terms and self._tools and limit > 0):
            return []
        words, pairs = self._indexes
        scores = _scores(words, terms) + _PAIR_WEIGHT * _scores(pairs, _pairs(terms))
        matches = scores.nonzero()[0]
        if len(matches) > limit:
            matched = scores[matches]
            matches = matches[matched >= matched[matched.argpartition(-limit)[-limit]]]
        best: list[int] = matches[(-scores[matches]).argsort(kind="stable")[:limit]].tolist()
        return best

    @cached_property
    def _indexes(self) -> tuple[Any, Any]:
        """Built on the first search, which many conversations never make."""
        documents = [_document(tool) for tool in self._tools]
        return _index(documents), _index(map(_pairs, documents))


def _index(documents: Iterable[list[str]]) -> Any:
    index = BM25(k1=2.0, b=0.5)
    index.index([terms or ["-"] for terms in documents], show_progress=False)
    return index


def _scores(index: Any, terms: list[str]) -> Any:
    return index.get_scores_from_ids(index.get_tokens_ids(list(dict.fromkeys(terms))))


def _pairs(terms: list[str]) -> list[str]:
    return [f"{first} {second}" for first, second in pairwise(terms)]


def _spelling(name: str) -> str:
    """The same for `math.factorial` and `math_factorial`, as a provider may have had to respell it."""
    return _JOINT.sub("_", name.casefold())


def _document(tool: Tool) -> list[str]:
    labels, prose = [tool.name], [tool.description]
    pending: list[Any] = [tool.parameters]
    while pending:
        schema = pending.pop()
        if isinstance(schema, list):
            pending += schema
        elif isinstance(schema, dict):
            prose.append(schema.get("description", ""))
            if isinstance(schema.get("enum"), list):
                labels += schema["enum"]
            for key in ("properties", "$defs"):
                if isinstance(schema.get(key), dict):
                    prose += schema[key]
                    pending += schema[key].values()
            pending += [schema[key] for key in ("items", "anyOf", "oneOf", "allOf") if key in schema]
    return _terms(" ".join(map(str, labels))) * _LABEL_WEIGHT + _terms(" ".join(map(str, prose)))


def _query_terms(query: str) -> list[str]:
    """A query of a few keywords means each of them, as in "git show"."""
    terms, filler = _terms(query), set(_terms(_FILLER))
    return terms if len(terms) <= 3 else [term for term in terms if term not in filler]


def _terms(text: str) -> list[str]:
    return list(filter(None, map(_term, _WORD.findall(text))))


@lru_cache(maxsize=65536)
def _term(word: str) -> str:
    """The word's stem, or nothing for a word too common to tell tools apart."""
    stemmer, common, synonyms = _english()
    word = word.casefold()
    with _stemming:
        stem: str = stemmer.stemWord(word)
    return "" if word in common else synonyms.get(stem, stem)


@cache
def _english() -> tuple[Any, frozenset[str], dict[str, str]]:
    stemmer = Stemmer("english")
    groups = [stemmer.stemWords(group.split()) for group in _SYNONYMS]
    # These few tell `scroll_up` from `scroll_down`, and `turn_on` from `turn_off`.
    common = frozenset(STOPWORDS_EN_PLUS) - {"up", "down", "off", "out"}
    return stemmer, common, {stem: group[0] for group in groups for stem in group}
