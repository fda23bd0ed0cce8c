"""`abreast serve`."""

import argparse
import os
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TextIO

from abreast.cli import options, output
from abreast.core.errors import InputError, did_you_mean
lazy from abreast.cli import loop
lazy from abreast.cli.settings import Settings, load_settings
lazy from abreast.cli.toolbox import open_dispatcher
lazy from abreast.dispatch.dispatcher import Dispatcher
lazy from abreast.dispatch.threads import in_thread
lazy from abreast.gateway import gateway, serve_http, serve_stdio
lazy from abreast.gateway.transports import TOKEN_VARIABLE, check_address
lazy from abreast.tools.mcp import mcp_servers


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help="serve streamable HTTP on this port (0: any), in place of stdio")
    parser.add_argument("--host", metavar="IP", help="listen here, not on 127.0.0.1; needs ABREAST_GATEWAY_TOKEN")
    options.add_settings(parser, *(name for name in options.TOOLS if name != "allow_command"))


def main(args: argparse.Namespace) -> None:
    settings = load_settings(args)
    host, token = args.host or "127.0.0.1", os.environ.get(TOKEN_VARIABLE)
    if args.port is not None:
        check_address(host, args.port, token)
    elif args.host:
        raise InputError("--host is for HTTP. Add --port, or leave it out to serve over stdio.")
    if not (settings.tools or settings.mcp):
        raise InputError("There is nothing to serve. Give --mcp FILE.json, --tools FILE.py, or both.")
    # Hosts end a server with SIGTERM. As an interrupt, it ends the servers behind this one too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    output.reserve_stdout()
    stdin = _reserve_stdin() if args.port is None else None
    with _starting(settings) as dispatcher:
        server = gateway(dispatcher)

        def announce(where: str) -> None:
            output.warn(f"serving on {where}")

        if stdin:
            announce("stdio")
            loop.run(serve_stdio(server, stdin, output.stdout()))
        else:
            loop.run(serve_http(server, args.port, host, token=token, on_ready=announce))


@contextmanager
def _starting(settings: Settings) -> Iterator[Dispatcher]:
    """Unlike the other commands, this one starts its servers in the background, as a host will not wait for long."""
    servers = mcp_servers(list(settings.mcp), allow=settings.allow, root=settings.workspace, on_problem=output.warn)
    with closing(servers), open_dispatcher(replace(settings, mcp=(), allow_tool=()), builtins=False) as own:
        dispatcher = own.derive(extra=servers, allow_tools=[*own.allow_tools, *settings.allow_tool])

        def start() -> None:
            for name in set(settings.allow_tool) - dispatcher.tools.keys():
                output.warn(f"--allow-tool {name} matches no tool.{did_you_mean(name, dispatcher.tools)}")

        in_thread(start)
        yield dispatcher


def _reserve_stdin() -> TextIO:
    """Keep the host's requests from tools, and from their child processes."""
    stream = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return stream
