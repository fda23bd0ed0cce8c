from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.cli.prompts import parse_answers
from abreast.cli.turn_view import relative
from abreast.core.text import columns, safe_line, safe_text
from abreast.dispatch.timeline import Bar, draw, summary
from tests.cli.calls import HOSTILE, is_inert

TEXT = st.text(st.characters() | st.sampled_from("\x1b\r\n\t 漢\u0301\u202e\ud800"))


def test_what_a_terminal_would_act_on_is_spelled_out():
    assert is_inert(safe_text(HOSTILE))
    assert safe_text("a\x1b[1m\r\n\tb\ud800") == "a\\x1b[1m\n\tb\\ud800"
    assert safe_text("👩\u200d💻") == "👩\u200d💻"
    assert safe_line("rm\u200b -rf\n") == "rm\\u200b -rf\\n"


@given(TEXT, st.integers(0, 30))
def test_a_safe_line_is_printable_and_fits(text, width):
    line = safe_line(text, width)
    assert line.isprintable()
    assert columns(line) <= width
    assert line == safe_line(text) or line.endswith("…") or not width


@given(
    st.lists(st.tuples(TEXT, st.sampled_from(["ok", "interrupted", "denied"]), st.floats(0, 999), TEXT), max_size=12),
    st.integers(30, 200),
)
def test_a_timeline_fits_its_width(rows, width):
    bars = [Bar(at, label, status, end / 2, end, note) for at, (label, status, end, note) in enumerate(rows)]
    for line in draw(bars, width):
        assert line.isprintable()
        assert columns(line) <= width


def test_bars_are_drawn_to_scale():
    bars = [Bar(0, "a", "ok", 0, 1), Bar(1, "b", "ok", 0, 3), Bar(2, "c", "error", 3, 4), Bar(3, "d", "skipped", 4, 4)]
    assert [(line.count("·"), line.count("■")) for line in draw(bars)] == [(0, 10), (0, 30), (30, 10), (39, 0)]
    assert summary(bars) == "4 calls in 4.00 s; one by one up to 5.00 s (1.2x)"


def test_only_paths_inside_the_workspace_are_shortened():
    text = "/w/a /w /w2/b /x/w/c file:/w/d"
    assert relative(text, Path("/w")) == "a . /w2/b /x/w/c file:d"


@pytest.mark.parametrize(
    ("typed", "answers"),
    [
        ("y", [True, True]),
        ("No", [False, False]),
        ("na", [False, "always"]),
        ("always, no", ["always", False]),
        ("", None),
        ("yyy", None),
        ("ok", None),
    ],
)
def test_answers(typed, answers):
    assert parse_answers(typed, 2) == answers
