import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.core.calls import Result
from abreast.core.errors import DeclarationError
from abreast.dispatch.budget import MIN_RESULT, Budget, fit
from abreast.dispatch.previews import Preview
from abreast.dispatch.spills import Spills

LOG = "".join(f"line {number}\n" for number in range(20_000))


@pytest.fixture(scope="module")
def spills(tmp_path_factory):
    return Spills(tmp_path_factory.mktemp("spills"))


def results_of(*texts):
    return [Result(f"c{number}", "tool", "ok", text) for number, text in enumerate(texts)]


def spilled(spills, result):
    with spills.open(result.overflow.handle, None) as file:
        return file.read()


def test_results_that_fit_are_untouched_and_nothing_is_written(tmp_path):
    results = results_of("a" * 1000, "é" * 1000)
    fitted = fit(results, Budget(1000, 2000), Spills(tmp_path / "spills"), None)
    assert all(after is before for after, before in zip(fitted, results, strict=True))
    assert list(tmp_path.iterdir()) == []


def test_four_results_under_their_cap_still_fit_the_turn(spills):
    texts = [letter * 18_000 for letter in "abcd"]
    fitted = fit(results_of(*texts), Budget(per_result=20_000, per_turn=30_000), spills, None)
    assert 29_000 < sum(len(result.text) for result in fitted) <= 30_000
    assert [spilled(spills, result).decode() for result in fitted] == texts


def test_small_results_stay_whole_and_the_largest_gives_way(spills):
    small, large, medium = fit(results_of("s" * 100, LOG, "m" * 4000), Budget(20_000, 10_000), spills, None)
    assert (small.text, medium.text) == ("s" * 100, "m" * 4000)
    assert 5800 < len(large.text) <= 5900


def test_a_preview_has_whole_lines_from_both_ends_and_the_full_size(spills):
    (result,) = fit(results_of(LOG), Budget(1000), spills, None)
    banner, *lines = filter(None, result.text.split("\n"))
    assert str(len(LOG)) in banner
    assert (lines[0], lines[-1]) == ("line 0", "line 19999")
    (note,) = [line for line in lines if not re.fullmatch(r"line \d+", line)]
    assert f'read_output(handle="{result.overflow.handle}"' in note


@pytest.mark.parametrize("indent", [None, 2])
def test_a_preview_of_json_does_not_look_like_json(spills, indent):
    (result,) = fit(results_of(json.dumps([{"id": n} for n in range(5000)], indent=indent)), Budget(500), spills, None)
    assert result.text.startswith("(Cut")


def test_a_result_is_cut_once(spills):
    once = fit(results_of(LOG), Budget(2000), spills, None)
    assert fit(once, Budget(2000), spills, None) == once
    (tighter,) = fit(once, Budget(600), spills, None)
    assert len(tighter.text) <= 600
    assert tighter.text.count("cut here") == 1
    assert tighter.overflow.handle == once[0].overflow.handle


def test_a_result_that_only_quotes_a_preview_loses_nothing(spills):
    text = fit(results_of(LOG), Budget(2000), spills, None)[0].text + LOG
    (result,) = fit(results_of(text), Budget(600), spills, None)
    assert spilled(spills, result).decode() == text


def test_every_result_keeps_the_minimum_when_the_turn_cannot_hold_them(spills):
    for result in fit(results_of(*["x" * 1000] * 50), Budget(10, 10), spills, None):
        assert len(result.text) <= MIN_RESULT
        assert "read_output" in result.text


def test_lone_surrogates_are_replaced(spills):
    short, long = fit(results_of("a\ud800b\ud83d\ude00", "\udc00" * 5000), Budget(500), spills, None)
    assert short.text == "a\ufffdb\U0001f600"
    assert spilled(spills, long).decode() == "\ufffd" * 5000


@pytest.mark.parametrize("value", [0, -1, 1.5, "9", None, True])
def test_a_senseless_budget_is_refused(value):
    with pytest.raises(DeclarationError, match="per_turn"):
        Budget(per_turn=value)


texts = st.builds(lambda unit, times: unit * times, st.text('ab \n\r"é漢😀', max_size=40), st.integers(0, 200))


@given(st.lists(texts, max_size=6), st.integers(1, 4000), st.integers(1, 9000), st.integers(0, 500))
def test_any_turn_fits_and_loses_nothing(spills, texts, per_result, per_turn, reserve):
    fitted = fit(results_of(*texts), Budget(per_result, per_turn), spills, None, reserve)
    sizes = [len(result.text) for result in fitted]
    assert all(size <= max(per_result, MIN_RESULT) for size in sizes)
    assert not sizes or sizes[-1] <= max(per_result - reserve, MIN_RESULT)
    assert sum(sizes) <= per_turn - reserve or max(sizes, default=0) <= MIN_RESULT
    for text, result in zip(texts, fitted, strict=True):
        if result.text != text:
            preview = Preview.parse(result.text, result.overflow)
            assert preview.head + spilled(spills, result)[preview.offset :].decode() == text
            assert text.endswith(preview.tail)
