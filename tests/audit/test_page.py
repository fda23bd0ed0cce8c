import os
import shutil
from importlib.util import find_spec

import pytest

from abreast.audit import Bill, audit_logs
from abreast.cli import audit_page
from tests.audit.logs import claude_code, read, save, save_coding_session


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not (program and find_spec("playwright")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium and playwright")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=quiet) as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page for some logs, and afterwards checks that it raised nothing and fetched nothing."""
    faults, target = [], tmp_path / "audit.html"

    def open_page(*logs, **options):
        page, total = audit_page.Page(), Bill()
        for report in audit_logs(logs):
            page.add(report)
            total.add(report.bill)
        page.write(target, total)
        tab = browser.new_page(**options)
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("request", lambda request: request.url == target.as_uri() or faults.append(request.url))
        tab.goto(target.as_uri())
        return tab

    yield open_page
    assert faults == []


@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(246, 245, 241)"), ("dark", "rgb(14, 16, 21)")])
def test_a_thousand_turns(show, tmp_path, scheme, background):
    tab = show(save_coding_session(tmp_path / "long.jsonl", 1000, seed=1, lines_per_file=3), color_scheme=scheme)
    assert tab.inner_text("h1").startswith("1,0")
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == background
    finding = tab.locator(".finding").first
    finding.locator("summary").click()
    assert finding.locator(".better").inner_text().count("Read") == 4
    whole = tab.locator("canvas").screenshot()
    tab.get_by_text("Show on the timeline").click()
    assert tab.locator("canvas").screenshot() != whole
    tab.locator("canvas").hover(position={"x": 560, "y": 45})
    assert "Could have joined turn" in tab.inner_text(".tip")


def test_a_click_on_a_turn_opens_its_finding_on_a_phone(show, tmp_path):
    tab = show(save_coding_session(tmp_path / "log.jsonl", 10), viewport={"width": 360, "height": 700})
    tab.locator("canvas").click(position={"x": 5, "y": 45})
    assert tab.inner_text(".finding[open] .turn h4").startswith("Turn 1")
    assert tab.evaluate("document.documentElement.scrollWidth") == 360


def test_text_from_a_log_stays_text(show, tmp_path):
    markup = "</script><img src=x onerror=console.log(1)><!--{data}"
    tab = show(save(tmp_path / "<b>.jsonl", claude_code([markup, [read("a.py", markup)], [read(markup)]])))
    tab.locator(".finding > summary").click()
    tab.locator(".turn summary").first.click()
    assert markup in tab.inner_text(".turn pre")
    assert tab.inner_text(".file") == "<b>.jsonl"
    assert tab.locator("img").count() == 0


def test_the_costliest_logs_are_drawn_and_all_are_counted(show, tmp_path, monkeypatch):
    monkeypatch.setattr(audit_page, "MAX_PAGE_LOGS", 2)
    empty = save(tmp_path / "empty.jsonl", claude_code(["Hello."]))
    logs = [save_coding_session(tmp_path / f"{size}.jsonl", size, seed=size) for size in (10, 50)]
    tab = show(empty, *logs)
    assert "in 3 logs" in tab.inner_text(".lede")
    assert [text.split()[-1] for text in tab.locator("option").all_inner_texts()] == ["50.jsonl", "10.jsonl"]
    before = tab.inner_text(".chips")
    tab.select_option("select", index=1)
    assert tab.inner_text(".chips") != before
    assert show(empty).inner_text("h1") == "No tool calls"
