"""Drop-ins for agent frameworks: `pydantic_ai`, `langchain`, `openai_agents` and `strands`, each with an `Abreast`."""
