"""The agent: model clients, the loop and the store."""

from typing import TYPE_CHECKING

from abreast.core.lazy import export_lazily

if TYPE_CHECKING:
    from abreast.agent.active import ActiveRun as ActiveRun
    from abreast.agent.active import current_run as current_run
    from abreast.agent.agent import Agent as Agent
    from abreast.agent.failures import ModelError as ModelError
    from abreast.agent.limits import Limits as Limits
    from abreast.agent.model import Model as Model
    from abreast.agent.prices import Price as Price
    from abreast.agent.run import Run as Run
    from abreast.agent.store import Store as Store
    from abreast.agent.store import StoreError as StoreError

# Loaded on first use, so that reading a store or a price does not load the loop.
_HOMES = {
    "ActiveRun": "active",
    "Agent": "agent",
    "Limits": "limits",
    "Model": "model",
    "ModelError": "failures",
    "Price": "prices",
    "Run": "run",
    "Store": "store",
    "StoreError": "store",
    "current_run": "active",
}
export_lazily(globals(), _HOMES)
