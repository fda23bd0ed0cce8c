"""Responses, streams and histories as they are saved in files."""

import codecs
import json
import re
import struct
from base64 import b64decode
from collections.abc import Iterator
from typing import Any
from zlib import crc32

from abreast.core.errors import InputError
from abreast.wire.data import SHAPE_ERRORS, Data, base64, is_model, plain
from abreast.wire.reading import EXPECTED, events_of
from abreast.wire.recognition import format_of_message, is_event

_PRELUDE = struct.Struct(">III")
_HEADER_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_SSE_FIELD = re.compile(r"^(data|event):", re.MULTILINE)
_BETWEEN_VALUES = re.compile(r"[\s,]*")


def dumps(messages: Any) -> str:
    """Messages as the JSON that the provider's HTTP API takes: bytes become base64."""
    return json.dumps(messages, default=_jsonable)


def loads(text: str | bytes) -> Any:
    """The messages that `dumps` saved, ready for the provider's SDK: Bedrock's binary fields are bytes again."""
    messages = json.loads(text)
    for message in messages if isinstance(messages, list) else [messages]:
        if isinstance(message, dict) and format_of_message(message) == "bedrock":
            _restore_bytes(message["content"])
    return messages


def _jsonable(value: object) -> Any:
    if isinstance(value, bytes):
        return base64(value)
    if is_model(value):
        return plain(value)
    raise TypeError(f"A {type(value).__name__} cannot be saved as JSON.")


def _restore_bytes(blocks: list[Data]) -> None:
    for block in blocks:
        for kind, body in block.items():
            if kind == "toolResult":
                _restore_bytes(body.get("content", []))
            elif kind == "reasoningContent" and "redactedContent" in body:
                body["redactedContent"] = b64decode(body["redactedContent"])
            elif kind in ("image", "document", "video", "audio") and "bytes" in body.get("source", ()):
                body["source"]["bytes"] = b64decode(body["source"]["bytes"])


def recorded(data: bytes) -> Any:
    """A saved response (as data) or stream (as a list of events). A stream may break off anywhere."""
    try:
        if len(data) >= _PRELUDE.size and crc32(data[:8]) == _PRELUDE.unpack_from(data)[2]:
            return list(_aws_events(data))
        # Not final, so that a stream may end inside a character.
        text = codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data).strip()
        if text.startswith(("{", "[")):
            return _json_values(text)
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if _SSE_FIELD.search(text) and (events := _server_sent_events(text)):
            return events
    except UnicodeDecodeError as error:
        raise InputError(f"{EXPECTED}, but byte {error.start} is not UTF-8 text. Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{EXPECTED}, but its JSON is broken: {error}.") from None
    except InputError:
        raise
    except (*SHAPE_ERRORS, struct.error) as error:
        raise InputError(f"{EXPECTED}, but it is damaged or nests too deep ({type(error).__name__}).") from None
    cause = "is neither JSON nor a stream of events" if text else "is empty"
    raise InputError(f"{EXPECTED}, but the input {cause}.")


def _json_values(text: str) -> Any:
    """One value, JSON Lines, or an array that may lack its end."""
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        broken = error
    else:
        return [value] if isinstance(value, dict) and is_event(value) else value
    values, at, decode = [], int(text.startswith("[")), json.JSONDecoder().raw_decode
    try:
        while (at := _skip(text, at)) < len(text):
            value, at = decode(text, at)
            values.append(value)
    except json.JSONDecodeError as error:
        if not _ran_out(error) or events_of(values) is None:
            raise (error if values else broken) from None
    if text.startswith("[") and events_of(values) is None:
        raise broken
    return values


def _ran_out(error: json.JSONDecodeError) -> bool:
    """Whether the JSON merely stops short, as the last event of a broken stream does."""
    return error.msg.startswith("Unterminated") or "}" not in error.doc[error.pos :]


def _skip(text: str, at: int) -> int:
    match = _BETWEEN_VALUES.match(text, at)
    return match.end() if match else at


def _server_sent_events(text: str) -> list[Any]:
    events: list[Any] = []
    frames = re.split(r"\n[ \t]*\n", text)
    for frame in frames:
        lines = [line[5:] for line in frame.split("\n") if line.startswith("data:") and line[5:].strip() != "[DONE]"]
        # One event may span lines, and a file that was saved by hand may have lost its blank ones.
        data, at, decode = "\n".join(lines), 0, json.JSONDecoder().raw_decode
        try:
            while (at := _skip(data, at)) < len(data):
                event, at = decode(data, at)
                events.append(event)
        except json.JSONDecodeError as error:
            if frame is not frames[-1] or not _ran_out(error):
                raise InputError(f"Event {len(events) + 1} of the stream is not JSON: {error.msg}.") from None
    return events


def _aws_events(data: bytes) -> Iterator[Data]:
    """Read here rather than by botocore, which the bare install lacks."""
    at = 0
    while at + _PRELUDE.size <= len(data):
        size, headers_size, checksum = _PRELUDE.unpack_from(data, at)
        sound = crc32(data[at : at + 8]) == checksum and size >= 16
        if sound and at + size > len(data):
            return
        frame = data[at : at + size]
        if not sound or crc32(frame[:-4]) != int.from_bytes(frame[-4:]):
            raise InputError(f"The AWS event stream is damaged at byte {at}. Save it again, as binary.")
        headers = _aws_headers(frame[12 : 12 + headers_size])
        if kind := headers.get(":event-type") or headers.get(":exception-type"):
            yield {kind: json.loads(frame[12 + headers_size : -4])}
        else:
            yield {"error": headers.get(":error-message") or "The stream failed."}
        at += size


def _aws_headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        name, at = data[at + 1 : at + 1 + data[at]].decode(), at + 1 + data[at]
        kind, at = data[at], at + 1
        if kind in _HEADER_SIZES:
            at += _HEADER_SIZES[kind]
        else:
            end = at + 2 + int.from_bytes(data[at : at + 2])
            headers[name], at = data[at + 2 : end].decode(errors="replace"), end
    return headers
