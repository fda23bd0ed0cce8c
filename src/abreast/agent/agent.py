"""`Agent`: a model, a dispatcher, and the settings of the loop between them."""

import asyncio
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypedDict, Unpack

from abreast.agent.active import ActiveRun, Listener
from abreast.agent.answer import Answer
from abreast.agent.clarify import Asker, clarify_tool
from abreast.agent.encoding import encode
from abreast.agent.limits import Limits, Meter
from abreast.agent.model import Model
from abreast.agent.run import Run
from abreast.agent.sitting import AroundRequest
from abreast.agent.store import Store
from abreast.core.errors import InputError
from abreast.core.tools import ToolLike
from abreast.dispatch.dispatcher import Dispatcher
from abreast.dispatch.threads import run_blocking


class RunOptions(TypedDict, total=False):
    limits: Limits | None
    """In place of the agent's."""
    on_event: Listener | None
    """Called as each event happens. If it raises, the run stops and awaiting it raises the same."""
    meta: Mapping[str, Any] | None
    """JSON data to keep with the run."""


class Agent:
    """Runs tasks. It holds no run's state, so one may serve many at once.

    Args:
        model: `FORMAT:NAME`, or a `Model` for more settings.
        dispatcher: Or just the tools.
        base_url: A compatible server.
        client: Your own SDK client.
        system: The system prompt.
        guidance: Whether to teach the model to batch: `dispatcher.guidance`, and a reminder after single reads.
        output: The type of the final answer, or a `Tool` whose call ends the run. By default it is text.
        store: A `Store` or its path. Without one, a run lives only in memory.
        limits: For each sitting.
        ask: Puts a question to a person. The `clarify` tool is offered only if this is given.
        around_request: Makes an async context manager for each try at a model request.
    """

    def __init__(
        self,
        model: str | Model,
        dispatcher: Dispatcher | ToolLike = (),
        *,
        base_url: str | None = None,
        client: Any = None,
        system: str = "",
        guidance: bool = True,
        output: Any = None,
        store: Store | str | os.PathLike[str] | None = None,
        limits: Limits | None = None,
        ask: Asker | None = None,
        around_request: AroundRequest | None = None,
    ) -> None:
        if isinstance(model, Model) and (base_url or client):
            raise InputError("A Model has its own base URL and client. Pass them to Model(...).")
        self.model = model if isinstance(model, Model) else Model(model, base_url=base_url, client=client)
        self.answer = None if output is None or output is str else Answer(output)
        self.dispatcher = dispatcher if isinstance(dispatcher, Dispatcher) else Dispatcher(dispatcher)
        if own := [*([self.answer.tool] if self.answer else []), *([clarify_tool(ask)] if ask else [])]:
            # They go first, where a long list of tools cannot push them behind `tool_search`.
            self.dispatcher = self.dispatcher.derive([own, self.dispatcher.listed], defer=self.dispatcher.defer)
        self.guidance = guidance
        self.store = store if store is None or isinstance(store, Store) else Store(store)
        self.limits = limits or Limits()
        self.around_request = around_request
        self._instructions = system

    @cached_property
    def schemas(self) -> list[dict[str, Any]]:
        return self.dispatcher.schemas(self.model.format)

    @property
    def system(self) -> str:
        guidance = self.dispatcher.guidance if self.guidance and self.schemas else ""
        return "\n\n".join(filter(None, [self._instructions, guidance]))

    async def run(self, task: str, **options: Unpack[RunOptions]) -> Run:
        """Run a task to its end or to a limit. Raises `ModelError`, whose `run` can be resumed, if the model fails."""
        return await self.start(task, **options)

    async def resume(self, run: Run | str, message: str | None = None, **options: Unpack[RunOptions]) -> Run:
        """Go on with a run, however it ended, or follow it up with a message. An id needs a store."""
        return await self.start(message, resume=run, **options)

    def run_sync(self, task: str, **options: Unpack[RunOptions]) -> Run:
        return run_blocking(self.run(task, **options))

    def resume_sync(self, run: Run | str, message: str | None = None, **options: Unpack[RunOptions]) -> Run:
        return run_blocking(self.resume(run, message, **options))

    def start(
        self, message: str | None = None, *, resume: Run | str | None = None, **options: Unpack[RunOptions]
    ) -> ActiveRun:
        """Begin on the running loop: a new run with `message` as its task, or the run to `resume`."""
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"A run has no option {min(unknown)!r}.")
        if (message is not None or resume is None) and not (isinstance(message, str) and message.strip()):
            raise InputError(f"A task or message must be some text, not {message!r:.80}.")
        meter = Meter(options.get("limits") or self.limits, self.model)
        meta = dict(options.get("meta") or {})
        encode(meta)  # So that a mistake in it is raised here, and not taken for a fault of the store.
        asyncio.get_running_loop()  # Likewise, before the run is claimed.
        if resume is None:
            run, message = Run(os.urandom(6).hex(), message or "", self.model.spec), None
        else:
            run = self._take_over(resume)
        run.model, run.server = self.model.spec, self.model.host
        run.meta |= meta
        return ActiveRun(self, run, message, meter, options.get("on_event"))

    def _take_over(self, run: Run | str) -> Run:
        id = run if isinstance(run, str) else run.id
        if self.store and (isinstance(run, str) or run.steps):
            run = self.store.claim(id, self.model.keys)
        elif isinstance(run, str):
            raise InputError(f"Run {id} cannot be found without a store. Pass store= to the agent.")
        elif run.status == "running":
            raise InputError(f"Run {id} is already running. Await it, or stop it first.")
        try:
            if run.format != self.model.format:
                raise InputError(f"Run {id} is in the {run.format} format. Resume it with a model such as {run.model}.")
            self.model.check_follows(run.server, f"Run {id}")
        except InputError:
            if self.store:
                self.store.release(run)
            raise
        return run
