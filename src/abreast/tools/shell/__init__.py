"""What a shell command reads and writes, whether it needs approval, and the environment to run it in."""

from abreast.tools.shell.analysis import Analysis, analyze, shell_effects
from abreast.tools.shell.environment import environment
from abreast.tools.shell.permission import Allow, Policy
from abreast.tools.shell.rules import Rules
from abreast.tools.shell.search_path import find_program

__all__ = ["Allow", "Analysis", "Policy", "Rules", "analyze", "environment", "find_program", "shell_effects"]
