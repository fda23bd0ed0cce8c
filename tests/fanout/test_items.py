import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.core.errors import InputError
from abreast.fanout import items as items_module
from abreast.fanout.export import write_csv
from abreast.fanout.items import Items
from abreast.fanout.rows import Row
from abreast.fanout.template import Template

EXPECTED = [{"id": "007", "note": "wet, très"}, {"id": "1e3", "note": ""}]


def read(path, content, prompt="{id}", encoding=None):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [json.loads(text) for text in Items(path, Template(prompt), encoding)]


@pytest.mark.parametrize("prompt", ["{id}", "{ID} {note}", "no column"])
@pytest.mark.parametrize(
    "content",
    [
        'id,note\n007,"wet, très"\n1e3,\n',
        '\ufeffid,note\r\n007,"wet, très"\r\n1e3',
        "id;note\r007;wet, très\r1e3;\r",
        "id\tnote\n007\twet, très\n1e3\t\n",
        '```csv\nid,note\n007,"wet, très"\n1e3,\n```\n',
        'Flooded orders\nSaved in May\nid,note\n007,"wet, très"\n1e3,\n',
        "sep=;\nid;note\n007;wet, très\n1e3;\n",
        "Flooded orders;;\n;;\nid;note;\n007;wet, très;\n;;\n\n1e3;;\n;;\n",
        'Flooded orders\n\n id , note\n007, "wet, très"\n id , note\n1e3,\n',
    ],
)
def test_files_as_spreadsheets_save_them(tmp_path, content, prompt):
    assert read(tmp_path / "items.csv", content, prompt) == EXPECTED


def test_a_wide_title_is_not_taken_for_the_header(tmp_path):
    assert read(tmp_path / "items.csv", "Orders, flood, May, 2031\nid\n007\n") == [{"id": "007"}]


def test_a_one_column_file_keeps_its_first_line_as_the_header(tmp_path):
    items = read(tmp_path / "items.csv", 'city\nParis, France\n"Oslo; Norway"\n', "{item}")
    assert items == [{"city": "Paris, France"}, {"city": "Oslo; Norway"}]


def test_no_item_is_taken_for_a_header_or_for_totals(tmp_path):
    assert read(tmp_path / "files.txt", "a.py\n\nb.py\n", "Review {item}") == ["a.py", "b.py"]
    for lines in (["Read a, then b", "Read c, then d"], ["a,b.py", "c.py", 'say "hi']):
        assert read(tmp_path / "tasks.txt", "\n".join(lines), "Do {item}") == lines
    assert read(tmp_path / "piped", "id,kind\n1,a\n", "Do {item}") == [{"id": "1", "kind": "a"}]
    assert read(tmp_path / "a.csv", "id\nname\nid\nTotal\n") == [{"id": "name"}, {"id": "id"}, {"id": "Total"}]
    assert len(read(tmp_path / "a.csv", "id,staff\nTotal,5\nShell,3\n")) == 2
    assert len(read(tmp_path / "a.csv", "id,country\nShell,UK\nTotal,France\n")) == 2


@pytest.mark.parametrize("name", ["items.jsonl", "items.json", "items"])
def test_json_lines(tmp_path, name):
    assert read(tmp_path / name, "\ufeff" + "\r\n\r\n".join(map(json.dumps, EXPECTED))) == EXPECTED


def test_a_json_array_and_a_named_encoding(tmp_path):
    assert read(tmp_path / "items.json", json.dumps(EXPECTED, indent=2)) == EXPECTED
    assert read(tmp_path / "a.txt", "id\tnote\n007\twet, très\n1e3\n".encode("utf-16"), encoding="utf-16") == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "holds no items"),
        ("a.csv", "id,note\n,\n", "holds no items"),
        ("a.csv", "Title\nids,note\n1,2\n", "no such column. Did you mean ids"),
        ("a.csv", "key,kind\n1,name\n2,id\n3,name\n", "no such column"),
        ("a.csv", "id,sum\n1,2\nTotal,2\n\n", "line 3 .* looks like totals"),
        ("a.csv", "id;who;sum\n1;a;2\n;Grand total:;2,00 €\n", "line 3 .* looks like totals"),
        ("a.csv", "id,id\n1,2\n", "two columns named 'id'"),
        ("a.csv", "id,note\n1,a\n2,b,c\n", "more cells on line 3"),
        ("a.csv", 'id,note\n1,"a\n2,b\n', "line 2 .* quotes"),
        ("a.csv", "id\né\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", "id\n1\n".encode("utf-16-le"), "not UTF-8"),
        ("a.jsonl", '{"id": 1}\n'.encode("utf-16"), "not UTF-8 text. Save it as UTF-8"),
        ("a.xlsx", "PK", "Save its sheet as CSV"),
        ("a.jsonl", '{"id": 1}\n{"id": \n', "line 2"),
        ("a.jsonl", '{"id": 1}\n{"other": 2}\n', "line 2 .* no such column"),
        ("a.jsonl", '{"id": NaN}\n', "line 1"),
        ("a.jsonl", "[" * 100_000, "line 1"),
        ("a.jsonl", json.dumps({"id": "x" * 1_000_001}), "at most 1,000,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name, content)


def test_an_endless_iterable_is_refused(monkeypatch):
    monkeypatch.setattr(items_module, "MAX_ITEMS", 10)
    with pytest.raises(InputError, match="at most 10 items"):
        list(Items(iter(str, None), Template("{item}")))


@given(st.text('id,;\t"\n\r {}[]:1\\', max_size=60), st.sampled_from(["a.csv", "a.txt", "a.jsonl"]))
def test_any_text_gives_items_or_a_message(tmp_path_factory, content, name):
    try:
        assert all("id" in item for item in read(tmp_path_factory.getbasetemp() / name, content))
    except InputError as error:
        assert "Traceback" not in str(error)


def test_a_template_fills_once_and_leaves_json_alone():
    template = Template('{id} {{id}} {"a": {"b": 1}} {Unit Price} {id.__class__}')
    item = {"id": "{secret}", "unit_price": 2.5, "secret": "x", "id.__class__": "plain"}
    assert template.fill(item) == '{secret} {id} {"a": {"b": 1}} 2.5 plain'
    assert Template("Review {item}").fill("a.py") == "Review a.py"
    assert Template("Review this.").fill({"id": "7"}) == 'Review this.\n\n{"id": "7"}'


def test_cells_stay_text_in_a_spreadsheet():
    item = {"id": "007", "status": "=1+1", "@x": -5}
    file = io.StringIO()
    write_csv([Row(1, item, "ok", finding=' +cmd|"/c"\x1b', coverage="a;=2")], list(item), file)
    (row,) = csv.DictReader(io.StringIO(file.getvalue()))
    assert (row["id"], row["item.status"], row["'@x"], row["status"]) == ("007", "'=1+1", "-5", "ok")
    assert row["finding"] == '\' +cmd|"/c"\\x1b'
    assert '"a;=2"' in file.getvalue()
