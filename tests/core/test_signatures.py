"""`@tool` on functions as people write them. Annotations are postponed throughout."""

from __future__ import annotations

import datetime
import functools
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, Field

from abreast import Call, Dispatcher, tool
from tests.core.support import outcome


def test_hints_may_name_local_types_and_strict_models():
    class Visit(BaseModel):
        model_config = ConfigDict(strict=True)
        day: datetime.date
        party: tuple[int, int]

    def book(visit: Visit):
        return visit.day.year + sum(visit.party)

    assert outcome(book, visit={"day": "2030-01-02", "party": [1, 2]}) == "2033"
    assert outcome(book, visit={"day": "2030-01-02", "party": ["1", 2]}) == "error"


def test_fields_give_defaults_limits_and_descriptions():
    @tool
    def page(
        query: str = Field(description="What to find", alias="q"),
        size: int = Field(10, le=50),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        start: Annotated[int, Field(ge=0, description="From where")] = 0,
    ):
        return [query, size, tags, start]

    properties = page.parameters["properties"]
    assert page.parameters["required"] == ["query"]
    assert (properties["query"]["description"], properties["start"]["description"]) == ("What to find", "From where")
    assert outcome(page, query="x") == '["x", 10, [], 0]'
    assert [outcome(page, query="x", **bad) for bad in ({"size": 51}, {"start": -1})] == ["error", "error"]


class Desk:
    mark = "!"

    @classmethod
    @tool(reads="o/{n}")
    def class_outside(cls, n: int):
        return f"{n}{cls.mark}"

    @tool(reads="o/{n}")
    @classmethod
    async def class_inside(cls, n: int):
        return f"{n}{cls.mark}"

    @staticmethod
    @tool(reads="o/{n}")
    def static_outside(n: int):
        return f"{n}!"

    @tool(reads="o/{n}")
    @staticmethod
    async def static_inside(n: int):
        return f"{n}!"


@pytest.mark.parametrize("owner", [Desk, Desk()])
@pytest.mark.parametrize("name", ["class_outside", "class_inside", "static_outside", "static_inside"])
def test_class_and_static_methods_keep_their_effects(owner, name):
    assert outcome(getattr(owner, name), n=1) == "1!"
    assert Dispatcher(getattr(owner, name)).plan([Call("1", name, {"n": 1})])[0].call.effects.reads == ("o/1",)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize("decorate", [logged, functools.cache, tool])
def test_a_decorated_function_keeps_its_hints_and_docstring(decorate):
    async def year(day: datetime.date):
        """The year of a day."""
        return day.year

    made = tool(decorate(year), read_only=True)
    assert (made.description, outcome(made, day="2030-01-02")) == ("The year of a day.", "2030")


def test_what_a_partial_binds_is_hidden_from_the_model_and_fixed():
    def closed(n: int, user: str):
        return user

    def opened(n: int, user: str, **rest):
        return user

    for function in (closed, opened):
        made = tool(functools.partial(function, user="ada"))
        assert list(made.parameters["properties"]) == ["n"]
        assert (outcome(made, n=1), outcome(made, n=1, user="eve")) == ("ada", "error")
