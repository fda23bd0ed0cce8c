"""`Peer`: one runtime in its own process, with a scripted model to talk to and every outcome checked."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from abreast.testing import Fail, Request, Say, ScriptedModel, Use
from bench.peers.tools import FILES
from bench.peers.workloads import OLD, noop, one_by_one, paths_in

FRAMEWORKS = ["pydantic-ai", "openai-agents", "langchain", "strands"]
PEERS = [*FRAMEWORKS, "hermes"]
HERMES = "hermes-agent==0.19.0"
HERMES_PYTHONS = ["python3.13", "python3.12", "python3.11"]

_ROOT = Path(__file__).resolve().parents[2]
_QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HERMES_DISABLE_LAZY_INSTALLS": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


@dataclass
class Played:
    """One conversation. Times are in seconds, and CPU time is that of the peer's process."""

    wall: float
    cpu: float
    dispatch_cpu: float
    """The part of `cpu` inside `Dispatcher.run`, for the `abreast` driver."""
    marks: list[tuple[str, float, float]]
    """Each tool's `start` and `end`, with the wall and CPU clocks. A no-op marks only its start."""
    requests: list[float]
    """When each request reached the server, by `time.time()`."""
    wrong: str
    """How the outcome differs from running the calls one by one. Empty if it does not."""

    @property
    def tool_span(self) -> float:
        return self.marks[-1][1] - self.marks[0][1] if self.marks else self.wall

    @property
    def between_requests(self) -> float:
        return self.requests[-1] - self.requests[0] if len(self.requests) > 1 else self.wall


class Peer:
    """A context manager. `name` is a driver in `bench.peers.drivers`, or `module:function` for one elsewhere."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._warmed: set[tuple[str, bool]] = set()

    def __enter__(self) -> Peer:
        python = _python_for(self.name)
        driver = self.name if ":" in self.name else f"bench.peers.drivers:{self.name.replace('-', '_')}"
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="abreast-bench-")))
            (self._folder / FILES).mkdir()
            self._model = stack.enter_context(ScriptedModel(self._reply, record=False))
            self._log = stack.enter_context(tempfile.TemporaryFile("w+"))
            self.launched = time.time()
            self._process = subprocess.Popen(
                [python, "-m", "bench.peers.worker", driver, f"{self._model.url}/v1"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                text=True,
                **_isolated(self._folder),
            )
            stack.enter_context(self._process)
            stack.callback(self._process.kill)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def play(
        self,
        turns: list[list[Use]],
        setting: str = "default",
        *,
        stream: bool = False,
        first_token: float = 0.0,
        warm: bool = True,
    ) -> Played:
        """The model asks for each turn's calls, then ends. `warm` first plays a small conversation, once a setting."""
        if warm and (setting, stream) not in self._warmed:
            self._warmed.add((setting, stream))
            self.play([[noop(0), noop(1)]], setting, stream=stream)
        calls = [call for turn in turns for call in turn]
        for path in paths_in(calls):
            (self._folder / path).write_text(OLD)
        self._replies = [*(Say(calls=turn, delay=first_token) for turn in turns), Say("Done.", delay=first_token)]
        self._requests: list[float] = []
        self._results: list[str] = []
        print(json.dumps([setting, stream]), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            self._log.seek(0)
            raise RuntimeError(f"{self.name} ended early:\n{self._log.read()[-3000:]}")
        report = json.loads(line)
        wrong = report.pop("error") or self._fault(calls, report["marks"])
        return Played(**report, requests=self._requests, wrong=wrong)

    def _reply(self, request: Request) -> Say | Fail:
        # Replies go by count, since some peers trim the history.
        turn = len(self._requests)
        self._requests.append(request.received)
        by_id = {result.id: result.text for result in request.results}
        asked = next((entry.calls for entry in reversed(request.history) if entry.calls), [])
        self._results += [by_id.get(call.id, "") for call in asked]
        return self._replies[turn] if turn < len(self._replies) else Fail(400, "The conversation is over.")

    def _fault(self, calls: list[Use], marks: list[tuple[str, float, float]]) -> str:
        results, files = one_by_one(calls)
        kinds = [kind for kind, *_ in marks]
        if not (kinds.count("start") == len(self._results) == len(calls)):
            return f"{len(calls)} calls, {kinds.count('start')} run, {len(self._results)} results"
        for call, expected, found in zip(calls, results, self._results, strict=True):
            if expected not in found:
                return "stale read" if OLD in found else f"{call.name} gave {found[:60]!r}"
        if any((self._folder / path).read_text() != text for path, text in files.items()):
            return "lost write"
        if calls and calls[-1].name == "publish" and kinds[-2:] != ["start", "end"]:
            return "published before the calls ahead of it had ended"
        return ""


def import_time(name: str, statement: str) -> float:
    """Seconds that a fresh process of this peer's spends on the statement."""
    code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    guard = "from bench.peers.guard import allow_only; allow_only(None)"
    with tempfile.TemporaryDirectory(prefix="abreast-bench-") as folder:
        command = [_python_for(name), "-c", f"{guard}\n{code}"]
        return float(subprocess.check_output(command, text=True, **_isolated(Path(folder))).split()[-1])


def _isolated(folder: Path) -> dict:
    """No keys, no settings of the user's, and no telemetry."""
    homes = dict.fromkeys(["HOME", "HERMES_HOME", "TMPDIR"], str(folder))
    return {"cwd": folder, "env": {"PATH": os.defpath, "LANG": "C.UTF-8", "PYTHONPATH": str(_ROOT), **homes, **_QUIET}}


def _python_for(name: str) -> str:
    """Hermes needs an older Python and clashing pins, so it gets an environment of its own in the user's cache."""
    if name != "hermes":
        return sys.executable
    folder = user_cache_path("abreast-bench") / HERMES.replace("==", "-")
    python, installed = str(folder / "bin" / "python"), folder / "installed"
    if not installed.exists():
        print(f"Installing {HERMES} in {folder}", file=sys.stderr)
        subprocess.run([_older_python(), "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", HERMES], check=True)
        installed.touch()
    return python


def _older_python() -> str:
    for name in filter(shutil.which, HERMES_PYTHONS):
        # A version manager's shim is on the path even when it does not run.
        if subprocess.run([name, "--version"], capture_output=True).returncode == 0:
            return name
    sys.exit(f"{HERMES} needs one of these on the PATH: {', '.join(HERMES_PYTHONS)}.")
