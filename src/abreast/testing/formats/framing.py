"""Events as bytes."""

import json
import struct
import zlib

from abreast.testing.script import Json


def server_sent(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def aws_message(headers: dict[str, str], payload: Json) -> bytes:
    string_type = 7
    head = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), string_type, len(value), value.encode())
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(head) + len(body) + 16, len(head))
    return _with_checksum(_with_checksum(prelude) + head + body)


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
