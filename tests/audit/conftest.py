import pytest

from abreast.audit import audit_logs
from tests.audit.logs import claude_code, save


@pytest.fixture
def audit(tmp_path):
    """Audits a session, written as a Claude Code log unless another writer is given."""

    def run(steps, writer=claude_code, table=None, **options):
        (report,) = audit_logs([save(tmp_path / "log.jsonl", writer(steps, **options))], table)
        return report

    return run
