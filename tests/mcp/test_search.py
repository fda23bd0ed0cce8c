import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast import Tool
from abreast.dispatch.search import ToolIndex
from tests.mcp.catalog import catalog_queries, catalog_tools, hit_rate

UNITS = {"properties": {"unit": {"anyOf": [{"enum": ["celsius", "kelvin"]}]}, "odd": True}}
INDEX = ToolIndex(
    Tool(name, description, parameters, dict)
    for name, description, parameters in [
        ("search_search", "Search, search and search.", {}),
        ("search", "", {}),
        ("mcp__fs__read_file", "Returns what is on disk.", {}),
        ("read_file_list", "Read a file that lists files to read.", {}),
        ("math.factorial", "", {}),
        ("getWeatherReport", "", UNITS),
        ("csv_to_json", "", {}),
        ("json_to_csv", "", {}),
        ("delete_branch", "", {}),
        ("create_branch", "", {}),
        ("tq", "查询天气预报", {}),
        ("the", "", {}),
    ]
)


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("search", "search"),
        (" `the` ", "the"),
        ("read_file", "mcp__fs__read_file"),
        ("use mcp__fs__read_file to read a file list.", "mcp__fs__read_file"),
        ("Math_Factorial", "math.factorial"),
        ("weather reports", "getWeatherReport"),
        ("in kelvin", "getWeatherReport"),
        ("convert json into csv", "json_to_csv"),
        ("removing a branch", "delete_branch"),
        ("add a branch", "create_branch"),
        ("天气", "tq"),
    ],
)
def test_first_match(query, first):
    assert INDEX.search(query)[0].name == first


def test_nothing_in_common_is_no_match():
    assert INDEX.search("zebra") == INDEX.search("") == ToolIndex([]).search("search") == []
    assert ToolIndex([Tool("a", "", {}, dict)]).search("zebra crossing") == []


@given(
    st.text() | st.lists(st.sampled_from(["search", "file", "read_file", "branch"])).map(" ".join), st.integers(0, 6)
)
def test_a_shorter_list_is_the_start_of_a_longer_one(query, limit):
    longest = INDEX.search(query, 20)
    assert INDEX.search(query, limit) == longest[:limit] and len(set(longest)) == len(longest)


def test_the_catalog(shared):
    tools = catalog_tools(shared)
    index = ToolIndex(tools)
    assert all(index.search(tool.name)[0] is tool for tool in tools)
    assert all(hit_rate(index, half) >= 0.87 for half in catalog_queries(shared))
