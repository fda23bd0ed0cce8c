"""The `abreast` command. Each subcommand is a module with `configure(parser)` and `main(args)`, loaded on use."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn
lazy from importlib.metadata import version

from abreast.cli import output
from abreast.cli.output import Exit
from abreast.core.errors import AbreastError, did_you_mean
lazy from abreast.cli import loop

COMMANDS = {
    "demo": "Run a recorded turn in order and abreast, and draw both",
    "plan": "Say which calls of a turn wait for which, and why",
    "exec": "Run the tool calls of one turn",
    "repair": "Mend a history that a provider refuses",
    "run": "Run the agent on a task",
    "resume": "Go on with a stored run",
    "show": "List the stored runs, or draw one",
    "probe": "Measure how many calls a model asks for at once",
    "trust": "Let a workspace's abreast.toml take full effect",
    "audit": "Show what the habits in an agent's logs cost",
    "serve": "Offer tools to any MCP host, with batches and chains",
    "fanout": "Run one sub-agent for each row of a file",
    "apply": "List or apply the proposals of a fan-out job",
    "worker": "Work on the fan-out jobs in a shared database",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        output.warn(f"{message}{'' if message.endswith(('.', '?')) else '.'} See `{self.prog} --help`.")
        sys.exit(Exit.USAGE)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    output.prepare()
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        return Exit.STOPPED
    except BrokenPipeError:
        output.discard_stdout()
        return Exit.BROKEN_PIPE
    except Exception as error:
        if os.environ.get("ABREAST_DEBUG"):
            raise
        output.warn(_explain(error))
        return Exit.FAILED


def _run(argv: list[str]) -> int:
    if argv[:1] == ["help"]:
        argv = [*argv[1:2], "--help"]
    name = argv[0] if argv else "--help"
    if name in ("--help", "-h"):
        output.say(_overview())
        return Exit.OK
    if name == "--version":
        output.say(f"abreast {version('abreast')}")
        return Exit.OK
    if name not in COMMANDS:
        _Parser("abreast").error(f"{name} is not a command.{did_you_mean(name, COMMANDS)}")
    command = _load(name)
    parser = _Parser(f"abreast {name}", description=f"{COMMANDS[name]}.", allow_abbrev=False)
    command.configure(parser)
    args, unknown = parser.parse_known_intermixed_args(argv[1:])
    if unknown:
        hint = did_you_mean(unknown[0].partition("=")[0], parser._option_string_actions)
        parser.error(f"Unexpected argument {unknown[0]!r}.{hint}")
    status = command.main(args)
    if hasattr(status, "__await__"):
        status = loop.run(status)
    return status or Exit.OK


def _load(name: str) -> ModuleType:
    """Modules last as long as the process, so the collector need not go through them now, later or at exit."""
    gc.disable()
    try:
        return import_module(f"abreast.cli.{name}")
    finally:
        gc.freeze()
        gc.enable()


def _overview() -> str:
    rows = "\n".join(f"  {name:<8}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: abreast COMMAND [OPTIONS]\n\n"
        "Runs an LLM agent's tool calls as early and as concurrently as is safe.\n\n"
        f"commands:\n{rows}\n\n"
        "Start with `abreast demo`. `abreast COMMAND --help` lists a command's options."
    )


def _explain(error: Exception) -> str:
    if isinstance(error, AbreastError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"Unexpected {type(error).__name__}: {error}. Set ABREAST_DEBUG=1 to see the traceback."
