"""Two edits to one file in one turn: LangChain loses one, until it is given the middleware."""
# No key is needed, only: pip install 'abreast[langchain]' langchain-openai

import time
from pathlib import Path
from tempfile import mkdtemp

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from abreast.adapters.langchain import Abreast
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
        model = ChatOpenAI(model="scripted", base_url=server.url, api_key="none")
        create_agent(model, [append], middleware=[cure] if cured else []).invoke({"messages": "Add A, then B."})
    print("with abreast:" if cured else "alone:", notes.read_text())
