"""Runs the benchmarks one after another, and redraws the README's chart: `python -m bench [TOPIC...]`."""

import subprocess
import sys

from bench import chart

TOPICS = ["dispatch", "shell", "agent", "adapters", "wire", "output", "mcp", "fanout", "audit", "replay", "startup"]


def main() -> None:
    topics = sys.argv[1:] or TOPICS
    # A process each, so that one topic's imports and garbage do not weigh on the next.
    failed = [topic for topic in topics if subprocess.run([sys.executable, "-m", f"bench.{topic}"]).returncode]
    if "dispatch" in topics and "dispatch" not in failed:
        chart.draw()
    if failed:
        sys.exit(f"These did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
