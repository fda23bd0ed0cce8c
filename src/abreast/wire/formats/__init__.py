"""One module for each provider's format: whole replies, results, schemas and the parts of a history."""

from abreast.core.errors import InputError, did_you_mean
from abreast.wire.formats.anthropic import Anthropic
from abreast.wire.formats.base import Format
from abreast.wire.formats.bedrock import Bedrock
from abreast.wire.formats.gemini import Gemini
from abreast.wire.formats.openai_chat import OpenAIChat
from abreast.wire.formats.openai_responses import OpenAIResponses
from abreast.wire.reply import FormatName

_ALL = (OpenAIChat(), OpenAIResponses(), Anthropic(), Gemini(), Bedrock())
_BY_NAME: dict[str, Format] = {format.name: format for format in _ALL}

FORMATS: tuple[FormatName, ...] = tuple(format.name for format in _ALL)


def format_named(name: str) -> Format:
    try:
        return _BY_NAME[name]
    except KeyError, TypeError:
        hint = did_you_mean(str(name), FORMATS)
        raise InputError(f"There is no format {name!r}. Use one of {', '.join(FORMATS)}.{hint}") from None
