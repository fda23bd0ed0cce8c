"""The providers' formats: read a reply, assemble a stream, render results, declare tools. No I/O."""

from abreast.wire.declaring import Names, schemas
from abreast.wire.formats import FORMATS
from abreast.wire.identity import child_id
from abreast.wire.reading import Assembler, events_of, read
from abreast.wire.reply import FormatName, Message, Reply, StopReason
from abreast.wire.saved import dumps, loads, recorded
from abreast.wire.writing import can_split, render, split, user_message

__all__ = [
    "FORMATS",
    "Assembler",
    "FormatName",
    "Message",
    "Names",
    "Reply",
    "StopReason",
    "can_split",
    "child_id",
    "dumps",
    "events_of",
    "loads",
    "read",
    "recorded",
    "render",
    "schemas",
    "split",
    "user_message",
]
