"""`terminal`: a shell command, run to its end or left running as a job."""

import math
import os
import zlib
from contextlib import ExitStack
from dataclasses import replace

from abreast.core.calls import Arguments, Ask, Output
from abreast.core.effects import Effects
from abreast.core.errors import ToolError
from abreast.dispatch.context import current_call
from abreast.tools.shell import Analysis, Policy, Rules, analyze, environment, find_program
from abreast.tools.workspace.command import Command, Span
from abreast.tools.workspace.jobs import MAX_WAIT_SECONDS, PROCESS, Job, Jobs, name_job
from abreast.tools.workspace.schema import field, parameters

DESCRIPTION = (
    "Run a bash command in the workspace. Each call is a fresh shell with no input: cd and variables do not carry "
    "over. Separate calls that only read run side by side."
)
PARAMETERS = parameters(
    "command",
    command={"type": "string", "minLength": 1},
    timeout=field("number", "Seconds after which it is stopped.", minimum=0.001, maximum=MAX_WAIT_SECONDS),
    background=field("boolean", "Return at once, with a job id. Conflicting writes are skipped until it ends."),
    service=field("boolean", "Like background, for a server or watcher: it holds back no other call."),
)


class Terminal:
    def __init__(self, policy: Policy, rules: Rules | None, jobs: Jobs) -> None:
        self._policy = policy
        self._rules = rules
        self._jobs = jobs

    def effects(self, arguments: Arguments) -> Effects:
        line = arguments["command"]
        effects = self._analyze(line).effects
        if effects.writes or not (arguments.get("background") or arguments.get("service")):
            return effects
        # A job is a side effect even if it only reads: it must not start early, or twice.
        entry = f"terminal-jobs/{zlib.crc32(ascii(line).encode())}"
        return replace(effects, writes=(entry,), reason="it starts a job")

    def permission(self, arguments: Arguments) -> Ask | None:
        return None if self._policy.allow == "all" else self._policy.command(self._analyze(arguments["command"]))

    async def run(
        self, command: str, timeout: float | None = None, background: bool = False, service: bool = False
    ) -> Output:
        analysis = self._analyze(command)
        if background or service:
            return self._start_job(analysis, timeout or math.inf, service)
        with ExitStack() as held:
            running = self._start(analysis, timeout or current_call().dispatcher.timeout, "shell", held)
        try:
            await running.wait()
        finally:
            if not running.ended.done():
                running.stop()
                await running.wait()
        output = running.output()
        if running.stopped and analysis.effects.writes:
            output.status = "interrupted"
        return output

    def _start_job(self, analysis: Analysis, timeout: float, service: bool) -> Output:
        call = current_call()
        self._jobs.check_room(call.conversation)
        job_id, title = name_job(analysis.command)
        with ExitStack() as held:
            if not service:
                held.callback(call.linger(f"the background {title}", analysis.effects, exempt=(PROCESS,)))
            command = self._start(analysis, timeout, "daemons" if service else "session", held)
            self._jobs.add(Job(job_id, title, call.conversation, command))
        how = "Use process to see how it ends." if call.conversation is None else "Its end will be reported to you."
        return Output(f"Started {job_id}. {how}", value={"id": job_id})

    def _start(self, analysis: Analysis, timeout: float, span: Span, held: ExitStack) -> Command:
        """If the command starts, it takes over what is `held`, and lets go of it as it ends."""
        root = self._policy.root
        bash = find_program("bash", root) if os.name == "posix" else None
        if bash is None:
            raise ToolError("terminal needs bash on PATH, on Linux or macOS. The file tools work without it.")
        call = current_call()
        variables = held.enter_context(environment(analysis, root))
        log = call.spills.writer(call.conversation)
        command = Command(bash, analysis.command, root, variables, log, may_detach=not analysis.guarded)
        command.attend(timeout, span, on_end=held.pop_all().close)
        return command

    def _analyze(self, line: str) -> Analysis:
        return analyze(line, self._policy.root, self._rules)
