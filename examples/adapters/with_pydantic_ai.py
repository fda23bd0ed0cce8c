"""Two edits to one file in one turn: pydantic-ai loses one, until it is given the capability."""
# No key is needed, only: pip install 'abreast[pydantic-ai,openai]'

import time
from pathlib import Path
from tempfile import mkdtemp

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from abreast.adapters.pydantic_ai import Abreast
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
        model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=server.url, api_key="none"))
        Agent(model, tools=[append], capabilities=[cure] if cured else []).run_sync("Add A, then B.")
    print("with abreast:" if cured else "alone:", notes.read_text())
