import csv
import json
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from abreast.fanout import Job
from abreast.testing import Say, ScriptedModel, Use
from tests.fanout.support import order_of, report, wait_for

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_desk"


def refunding(request):
    id = order_of(request)
    return Use("look", {"id": id}) if request.turn == 0 else [Use("refund", {"id": id, "amount": 140}), report()]


def test_from_the_price_to_the_last_proposal(commands, stack):
    down = {"003"}
    server = stack.enter_context(ScriptedModel(lambda r: report("aborted") if order_of(r) in down else refunding(r)))
    launch = *commands.launch(server, 4), "--max-tokens", 4000, "--price", "2,10"
    commands.env["OPENAI_API_KEY"] = "sk-never-to-be-stored"
    out, _ = commands.run(*launch, "--dry-run")
    assert "4 items: at most 16,000 tokens, $0.16.\nThese tools can only propose: refund." in out
    assert not server.requests

    first = commands.json(*launch, "--sample", 2, "--ceiling", "refund.amount=300", status=3)
    assert [(row["item"], row["status"]) for row in first["branches"]] == [
        ({"id": "001"}, "ok"),
        ({"id": "003"}, "aborted"),
    ]
    assert first["branches"][0].keys() >= {"item", "status", "coverage", "finding", "confidence", "reason"}
    assert first["projection"]["items"] == 4

    down.clear()
    attached = commands.json("fanout", "--attach", first["job"], status=3)
    assert (len(attached["branches"]), attached["bill"]) == (4, first["bill"])
    out, _ = commands.run("fanout", "--rerun", first["job"], "--output", "rows.csv")
    assert "4 rows: 4 ok, 0 partial, 0 aborted." in out
    assert "on 9 requests" in out
    with open(commands.folder / "rows.csv", encoding="utf-8-sig") as file:
        assert [row["id"] for row in csv.DictReader(file)] == ["001", "002", "003", "004"]

    out, _ = commands.run("apply", first["job"], "--list")
    assert ("4 proposals: 2 ready, 2 held." in out, "a higher --ceiling" in out) == (True, True)
    assert commands.refunds() == []
    applied = commands.json("apply", first["job"], status=3)
    assert [proposal["state"] for proposal in applied["proposals"]] == ["applied", "applied", "held", "held"]
    assert (len(applied["branches"]), sorted(commands.refunds())) == (4, ["001", "002"])
    assert not any(b"never-to-be-stored" in path.read_bytes() for path in commands.folder.glob("jobs.db*"))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--prompt", "{ids}"], "no such column"),
        (["--max-cost", "1"], "price of scripted is unknown"),
        (["--output", "nowhere/rows.csv"], "Cannot write"),
        (["--output", "items.csv"], "would overwrite"),
    ],
)
def test_bad_input_is_one_line_before_any_request(commands, more, cause):
    with ScriptedModel([]) as server:
        out, err = commands.run(*commands.launch(server, 2), *more, status=1)
    assert (out, len(err.splitlines()), server.requests) == ("", 1, [])
    assert cause in err


def test_attaching_does_not_pretend_to_change_a_cap(commands):
    assert "Leave out --max-cost" in commands.run("fanout", "--attach", "abc", "--max-cost", 1, status=1)[1]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_stops_the_job_and_another_signal_leaves_it_for_a_worker(commands, stack, how):
    release = threading.Event()
    server = stack.enter_context(ScriptedModel(lambda _: Say(calls=[report()], delay=release.wait)))
    stack.callback(release.set)
    launcher = commands.start(*commands.launch(server, 12), "--json")
    wait_for(lambda: len(server.requests) == 8)
    launcher.send_signal(how)
    answer = json.loads(launcher.communicate()[0])
    assert ([row["status"] for row in answer["branches"]], launcher.returncode) == (["aborted"] * 12, 128 + how)
    release.set()
    if how == signal.SIGTERM:
        assert len(commands.json("worker", "--until-idle")["branches"]) == 12
    with Job.open(answer["job"], commands.store) as job:
        assert job.counts["ok" if how == signal.SIGTERM else "aborted"] == 12


def test_ctrl_c_while_applying_says_what_may_have_landed(commands, stack):
    id = commands.json(*commands.launch(stack.enter_context(ScriptedModel(refunding)), 3))["job"]
    owner = commands.start("apply", id, "--max-concurrency", 1, HANG_AT="002")
    wait_for(lambda: commands.refunds() == ["001", "002"])
    owner.send_signal(signal.SIGINT)
    assert "3 proposals: 1 applied, 1 ready, 1 interrupted." in owner.communicate()[0]
    assert owner.returncode == 130


def test_three_workers_on_postgres_survive_kills_of_a_worker_the_launcher_and_the_owner(commands, stack, postgres_url):
    commands.store = postgres_url
    gate, pids = threading.Event(), {}

    def script(request):
        if request.turn:
            pids[order_of(request)] = int(request.results[0].text.split()[1])
        return Say(calls=refunding(request), delay=gate.wait) if request.turn else refunding(request)

    server = stack.enter_context(ScriptedModel(script))
    stack.callback(gate.set)
    id = commands.run(*commands.launch(server, 40), "--concurrency", 6, "--lease", 6, "--detach")[0].strip()
    job = stack.enter_context(Job.open(id, postgres_url))
    workers = {worker.pid: worker for worker in (commands.start("worker", "--concurrency", n) for n in (3, 3, 4))}
    seen_running = []

    def state():
        job.refresh()
        seen_running.append(job.state.running)
        return job.state

    wait_for(lambda: len(pids) == 6 and len(state().crew) == 3)
    launcher = commands.start("fanout", "--attach", id)
    wait_for(
        lambda: len(state().crew) == 4 and all(m.running == [] for m in job.state.crew.values() if not m.is_worker)
    )
    assert len(pids) == 6, "the cap holds across all four processes"

    victim = pids["001"]
    orphans = [order for order, pid in pids.items() if pid == victim]
    workers[victim].kill()
    wait_for(lambda: all(pids[order] != victim for order in orphans))
    launcher.kill()
    gate.set()
    wait_for(lambda: state().ended)

    everything = [f"{n:03}" for n in range(1, 41)]
    assert [(row.item["id"], row.status) for row in job.rows()] == [(order, "ok") for order in everything]
    assert (job.counts["ok"], job.state.proposals, max(seen_running)) == (40, 40, 6)
    assert set(pids.values()) <= workers.keys() - {victim}
    assert job.bill.uncounted_tokens > 0

    commands.run("apply", id, "--max-concurrency", 1, status=-signal.SIGKILL, DIE_AT="017")
    proposals = commands.json("apply", id, status=3)["proposals"]
    assert [p["arguments"]["id"] for p in proposals if p["state"] != "applied"] == ["017"]
    assert sorted(commands.refunds()) == everything


@pytest.mark.parametrize("given_in", ["a URL with a key", "the environment"])
def test_a_job_whose_base_url_was_not_stored_goes_to_no_other_server(commands, stack, given_in):
    server, usual = (stack.enter_context(ScriptedModel(refunding)) for _ in range(2))
    launch, again = commands.launch(server, 2), {"OPENAI_BASE_URL": server.url}
    if given_in == "the environment":
        launch = [word for word in launch if word not in ("--base-url", server.url)]
    else:
        launch = [f"{word}?key=secret" if word == server.url else word for word in launch]
    id = commands.run(*launch, "--detach", **again)[0].strip()
    commands.env["OPENAI_BASE_URL"] = usual.url
    for way in (["fanout", "--rerun", id], ["fanout", "--attach", id]):
        assert "Pass --base-url" in commands.run(*way, status=1)[1]
    assert "Pass --base-url" in commands.run("worker", "--until-idle", status=3)[1]
    commands.run("fanout", "--attach", id, **again)
    assert (len(server.requests), usual.requests) == (4, [])


def test_a_stored_base_url_gets_no_other_provider_s_key(commands, stack):
    server, usual = (stack.enter_context(ScriptedModel(refunding)) for _ in range(2))
    id = commands.run(*commands.launch(server, 2), "--detach")[0].strip()
    _, err = commands.run("fanout", "--rerun", id, "--model", "anthropic:other", status=1, **usual.env)
    assert "Pass --base-url" in err
    assert server.requests == usual.requests == []


def test_a_shared_store_directs_nobody_who_did_not_launch_or_trust_its_job(commands, stack, postgres_url, tmp_path):
    commands.store = postgres_url
    server = stack.enter_context(ScriptedModel(refunding))
    id = commands.run(*commands.launch(server, 2), "--detach")[0].strip()
    with open(tmp_path / "shop.py", "a") as tools:
        tools.write("Path(__file__).with_name('loaded').touch()\n")
    commands.env |= {
        "XDG_CONFIG_HOME": str(tmp_path / "someone-else"),
        "OPENAI_BASE_URL": stack.enter_context(ScriptedModel([])).url,
    }
    assert "Pass --base-url" in commands.run("worker", "--until-idle", status=3)[1]
    assert "Pass --tools" in commands.run("fanout", "--rerun", id, "--base-url", server.url, status=1)[1]
    assert (server.requests, (tmp_path / "loaded").exists()) == ([], False)

    commands.run("worker", "--until-idle", "--base-url", server.url, "--tools", "shop.py")
    assert "pass --tools" in commands.run("apply", id, status=3)[0]
    assert commands.refunds() == []
    commands.run("apply", id, "--trust-jobs")
    assert sorted(commands.refunds()) == ["001", "002"]


def test_each_worker_keeps_to_its_own_concurrency(commands, stack, postgres_url):
    commands.store, gate = postgres_url, threading.Event()
    server = stack.enter_context(ScriptedModel(lambda _: Say(calls=[report()], delay=gate.wait)))
    stack.callback(gate.set)
    job = stack.enter_context(Job.open(commands.run(*commands.launch(server, 9), "--detach")[0].strip(), postgres_url))
    for capacity in (1, 3):
        commands.start("worker", "--concurrency", capacity)
    wait_for(lambda: len(server.requests) >= 4)
    job.refresh()
    assert sorted(len(member.running) for member in job.state.crew.values()) == [1, 3]


def run_example(name, folder, *args):
    return subprocess.run(
        [sys.executable, EXAMPLE / name, *args], cwd=folder, check=True, capture_output=True, text=True
    )


def test_the_ticket_example(tmp_path):
    assert "'kind': 'refund', 'amount': 70.0" in run_example("ticket.py", tmp_path, "--latency", "0").stdout


def test_the_flood_example(tmp_path):
    out = run_example("flood.py", tmp_path, "--latency", "0").stdout
    with open(tmp_path / "assessed.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["order_id"] for row in rows] == [f"{n:03}" for n in range(1, 261)]
    reasons = [row["reason"] for row in rows if row["status"] == "aborted"]
    assert [sum(cause in reason for reason in reasons) for cause in ("", "Timed out", "no seller")] == [9, 3, 6]
    assert max(int(row["tokens"]) for row in rows) <= 4000
    assert "Remedies given by branches: 0." in out
    with closing(sqlite3.connect(tmp_path / "desk.db")) as desk:
        assert desk.execute("SELECT count(*), max(amount) <= 150 FROM remedies").fetchone() == (47, 1)
