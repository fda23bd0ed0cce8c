"""Every python block in the manual runs, a page at a time, and every link leads somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# Each block runs in turn in one namespace. Those that await share a loop; the others run as a script would.
RUNNER = """
import ast, asyncio, inspect, re, sys, __main__
with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
    text = open(sys.argv[1], encoding="utf-8").read()
    for block in re.finditer(r"^```python\\n(.*?)^```", text, re.M | re.S):
        source = "\\n" * text.count("\\n", 0, block.start(1)) + block[1]
        outcome = eval(compile(source, sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(__main__))
        if inspect.iscoroutine(outcome):
            runner.run(outcome)
"""


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    wrapped = f"exec({RUNNER!r}, {{}})"
    done = subprocess.run([sys.executable, "-c", wrapped, page], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
