"""`abreast repair`."""

import argparse
import json
from typing import Any

from abreast import wire
from abreast.cli import inputs, options, output
from abreast.core.errors import InputError
from abreast.core.text import counted
from abreast.wire.repair import repair_with_changes

_HISTORY_KEYS = ("messages", "input", "contents")
_EXPECTED = "Expected a history: a JSON list of messages, a request that holds one, or a message on each line"


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_file(parser, "a list of messages, or a request that holds one")
    parser.add_argument("--format", choices=list(wire.FORMATS), help="needed only where the history does not show it")
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    data = inputs.read(args.file)
    with inputs.named(args.file):
        document = _parse(data)
        key = _history_key(document)
        if not isinstance(history := document[key] if key else document, list):
            raise InputError(f"{_EXPECTED}.")
        mended, changes = repair_with_changes(history, args.format)
    output.say_json(document | {key: mended} if key else mended)
    for change in changes:
        output.warn(str(change))
    output.warn(f"Made {counted(len(changes), 'change')}." if changes else "The history is valid, and unchanged.")


def _history_key(document: Any) -> str | None:
    """Where a request holds its messages."""
    keys = _HISTORY_KEYS if isinstance(document, dict) else ()
    return next((key for key in keys if isinstance(document.get(key), list)), None)


def _parse(data: bytes) -> Any:
    try:
        text = data.decode(json.detect_encoding(data))
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data" or not text.lstrip().startswith("{"):
                raise
        return [_parse_line(line, number) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    except UnicodeDecodeError:
        raise InputError("It is not UTF-8 text. Save it as UTF-8.") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{_EXPECTED}. This is not valid JSON: {error}.") from None


def _parse_line(line: str, number: int) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"{_EXPECTED}. Line {number} is not valid JSON: {error.msg}.") from None
