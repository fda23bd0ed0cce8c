import pytest

from bench.replay import replay
from tests.audit.logs import bash, pi, read
from tests.dispatch.virtual_time import run_virtual


def test_the_real_dispatcher_takes_the_time_that_the_audit_says(audit):
    first = [(*read("a.py"), 1), (*read("b.py"), 1), bash("cat c.py", "c", 1)]
    report = audit(["Look.", first, [bash("cat d.py", "d", 1)]], pi)
    seconds, faults = run_virtual(replay(report))
    assert faults == []
    assert seconds == pytest.approx([20, 19, 18, 9, 11, 18], abs=0.01)
