"""The agent: model clients, the loop and the store."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
