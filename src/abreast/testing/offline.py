"""The scripted model's replies and checks, with no server."""

import base64
import json
from collections.abc import Iterable
from typing import Any

from abreast.core.errors import InputError
from abreast.testing.formats import Format, format_named
from abreast.testing.history import Entry, Prompt, Refused
from abreast.testing.script import Draft, Fail, Json, Step, as_reply, draft


def response(format: str, reply: Step) -> Json:
    """A reply as the provider's whole response."""
    return format_named(format).whole(_draft(reply))


def events(format: str, reply: Step) -> list[Json]:
    """A reply as the events of the provider's stream, with no pauses."""
    wire, drafted, body = format_named(format), _draft(reply), {"stream_options": {"include_usage": True}}
    ending = [] if drafted.say.end == "broken" else wire.ending(drafted, body)
    return [event for event in wire.stream(drafted, body) if isinstance(event, dict)] + ending


def check_history(format: str, messages: Iterable[Any]) -> list[Entry]:
    """Raise Refused if the provider would refuse these messages. Otherwise, give them as the model would see them."""
    wire = format_named(format)
    body = {wire.HISTORY: json.loads(json.dumps(list(messages), default=_as_sent))}
    return read_prompt(wire, body, served=False).history


def read_prompt(wire: Format, body: Json, served: bool) -> Prompt:
    try:
        return wire.read(body, served)
    except KeyError as error:
        raise Refused(f"Missing required field {error}.") from error
    except (AttributeError, TypeError) as error:
        raise Refused(f"A field has the wrong type: {error}.") from error


def _draft(step: Step) -> Draft:
    reply = as_reply(step)
    if isinstance(reply, Fail):
        raise InputError("A Fail is an HTTP error, which only a server can give. Put it in a ScriptedModel's script.")
    return draft(reply)


def _as_sent(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.model_dump(mode="json", by_alias=True, exclude_none=True)
