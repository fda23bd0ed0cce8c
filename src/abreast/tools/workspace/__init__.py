"""The built-in tools for one folder: files, search, commands and background jobs."""

from abreast.tools.workspace.toolset import Workspace, workspace

__all__ = ["Workspace", "workspace"]
