"""The agent: model clients, the loop and the store."""

lazy from abreast.agent.active import ActiveRun, current_run
lazy from abreast.agent.agent import Agent
lazy from abreast.agent.failures import ModelError
lazy from abreast.agent.limits import Limits
lazy from abreast.agent.model import Model
lazy from abreast.agent.prices import Price
lazy from abreast.agent.run import Run
lazy from abreast.agent.store import Store, StoreError

__all__ = ["ActiveRun", "Agent", "Limits", "Model", "ModelError", "Price", "Run", "Store", "StoreError", "current_run"]
