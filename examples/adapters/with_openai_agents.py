"""Two edits to one file in one turn: the OpenAI Agents SDK loses one, until the agent is wrapped."""
# No key is needed, only: pip install 'abreast[openai-agents]'

import time
from pathlib import Path
from tempfile import mkdtemp

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

from abreast.adapters.openai_agents import Abreast
from abreast.testing import ScriptedModel, Use


def append(path: str, text: str) -> str:
    """Add text to the end of a file."""
    before = Path(path).read_text()
    time.sleep(0.2)
    return f"{Path(path).write_text(before + text)} characters"


cure = Abreast(effects={"append": {"writes": "file:{path}"}})
for cured in (False, True):
    (notes := Path(mkdtemp(), "notes.txt")).touch()
    with ScriptedModel([[Use("append", {"path": str(notes), "text": text}) for text in "AB"], "Done."]) as server:
        model = OpenAIResponsesModel("scripted", AsyncOpenAI(base_url=server.url, api_key="none"))
        agent = Agent("editor", model=model, tools=[function_tool(append)])
        Runner.run_sync(cure.wrap(agent) if cured else agent, "Add A, B.", run_config=RunConfig(tracing_disabled=True))
    print("with abreast:" if cured else "alone:", notes.read_text())
