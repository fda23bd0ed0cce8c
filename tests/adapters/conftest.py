import asyncio
import json
from contextlib import ExitStack

import pytest

from abreast.testing import ScriptedModel, Use
from tests.adapters.frameworks import ALL, Setup


class Stage:
    """An agent whose model asks for the calls named in the prompt, in one turn, and then ends."""

    def __init__(self, stack, framework):
        self.framework = framework
        self.turns = {}
        self.results = {}
        self.model = stack.enter_context(ScriptedModel(self.reply))

    def build(self, tools, options, **settings):
        self.setup = Setup(self.model.url, tools, options, **settings)
        self.run = self.framework(self.setup)
        return self

    def reply(self, request):
        name = request.user_texts[0]
        if request.turn:
            by_id = {result.id: result.text for result in request.results}
            asked = [entry for entry in request.history if entry.calls][-1].calls
            self.results[name] = [by_id[call.id] for call in asked]
        turns = self.turns[name]
        if request.turn == len(turns):
            return "Done."
        turn = turns[request.turn]
        return turn(self.results[name]) if callable(turn) else turn

    async def play(self, *turns, decide=None):
        """The results of the last turn. A turn may be a function of the results before it."""
        name = json.dumps(len(self.turns))
        self.turns[name] = turns
        await asyncio.wait_for(self.run(name, decide), 15)
        assert not self.model.refusals
        return self.results[name]


def use(name, **arguments):
    return Use(name, arguments)


@pytest.fixture(params=ALL, ids=lambda framework: framework.__name__)
def framework(request):
    return request.param


@pytest.fixture
def stage(framework, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield Stage(stack, framework)
