"""Converts between MCP content and a tool's output."""

import json
from base64 import b64decode, b64encode
from typing import Any
from urllib.parse import quote, unquote

import mcp_types as types

from abreast.core.calls import File, Image, Output


def output_of(result: types.CallToolResult) -> Output:
    parts = [_readable(part_of(block)) for block in result.content]
    files = tuple(part for part in parts if isinstance(part, File))
    texts = [part for part in parts if isinstance(part, str)]
    structured = result.structured_content
    if structured is None and len(texts) > 1 and all(isinstance(_parsed(text), dict) for text in texts):
        structured = {"result": list(map(_parsed, texts))}  # How the SDK's servers send a list of no declared type.
    if structured is None or files:
        # Beside a file, the structure tends to hold its bytes again.
        text, value = "\n".join(texts), structured
    else:
        text, value = _reconcile(texts, structured)
    if result.is_error:
        return Output(text or "The tool failed, and its server gave no reason.", "error", files)
    return Output(text, files=files, value=value)


def part_of(block: types.ContentBlock) -> str | File:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"Resource {block.name}: {block.uri}" + (f" ({block.description})" if block.description else "")
    if not isinstance(block, types.EmbeddedResource):
        return _file(block.data, block.mime_type, block.type)
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return resource.text
    name = unquote(resource.uri.rpartition("/")[2])
    return _file(resource.blob, resource.mime_type or "application/octet-stream", name)


def block_of(file: File) -> types.ContentBlock:
    data = b64encode(file.data).decode()
    if file.media_type.startswith("image/"):
        return types.ImageContent(data=data, mime_type=file.media_type)
    if file.media_type.startswith("audio/"):
        return types.AudioContent(data=data, mime_type=file.media_type)
    uri = f"attachment:///{quote(file.name, safe='')}"
    return types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri, blob=data, mime_type=file.media_type))


def _file(encoded: str, media_type: str, name: str) -> str | File:
    try:
        data = b64decode(encoded)
    except ValueError:
        return f"[The server sent {media_type} data that is not valid base64.]"
    return (Image if media_type.startswith("image/") else File)(data, media_type, name or "file")


def _readable(part: str | File) -> str | File:
    if isinstance(part, File) and part.media_type.startswith(("text/", "application/json")):
        return part.data.decode(errors="replace")
    return part


def _reconcile(texts: list[str], structured: Any) -> tuple[str, Any]:
    """Show the structure once, and let chains select from the same shape that the model sees.

    Servers usually repeat it as text, and wrap whatever is not an object in one key.
    """
    text = "\n".join(texts)
    inner = next(iter(structured.values())) if isinstance(structured, dict) and len(structured) == 1 else structured
    if inner == text and text:
        return text, None
    parsed = [_parsed(part) for part in texts]
    if parsed in ([structured], [inner]):
        return text, parsed[0]
    if inner in (parsed, texts) and (texts or "result" in structured):
        return json.dumps(inner, ensure_ascii=False), inner
    return "\n".join([*texts, json.dumps(structured, ensure_ascii=False)]), structured


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text
