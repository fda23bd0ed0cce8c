"""The manual's shell examples need keys and logs, so they are not run. Their commands and options must still exist."""

import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

from abreast import cli

ROOT = Path(__file__).parents[2]
LINES = [
    line
    for page in sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])
    for block in re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    for line in block.replace("\\\n", "").splitlines()
    if line.startswith("abreast ")
]


def test_there_are_examples():
    assert len(LINES) > 10


@pytest.mark.parametrize("line", LINES)
def test_a_command_line_in_the_manual_parses(line):
    _, name, *words = (word for word in shlex.split(line, comments=True) if word != "...")
    parser = cli._Parser(allow_abbrev=False)
    import_module(f"abreast.cli.{name}").configure(parser)
    assert parser.parse_known_intermixed_args(words)[1] == []
