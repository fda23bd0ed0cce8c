"""`@tool` on functions whose annotations Python evaluates only when asked, with no quotes and no future import."""

from typing import TYPE_CHECKING, Literal, get_type_hints
lazy from fractions import Fraction

import pytest
from pydantic import BaseModel

from abreast import tool
from abreast.core.errors import DeclarationError
from tests.core.support import outcome

if TYPE_CHECKING:
    from decimal import Decimal

type Size = Literal["small", "large"]


class Shop:
    class Line(BaseModel):
        count: int

    @tool(read_only=True)
    def count(self: Shop, line: Line) -> Receipt:
        return line.count


class Receipt: ...


def test_a_method_may_name_its_class_and_later_ones():
    assert outcome(Shop().count, line={"count": "3"}) == "3"


def test_the_return_type_and_an_effects_function_may_name_what_only_a_checker_imports():
    def account(n: Decimal) -> Decimal:
        return f"accounts/{n}"

    @tool(reads=account)
    def balance(n: int) -> Decimal:
        return n

    assert outcome(balance, n=1) == "1"
    assert balance.effects({"n": 1}).reads == ("accounts/1",)


def test_a_parameter_whose_type_is_not_there_is_named():
    def pay(amounts: list[Decimal]): ...

    with pytest.raises(DeclarationError, match=r"'pay'.*Decimal"):
        tool(pay)


def test_hints_may_be_aliases_type_parameters_and_lazy_imports():
    @tool
    def cut[T: int](size: Size, pieces: T, share: Fraction):
        return f"{size} {pieces * share}"

    assert outcome(cut, size="small", pieces="3", share="1/2") == "small 3/2"
    assert outcome(cut, size="huge", pieces=3, share="1/2") == "error"


def test_a_framework_sees_annotations_that_were_set_by_hand():
    def made(n): ...

    made.__annotations__ = {"n": int}
    assert get_type_hints(tool(made)) == tool(made).__annotations__ == {"n": int}
    with pytest.raises(AttributeError, match="'FunctionTool' object has no attribute 'other'"):
        _ = tool(made).other
