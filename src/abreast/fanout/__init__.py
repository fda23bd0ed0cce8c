"""Many sub-agents that read and recommend, and one owner who writes."""

from typing import TYPE_CHECKING

from abreast.core.lazy import export_lazily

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
export_lazily(globals(), _HOMES)
