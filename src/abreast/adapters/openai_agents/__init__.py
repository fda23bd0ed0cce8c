"""For the OpenAI Agents SDK: `agent = Abreast(effects={...}).wrap(agent)`."""

from abreast.adapters.openai_agents.wrapper import Abreast
from abreast.adapters.timeline import Timeline

__all__ = ["Abreast", "Timeline"]
