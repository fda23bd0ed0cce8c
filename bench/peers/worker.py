"""A peer's process: plays one conversation for each line of its input, and reports what it cost."""

import asyncio
import json
import os
import pkgutil
import sys
from functools import cache, partial
from urllib.parse import urlsplit

from bench.harness import timed
from bench.peers import drivers, tools
from bench.peers.guard import allow_only


async def serve(driver: str, url: str) -> None:
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Some peers print as they go.
    set_up = cache(partial(pkgutil.resolve_name(driver), url))
    for line in sys.stdin:
        converse = set_up(*json.loads(line))()
        tools.marks.clear()
        drivers.dispatch_cpu.clear()
        error = ""
        with timed() as timing:
            try:
                await converse()
            except Exception as failure:
                error = f"{type(failure).__name__}: {failure}"[:200]
        report = {**vars(timing), "marks": tools.marks, "dispatch_cpu": sum(drivers.dispatch_cpu), "error": error}
        print(json.dumps(report), file=reports)


if __name__ == "__main__":
    allow_only(urlsplit(sys.argv[2]).port)
    asyncio.run(serve(*sys.argv[1:]))
