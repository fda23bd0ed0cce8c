"""abreast's own runs, which record each call's effects and exact times."""

from collections.abc import Iterator

from abreast.agent.run import Run, Step
from abreast.agent.store import APPLICATION_ID, Store, StoreError
from abreast.audit.log import Log, LoggedCall, LoggedTurn
from abreast.core.calls import Call
from abreast.core.errors import InputError


def read_store(file: str, header: bytes) -> Iterator[Log]:
    # Checked before it is opened, since a store would set up an empty database as its own.
    if int.from_bytes(header[68:72]) != APPLICATION_ID:
        raise InputError(f"{file} is another program's database, not an abreast store.")
    try:
        with Store(file) as store:
            if not (summaries := store.runs()):
                raise InputError(f"The store {file} holds no runs.")
            for summary in reversed(summaries):
                yield log_of(store.load(summary.id), f"{file}#{summary.id}")
    except StoreError as error:
        raise InputError(str(error)) from None


def log_of(run: Run, name: str) -> Log:
    log = Log(name, "abreast", unit="step")
    prompts: list[str] = []
    for place, step in enumerate(run.steps, 1):
        if step.kind == "reply":
            turn = LoggedTurn(
                place,
                prompt="\n".join(prompts) if prompts else None,
                context="" if log.turns else run.system,
                text=step.text,
                calls=[_call(step, position, call) for position, call in enumerate(step.calls)],
                began=step.at,
                ended=step.at + step.model_seconds,
                usage=step.usage,
                model=run.model,
                aborted=step.stop_reason in ("error", "stopped"),
            )
            log.turns.append(turn)
            prompts = []
        elif step.kind in ("user", "compaction"):
            prompts.append(step.text)
    return log


def _call(step: Step, position: int, call: Call) -> LoggedCall:
    logged = LoggedCall(call.name, call.arguments, call.id, effects=call.effects)
    if result := step.results.get(position):
        logged.result, logged.failed, logged.running = result.text, result.status != "ok", result.lingers
        logged.issued, logged.ended = step.at + result.started, step.at + result.finished
        logged.reported = result.finished - result.started
    return logged
