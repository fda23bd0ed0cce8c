"""Names that a package loads on first use, so that a program pays only for the layers that it touches."""

from importlib import import_module
from typing import Any


def export_lazily(namespace: dict[str, Any], homes: dict[str, str]) -> None:
    """`namespace` is the package's `globals()`, and `homes` gives each name's module, relative to the package."""
    package = namespace["__name__"]

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = namespace[name] = getattr(import_module(f"{package}.{homes[name]}"), name)
        return value

    namespace.update(__all__=list(homes), __getattr__=load, __dir__=lambda: list({*namespace, *homes}))
