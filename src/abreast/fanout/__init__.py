"""Many sub-agents that read and recommend, and one owner who writes."""

lazy from abreast.fanout.caps import Caps
lazy from abreast.fanout.ceilings import Ceiling
lazy from abreast.fanout.delegate import delegation
lazy from abreast.fanout.export import write_rows
lazy from abreast.fanout.job import Job
lazy from abreast.fanout.launcher import Fanout
lazy from abreast.fanout.owner import Owner
lazy from abreast.fanout.rows import Row

__all__ = ["Caps", "Ceiling", "Fanout", "Job", "Owner", "Row", "delegation", "write_rows"]
