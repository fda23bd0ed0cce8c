"""Builds the dispatcher that the settings describe."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

lazy from platformdirs import user_data_path

from abreast.cli import output
from abreast.cli.settings import Settings
from abreast.cli.settings_file import config_folder
from abreast.cli.tool_files import load_tools
from abreast.core.errors import did_you_mean
from abreast.core.tools import Tool, ToolLike
from abreast.dispatch.dispatcher import Dispatcher
lazy from abreast.tools.mcp import mcp_servers
lazy from abreast.tools.mcp.servers import McpServers
lazy from abreast.tools.shell import Rules
lazy from abreast.tools.workspace import Workspace, workspace

_SEE_IMAGES = ("anthropic:", "gemini:", "openai-responses:")
"""Formats whose own servers take images. The others, and compatible servers, also serve models that refuse them."""


@contextmanager
def open_dispatcher(
    settings: Settings, *, builtins: bool = True, extra: Iterable[ToolLike] = (), **options: Any
) -> Iterator[Dispatcher]:
    """A dispatcher, whose servers and jobs end with the block. `options` go to `Dispatcher`, such as `approve=`."""
    with ExitStack() as stack:
        own, sources = load_tools(settings.tools)
        ours = [*(stack.enter_context(_workspace(settings, sources)) if builtins else ()), *extra]
        # A user's tool takes the place of a built-in one with the same name.
        taken = {tool.name for tool in own}
        tools: list[ToolLike] = [*own, *(tool for tool in ours if getattr(tool, "name", None) not in taken)]
        if settings.mcp:
            tools.append(stack.enter_context(_servers(settings)))
        chosen = {
            "max_concurrency": settings.max_concurrency,
            "timeout": settings.tool_timeout,
            "context_window": settings.context_window,
        }
        options = {name: value for name, value in chosen.items() if value is not None} | options
        allowed = settings.allow_tool + tuple(tool.name for tool in own if _is_allowed(tool, settings.allow))
        dispatcher = Dispatcher(tools, allow_tools=allowed, **options)
        for name in settings.allow_tool:
            if name not in dispatcher.tools:
                output.warn(f"--allow-tool {name} matches no tool.{did_you_mean(name, dispatcher.tools)}")
        yield dispatcher


def _is_allowed(tool: Tool, allow: str) -> bool:
    """Whether --allow covers a user's own tool. `writes` covers those that name what they write."""
    return allow == "all" or (allow == "writes" and tool.writes is not None and tool.permission is None)


def _workspace(settings: Settings, sources: list[Path]) -> Workspace:
    # Each of these is run or obeyed by a later command: a store holds the options that its runs resume with.
    protected = [*sources, *settings.mcp, config_folder(), user_data_path("abreast"), *filter(None, [settings.config])]
    if settings.store:
        protected += [Path(settings.store + suffix).absolute() for suffix in ("", "-wal", "-shm", "-journal")]
    return workspace(
        settings.workspace,
        allow=settings.allow,
        allow_commands=settings.allow_command,
        shell_rules=Rules.from_config(settings.shell) if settings.shell else None,
        protect=protected,
        images=(settings.model or "").startswith(_SEE_IMAGES) and not settings.base_url,
        on_problem=output.warn,
    )


def _servers(settings: Settings) -> McpServers:
    return mcp_servers(list(settings.mcp), allow=settings.allow, root=settings.workspace, on_problem=output.warn)
