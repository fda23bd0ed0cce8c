"""Turns what the SDKs raise into one error that says what happened, what to do, and whether to try again."""

import random
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
lazy from email.utils import parsedate_to_datetime

from abreast.core.errors import ProviderError
from abreast.core.text import safe_line
lazy from abreast.agent.run import Run

MAX_RETRY_WAIT = 600
"""Seconds. A server that asks for a longer wait fails the run, which can be resumed later."""

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum (prompt|model) length"
    r"|input token count.*exceeds|too many (input|total text) (tokens|bytes)|exceeded model token limit",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:maximum context length is|context size \(|tokens allowed \(?|tokens > |maximum prompt length is) ?(\d{3,})"
)
_OUTPUT_CAP = re.compile(r"max_?(completion_?|output_?|new_)?tokens|maximum tokens|in the completion", re.IGNORECASE)
_UNKNOWN_MODEL = re.compile(r"model.*(not found|not exist|invalid)|(invalid|unknown|no such) model", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance", re.IGNORECASE)
_NETWORK = re.compile(r"Connect|Timeout|Transport|Protocol|Disconnected")
_IN_STREAM = re.compile(r"APIError|EventStreamError|DecodeError")
_STREAM_STATUSES = {"rate_limit": 429, "throttling": 429, "resource_exhausted": 429, "invalid_request": 400}


class ModelError(ProviderError):
    """A model request failed."""

    def __init__(
        self, message: str, *, status: int | None = None, transient: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or the one that an error inside a stream stands for."""
        self.transient = transient
        self.retry_after = retry_after
        self.run: Run | None = None
        """The run that this ended, which can be resumed."""

    @property
    def blames_output_cap(self) -> bool:
        return self.status in (400, 422) and bool(_OUTPUT_CAP.search(str(self).partition("(")[2]))

    def delay(self, attempt: int) -> float:
        """Seconds to wait after this many earlier failures."""
        if self.retry_after is not None:
            return self.retry_after
        return min(0.5 * 2.0 ** min(attempt, 10), 30) * random.uniform(0.75, 1)


class ContextOverflowError(ModelError):
    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message, status=400)
        self.window = window
        """The size of the model's context window, if the server named it."""


def explain(
    error: Exception | str, begun: bool, *, model: str, server: str, key: str, secrets: list[str]
) -> ModelError:
    """`error` is an SDK's exception, or the words of a reply that failed; `begun` says if any of it came."""
    status, headers, said = (None, {}, error) if isinstance(error, str) else _details(error)
    everything = f"{said} {error}"
    for secret in secrets:
        said = said.replace(secret, "[key]")
    said = safe_line(" ".join(said.split()), 300).rstrip(".")
    if status != 429 and _OVERFLOW.search(everything):
        window = _WINDOW.search(everything)
        return ContextOverflowError(
            f"The request does not fit the context window of {model} ({said}). "
            "Shorten the task, offer fewer tools or use a larger model.",
            int(window[1]) if window else None,
        )
    if status is None and not begun and not _IN_STREAM.search(type(error).__name__):
        if any(_NETWORK.search(kind.__name__) for kind in type(error).__mro__):
            remedy = "Check that the server is up and the base URL is right."
            return ModelError(f"Could not reach {server} ({said}). {remedy}", transient=True)
        return ModelError(f"Could not send a request to {server} ({said}). Check {key} and the client's settings.")
    if begun or status is None or status == 200:
        status = next((code for word, code in _STREAM_STATUSES.items() if word in everything.lower()), None)
        message = f"The reply from {server} failed ({said}). Try again later."
        return ModelError(message, status=status, transient=status != 400)
    cause, remedy, transient = _diagnose(status, everything, model, key)
    transient = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), transient)
    wait = _retry_after(headers, everything)
    if transient and wait is not None and wait > MAX_RETRY_WAIT:
        remedy, transient = f"It asks for a wait of {wait:.0f} s: try again then.", False
    message = f"{server[0].upper()}{server[1:]} {cause} (HTTP {status}: {said}). {remedy}"
    return ModelError(message, status=status, transient=transient, retry_after=wait)


def _diagnose(status: int, said: str, model: str, key: str) -> tuple[str, str, bool]:
    if status == 402 or _NO_CREDIT.search(said):
        return "says that the account is out of credit", "Check its billing.", False
    if status in (401, 403) or "API_KEY_INVALID" in said:
        return "refused the key", f"Check {key}, and that it may use {model}.", False
    if status == 429:
        return "is limiting the rate of requests", "Try again later.", True
    if status >= 500 or status in (408, 409):
        return "failed", "Try again later.", True
    if status == 404 or _UNKNOWN_MODEL.search(said):
        return f"does not serve {model}", "Check the model's name and format, and the base URL.", False
    return "refused the request", "Check the model's settings and the tools' schemas.", False


def _details(error: Exception) -> tuple[int | None, Mapping[str, str], str]:
    """The status, headers and message, from wherever each SDK keeps them."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        metadata = response.get("ResponseMetadata", {})
        return metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders", {}), _message(error)
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None, getattr(response, "headers", {}), _message(error)


def _message(error: Exception) -> str:
    """The server's own words if there are any, else those of the deepest cause that has some."""
    body: Any = getattr(error, "body", None) or getattr(error, "details", None) or getattr(error, "response", None)
    while isinstance(body, dict):
        body = next(filter(None, map(body.get, ("error", "Error", "message", "Message", "detail"))), None)
    if isinstance(body, str):
        return body
    return next(filter(None, map(str, reversed(list(_causes(error))))), type(error).__name__)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _retry_after(headers: Mapping[str, str], said: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("x-amz-retry-after", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    in_body = re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", said)  # Gemini's way.
    return float(in_body[1]) if in_body else None
