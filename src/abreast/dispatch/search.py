"""Finds tools by name, or by what they do."""

import re
import threading
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache
from typing import Any

from abreast.core.tools import Tool

MAX_QUERY_LENGTH = 4000
"""Characters of a query that are searched for."""

_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_]+")
"""Splits snake_case, camelCase and dotted names as it does prose. Chinese and Japanese go by the character."""
_NAME = re.compile(r"[\w.:-]*\w")
_JOINT = re.compile(r"[\W_]+")
_COMPOUND = re.compile(r"\w[_.-]\w|[a-z][A-Z]")
_LABEL_WEIGHT = 3
"""A word in a tool's name or among its allowed values says more than one in prose."""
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
        known = self._bm25.get_tokens_ids(list(dict.fromkeys(_terms(query)))) if self._tools else []
        if not known or limit < 1:
            return []
        scores = self._bm25.get_scores_from_ids(known)
        matches = scores.nonzero()[0]
        if len(matches) > limit:
            matched = scores[matches]
            matches = matches[matched >= matched[matched.argpartition(-limit)[-limit]]]
        best: list[int] = matches[(-scores[matches]).argsort(kind="stable")[:limit]].tolist()
        return best

    @cached_property
    def _bm25(self) -> Any:
        """Built on the first search, which many conversations never make."""
        from bm25s import BM25

        index = BM25(k1=2.0, b=0.5)
        index.index([_document(tool) for tool in self._tools], show_progress=False)
        return index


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
    terms = _terms(" ".join(map(str, labels))) * _LABEL_WEIGHT + _terms(" ".join(map(str, prose)))
    return terms or [tool.name]


def _terms(text: str) -> list[str]:
    return list(filter(None, map(_term, _WORD.findall(text))))


@lru_cache(maxsize=65536)
def _term(word: str) -> str:
    """The word's stem, or nothing for a word too common to tell tools apart."""
    stemmer, common = _english()
    word = word.casefold()
    with _stemming:
        return "" if word in common else str(stemmer.stemWord(word))


@cache
def _english() -> tuple[Any, frozenset[str]]:
    from bm25s.stopwords import STOPWORDS_EN_PLUS
    from Stemmer import Stemmer

    # These few tell `scroll_up` from `scroll_down`, and `turn_on` from `turn_off`.
    return Stemmer("english"), frozenset(STOPWORDS_EN_PLUS) - {"up", "down", "off", "out"}
