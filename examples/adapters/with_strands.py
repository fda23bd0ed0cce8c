"""Two edits to one file in one turn: Strands loses one, until it is given the plugin."""
# No key is needed, only: pip install 'abreast[strands,openai]'

import time
from pathlib import Path
from tempfile import mkdtemp

from strands import Agent, tool
from strands.models.openai import OpenAIModel

from abreast.adapters.strands import Abreast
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
        model = OpenAIModel(model_id="scripted", client_args={"base_url": server.url, "api_key": "none"})
        Agent(model, tools=[tool(append)], plugins=[cure] if cured else [], callback_handler=None)("Add A, then B.")
    print("with abreast:" if cured else "alone:", notes.read_text())
