"""How fast `abreast audit --json` reads logs, and in how much memory. `python -m bench.audit 500` goes to 500 MB."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from bench import harness
from tests.audit.logs import save_coding_session

TRANSCRIPTS = Path(__file__).resolve().parents[2] / "shared/corpus/transcripts"
TARGET_MB_PER_SECOND = 20
_IDS = re.compile(rb'"(msg_|toolu_|call_)')
_TURNS_PER_MB = 170


class Measure(NamedTuple):
    seconds: float
    """CPU time, with start-up."""
    peak_mb: float
    total: dict


def measure(logs: Path) -> Measure:
    with tempfile.TemporaryFile() as answer:
        process = subprocess.Popen([sys.executable, "-m", "abreast", "audit", str(logs), "--json"], stdout=answer)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        # Only the tail is parsed: a child's peak starts from the size of this process.
        answer.seek(max(0, answer.tell() - 20_000))
        total = json.loads(b'{"total"' + answer.read().rpartition(b'], "total"')[2])["total"]
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Measure(usage.ru_utime + usage.ru_stime, peak, total)


def size_mb(logs: Path) -> float:
    return sum(file.stat().st_size for file in (logs.iterdir() if logs.is_dir() else [logs])) / 1e6


def copy_real_logs(folder: Path, copies: range) -> int:
    """Each copy gets ids of its own, or it would be set aside as a resumed session. Returns the calls added."""
    index = [json.loads(line) for line in (TRANSCRIPTS / "index.jsonl").read_text().splitlines()]
    for number, entry in enumerate(index):
        data = (TRANSCRIPTS / entry["file"]).read_bytes()
        for copy in copies:
            fresh = _IDS.sub(rb'"\g<1>%dx' % copy, data).replace(b'"call_%dxid"' % copy, b'"call_id"')
            (folder / f"{copy}-{number}.jsonl").write_bytes(
                fresh.replace(b'"timestamp": 17', b'"timestamp": 17%d' % copy)
            )
    return len(copies) * sum(entry["tool_calls"] for entry in index)


def report(name: str, logs: Path, calls: int | None = None, *, has_target: bool = True) -> Measure:
    """Start-up outweighs a small log, so only the large ones are held to the target."""
    found, size = measure(logs), size_mb(logs)
    wrong = f"{found.total['tool_calls']} calls of {calls}" if calls not in (None, found.total["tool_calls"]) else ""
    target = TARGET_MB_PER_SECOND if has_target else None
    harness.figure(f"{name}, {size:.0f} MB", size / found.seconds, "MB/s", at_least=target, wrong=wrong)
    harness.figure("  peak memory", found.peak_mb, "MB")
    return found


def main() -> None:
    largest = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    harness.heading("abreast audit --json, by CPU time, with start-up")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        start_up = measure(save_coding_session(folder / "one.jsonl", 10)).seconds
        harness.figure("start-up, with a log of ten turns", start_up, "s")
        for size in (largest // 10, largest):
            log = save_coding_session(folder / "one.jsonl", size * _TURNS_PER_MB, seed=1, lines_per_file=180)
            report("one made-up log", log, has_target=size == largest)
        log.unlink()
        if TRANSCRIPTS.is_dir():
            few, many = max(1, largest // 62), max(2, largest // 6)
            calls = copy_real_logs(folder, range(few))
            small = report("copies of the real logs", folder, calls, has_target=False)
            calls += copy_real_logs(folder, range(few, many))
            large = report("copies of the real logs", folder, calls)
            harness.figure("memory for ten times the logs", large.peak_mb / small.peak_mb, "x", at_most=1.25)
        else:
            print("  The real logs are not in ../shared, so they are left out.")
    harness.save("audit")


if __name__ == "__main__":
    main()
