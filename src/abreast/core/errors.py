"""Errors, sorted by who can act on them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
lazy from difflib import get_close_matches


class AbreastError(Exception):
    """Something that a person can put right. The message is one line: the cause, then the remedy."""


class DeclarationError(AbreastError, ValueError):
    """A tool or a dispatcher is set up wrongly."""


class InputError(AbreastError, ValueError):
    """A file, setting or response is not what was expected."""


class ProviderError(AbreastError):
    """The model's server failed, or its reply broke off."""


class MissingExtraError(AbreastError, ImportError):
    """An optional dependency is not installed."""


class ToolError(Exception):
    """Raised by a tool to give the model exactly this message as the call's error."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that its absence names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{error.name} is not installed. Run: pip install 'abreast[{extra}]'") from error


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the names nearest to a mistyped one; empty if none is near."""
    near = get_close_matches(name[:200], list(known), n=3)
    return f" Did you mean {' or '.join(near)}?" if near else ""
