"""Serves a gateway over stdio or streamable HTTP."""

import asyncio
import hmac
import ipaddress
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TextIO, cast

import anyio
import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from abreast.core.errors import InputError
from abreast.dispatch.threads import in_thread

MAX_REQUEST_BYTES = 32_000_000
MIN_TOKEN_LENGTH = 16
TOKEN_VARIABLE = "ABREAST_GATEWAY_TOKEN"


async def serve_stdio(server: Server[Any], stdin: TextIO | None = None, stdout: TextIO | None = None) -> None:
    """Serve one host until it closes the input. Given no streams, it keeps tools' prints off the process's own."""
    lines = cast("anyio.AsyncFile[str]", _lines(stdin)) if stdin else None
    async with stdio_server(lines, anyio.wrap_file(stdout) if stdout else None) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def _lines(stream: TextIO) -> AsyncIterator[str]:
    """Unlike the SDK's own reader, this does not keep a cancelled server waiting for one more line."""
    while line := await asyncio.wrap_future(in_thread(stream.readline)):
        yield line


async def serve_http(
    server: Server[Any],
    port: int,
    host: str = "127.0.0.1",
    *,
    token: str | None = None,
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Serve until cancelled. `on_ready` gets the URL; port 0 takes a free one. Beyond loopback a token is a must."""
    local = check_address(host, port, token)
    named = f"[{host}]" if ":" in host else host
    hosts = [name + end for name in {named, "localhost", "127.0.0.1", "[::1]"} for end in ("", ":*")]
    # These checks keep web pages away from a port that needs no token. Elsewhere the token does.
    checks = TransportSecuritySettings(
        enable_dns_rebinding_protection=local, allowed_hosts=hosts, allowed_origins=[f"http://{h}" for h in hosts]
    )
    app = server.streamable_http_app(transport_security=checks, max_request_body_size=MAX_REQUEST_BYTES)
    config = uvicorn.Config(_guarded(app, token) if token else app, log_config=None, timeout_graceful_shutdown=2)
    web = _WebServer(config)
    with _listen(host, port) as listener:
        if on_ready:
            on_ready(f"http://{named}:{listener.getsockname()[1]}/mcp")
        serving = asyncio.create_task(web.serve([listener]))
        try:
            await asyncio.shield(serving)
        finally:
            web.should_exit = True
            await serving


def check_address(host: str, port: int, token: str | None) -> bool:
    """Returns whether the host is loopback. Raises `InputError` for a way of serving that is not safe."""
    try:
        local = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        raise InputError(f"Cannot listen on {host!r}. Give an IP address, such as 127.0.0.1.") from None
    if not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give one up to 65535, or 0 for any that is free.")
    if token and len(token) < MIN_TOKEN_LENGTH:
        raise InputError(f"The gateway's token is too easy to guess. Use at least {MIN_TOKEN_LENGTH} characters.")
    if not (local or token):
        raise InputError(f"On {host}, other machines could run these tools. Set {TOKEN_VARIABLE} to a secret first.")
    return local


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host} port {port}: {error.strerror}. Choose another.") from None
    # Inherited by each connection. asyncio sets it only on sockets that it made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    expected = f"Bearer {token}".encode()

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        allowed = scope["type"] == "lifespan" or hmac.compare_digest(given, expected)
        refusal = PlainTextResponse("Send the gateway's token as 'Authorization: Bearer TOKEN'.", 401)
        await (app if allowed else refusal)(scope, receive, send)

    return guard


class _WebServer(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Signals are for the program around it, which has servers of its own to end."""
        return nullcontext()
