"""Many sub-agents that read and recommend, and one owner who writes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from abreast.fanout.caps import Caps as Caps
    from abreast.fanout.ceilings import Ceiling as Ceiling
    from abreast.fanout.delegate import delegation as delegation
    from abreast.fanout.export import write_rows as write_rows
    from abreast.fanout.job import Job as Job
    from abreast.fanout.launcher import Fanout as Fanout
    from abreast.fanout.owner import Owner as Owner
    from abreast.fanout.rows import Row as Row

# Loaded on first use, so that `delegate_task` loads no database.
_HOMES = {
    "Caps": "caps",
    "Ceiling": "ceilings",
    "Fanout": "launcher",
    "Job": "job",
    "Owner": "owner",
    "Row": "rows",
    "delegation": "delegate",
    "write_rows": "export",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
