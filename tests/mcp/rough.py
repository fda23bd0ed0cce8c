"""An MCP server of the handshake era, with no SDK, whose arguments name its faults. It logs as desk.py does."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

faults = sys.argv[1:]
OBJECT = {"type": "object", "properties": {}}
READ = {"inputSchema": OBJECT, "annotations": {"readOnlyHint": True}}
tools = [{"name": name, **READ} for name in ("one", "two", "three", "slow", "refuse")]
tools += [{"name": "grow", "inputSchema": OBJECT}]
tools += [{"name": "misfit", "inputSchema": OBJECT, "outputSchema": {"type": "object", "required": ["id"]}}]
if "broken" in faults:
    tools += [
        {"name": "no_schema"},
        {"name": "bad_type", "inputSchema": {"type": "object", "properties": {"a": {"type": "strng"}}}},
        {"name": "dangling", "inputSchema": {"type": "object", "properties": {"a": {"$ref": "#/$defs/gone"}}}},
        {"name": "untyped", "inputSchema": {}},
        {"name": "one", **READ},
    ]
writing = threading.Lock()
slow_calls = []


def log(event, pid=None):
    with open(os.environ["DESK_LOG"], "a") as file:
        file.write(json.dumps({"event": event, "pid": pid or os.getpid()}) + "\n")


def send(**message):
    if "2026" in faults and "result" in message:
        message["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    with writing:
        if "noisy" in faults:
            sys.stdout.buffer.write(b"\x1b[32mlistening\xff...\n\nand no line end ")
        sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        sys.stdout.buffer.flush()


def text(id, words):
    send(id=id, result={"content": [{"type": "text", "text": words}]})


def finish_slow(id):
    slow_calls.remove(id)
    text(id, "slow")


def call(id, name):
    log(name)
    if name == "slow":
        slow_calls.append(id)
        if len(slow_calls) > 1:
            writing.acquire()  # Two at once deadlock it for good.
        threading.Timer(0.2, finish_slow, [id]).start()
    elif name == "two" and "dies" in faults:
        os._exit(1)
    elif name == "two" and "long" in faults:
        text(id, "x" * 65_000_000)
    elif "deep" in faults and name != "one":
        result = {"content": [], "structuredContent": json.loads('{"id":' * 300 + "1" + "}" * 300)}
        send(id=id, result=result) if "first" in faults else send(result=result, id=id)
    elif name == "three":
        text(id, "cut \ud83d")
    elif name == "refuse":
        send(id=id, error={"code": -32000, "message": "not today"})
    else:
        if name == "grow":
            tools.append({"name": "sprout", **READ})
            send(method="notifications/tools/list_changed")
        text(id, name)


def page(cursor):
    start = int(cursor or 0)
    following = {"nextCursor": "2" if "circular" in faults else str(start + 2)} if start + 2 < len(tools) else {}
    return {"tools": tools[start : start + 2], **following}


log("start")
if "spawns" in faults:  # The child holds this server's pipes.
    log("child", subprocess.Popen(["sleep", "120"]).pid)
if "exits" in faults:
    sys.exit(f"Error: the token {os.environ.get('TOKEN')} has expired")
if "hangs" in faults:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(120)
if "meets" in faults:
    while open(os.environ["DESK_LOG"]).read().count("start") < 3:  # noqa: SIM115
        time.sleep(0.01)
for number, line in enumerate(sys.stdin):
    request = json.loads(line)
    if "noisy" in faults:
        print("received", line, flush=True)
    method, params = request["method"], request.get("params") or {}
    if method == "initialize" and "2026" in faults:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
    elif method == "server/discover" and "2026" in faults:
        send(id=request["id"], result={"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
    elif method == "initialize":
        about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "rough", "version": "1"}}
        send(id=request["id"], result={"protocolVersion": "2025-06-18", **about})
    elif number == 0:
        sys.exit("Error: expected initialize")  # As servers on some older SDKs do.
    elif method == "tools/list":
        send(id=request["id"], result=page(params.get("cursor")))
    elif method == "tools/call":
        call(request["id"], params["name"])
os._exit(0)
