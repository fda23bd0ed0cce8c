import runpy
import tempfile
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "adapters").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_loses_an_edit_and_then_does_not(example, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    runpy.run_path(str(example))
    alone, cured = capsys.readouterr().out.splitlines()
    assert alone in ("alone: A", "alone: B")
    assert cured == "with abreast: AB"
    assert len(example.read_text().splitlines()) < 30
