"""Shows what an agent's habits cost, from its logs."""

from abreast.audit.bill import Bill
from abreast.audit.dependency import Dependency
from abreast.audit.findings import Finding
from abreast.audit.planning import partition, same_turn, why_wait
from abreast.audit.report import Report, audit_logs
from abreast.audit.table import EffectsTable

__all__ = [
    "Bill",
    "Dependency",
    "EffectsTable",
    "Finding",
    "Report",
    "audit_logs",
    "partition",
    "same_turn",
    "why_wait",
]
