"""kill -9 at 200 random moments, 40 in each format, each followed by a resume that may be killed in its turn."""

import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter

import pytest

from abreast.agent import Store
from abreast.testing import Say, ScriptedModel, Use

KILLS = 40
TURNS = 5

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")


def script(request):
    if request.turn == TURNS:
        return "done"
    a, b, c, d = (f"{request.turn}{letter}" for letter in "abcd")
    reads = [Use("get", {"key": key}) for key in "xy"]
    writes = [Use("put", {"key": key, "name": name}) for key, name in (("x", a), ("y", b), ("x", c))]
    return Say("Next.", [reads[0], *writes, reads[1], Use("publish", {"name": d})], reasoning="hm")


def stored_results(folder):
    with Store(folder / "runs.db") as store:
        runs = [store.load(summary.id) for summary in store.runs()]
    assert len(runs) <= 1
    return {call.id: (call, result) for run in runs for turn in run.turns for call, result in turn.outcomes}


def check(folder, kept, last_request):
    """Returns how many calls were reported as interrupted."""
    ledger = Counter((folder / "ledger").read_text().splitlines())
    assert all(count == 1 for line, count in ledger.items() if line.startswith("wrote")), "a write ran twice"
    final = stored_results(folder)
    sent = {result.id: result.text for entry in last_request.history for result in entry.results}
    assert len(final) == len(sent) == TURNS * 6
    for id, (_, result) in kept.items():
        assert final[id][1].text == result.text, "a finished result was lost"
    for id, (call, result) in final.items():
        assert result.text in sent[id]
        if name := call.arguments.get("name"):
            wrote, finished = f"wrote {name}" in ledger, f"finished {name}" in ledger
            allowed = {"ok": wrote, "skipped": not wrote, "interrupted": not finished}
            assert allowed[result.status], (call, result)
        else:
            assert result.status == "ok", "a read was not repeated"
    return sum(result.status == "interrupted" for _, result in final.values())


def test_kill_and_resume(format, tmp_path):
    chance = random.Random(format)
    with ScriptedModel(script) as server:
        command = [sys.executable, "-m", "tests.agent.victim", server.url, format]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as victim:

            def sit(folder, delay):
                print(json.dumps([str(folder), delay]), file=victim.stdin, flush=True)
                code, seconds = json.loads(victim.stdout.readline())
                assert code in (0, -signal.SIGKILL)
                return code != 0, seconds

            _, whole_run = sit(tmp_path, 60)
            kills = interrupted = 0
            while kills < KILLS:
                folder = tmp_path / f"{kills}-{chance.random()}"
                folder.mkdir()
                kept, killed = {}, True
                while killed:
                    killed, seconds = sit(folder, chance.uniform(0, whole_run * 0.8) if kills < KILLS else 60)
                    if not (killed or kept):
                        whole_run = seconds
                    kills += killed
                    kept = stored_results(folder) | kept
                interrupted += check(folder, kept, server.requests[-1])
    assert server.refusals == []
    assert interrupted, "no kill landed in a write, so the test proved little"
