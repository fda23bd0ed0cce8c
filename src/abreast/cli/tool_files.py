"""Loads the Python files that `--tools` names."""

import ast
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from abreast.cli import output
from abreast.core.errors import AbreastError, InputError
from abreast.core.tools import Tool


def load_tools(paths: Iterable[Path]) -> tuple[list[Tool], list[Path]]:
    """Run the files. Returns their tools, and the paths whose content they run or could be made to run."""
    tools: dict[int, Tool] = {}
    sources: list[Path] = []
    for path in paths:
        output.reserve_stdout()
        before = set(sys.modules)
        found = _tools_in(_run_file(path))
        if not found:
            raise InputError(
                f"{path} defines no tool. Put @tool (from abreast import tool) on its functions, "
                "or list an object's methods: tools = [desk.refund]."
            )
        tools.update((id(tool), tool) for tool in found)
        loaded = {path, *_files_of(sys.modules.keys() - before, path.parent)}
        modules = _modules_named(path)
        sys.meta_path.append(_Neighbours(path.parent, {module[0] for module in modules}))
        files = loaded.union(*(_spellings(module, path.parent) for module in modules))
        sources += [*files, *{file.parent / "__pycache__" for file in files}]
    return list(tools.values()), sources


class _Neighbours:
    """Finds, for an import inside a function, the modules that a tools file names, and no other in its folder."""

    def __init__(self, folder: Path, names: set[str]) -> None:
        self._folder = folder
        self._names = names

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self._folder)]) if name in self._names else None


def _tools_in(module: ModuleType) -> list[Tool]:
    """The tools that are the module's variables, or lie in its lists."""
    values = vars(module).values()
    items = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in items if isinstance(item, Tool)]


def _files_of(names: Iterable[str], folder: Path) -> Iterator[Path]:
    """The loaded modules that are the folder's own, rather than those of an environment that lies in it."""
    for name in names:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if file and Path(file).is_relative_to(folder) and "site-packages" not in Path(file).relative_to(folder).parts:
            yield Path(file)


def _modules_named(path: Path) -> set[tuple[str, ...]]:
    """All that the file imports, directly or through its neighbours, whether or not it exists."""
    modules: set[tuple[str, ...]] = set()
    folder, pending = path.parent, [path]
    for file in pending:
        for parts in _imports(file, folder):
            new = {parts[:end] for end in range(1, len(parts) + 1)} - modules
            modules |= new
            pending += (file for module in new for file in _spellings(module, folder))
    return modules


def _imports(file: Path, folder: Path) -> Iterator[tuple[str, ...]]:
    with suppress(OSError, SyntaxError, ValueError):  # It does not exist, or importing it will say what is wrong.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (tuple(alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = file.relative_to(folder).parts[: -node.level] if node.level else ()
                module = node.module.split(".") if node.module else []
                yield from ((*package, *module, alias.name) for alias in node.names)


def _spellings(module: tuple[str, ...], folder: Path) -> list[Path]:
    """The files that would be this module, if it is the folder's own."""
    if module[0] in sys.stdlib_module_names:
        return []
    stem = folder.joinpath(*module)
    return [stem.with_name(f"{stem.name}.py"), stem / "__init__.py"]


def _run_file(path: Path) -> ModuleType:
    source = path.read_bytes()
    if b"\0" in source:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    name = path.stem.replace(".", "_")
    while name in sys.modules or find_spec(name):  # A file called mcp.py must not hide that library.
        name += "_"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    # Last, and only for now: a file that a model writes in this folder must not stand in for a library.
    sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        for variable in list(vars(module)):
            getattr(module, variable)  # Resolves a lazy import, which may be a tool.
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        cause = error if isinstance(error, AbreastError) else f"{type(error).__name__}: {error}"
        raise InputError(f"Cannot load {place}: {cause}") from error
    finally:
        sys.path.remove(str(path.parent))
    return module
