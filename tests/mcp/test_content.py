import mcp_types as types
import pytest

from abreast import File, Image, Result
from abreast.tools.mcp.content import output_of
from abreast.tools.mcp.relay import pack, unpack


@pytest.mark.parametrize(
    ("texts", "structured", "text", "value"),
    [
        (["a", "b"], None, "a\nb", None),
        (['{"id": 1}'], {"id": 1}, '{"id": 1}', {"id": 1}),
        (['{"id": 1}', '{"id": 2}'], None, '[{"id": 1}, {"id": 2}]', [{"id": 1}, {"id": 2}]),
        (["plain"], {"content": "plain"}, "plain", None),
        (['{"id": 1}'], {"result": [{"id": 1}]}, '[{"id": 1}]', [{"id": 1}]),
        (["1", "2"], {"result": ["1", "2"]}, '["1", "2"]', ["1", "2"]),
        ([], {"result": []}, "[]", []),
        ([], {"orders": []}, '{"orders": []}', {"orders": []}),
        (["Found one"], {"ids": [7]}, 'Found one\n{"ids": [7]}', {"ids": [7]}),
    ],
)
def test_a_structured_result_is_shown_once_and_selected_as_shown(texts, structured, text, value):
    content = [types.TextContent(text=part) for part in texts]
    output = output_of(types.CallToolResult(content=content, structured_content=structured))
    assert (output.text, output.value) == (text, value)


def test_a_broken_image_is_said_to_be_so():
    output = output_of(types.CallToolResult(content=[types.ImageContent(data="a", mime_type="image/png")]))
    assert "not valid base64" in output.text and not output.files


def test_relayed_results_keep_their_files_and_status():
    files = [(Image(b"1"), File(b"2", "application/pdf", "a/b c.pdf")), (), (File(b"3", "text/csv", "c.csv"),)]
    results = [Result("", "", status, status, files=f) for status, f in zip(("ok", "denied", "ok"), files, strict=True)]
    assert [(o.status, o.text, o.files) for o in unpack(pack(results), 3)] == [
        (r.status, r.text, r.files) for r in results
    ]
    with pytest.raises(ValueError, match="3 results for 2"):
        unpack(pack(results), 2)
