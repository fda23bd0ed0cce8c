"""The adapters rely on when each framework calls its hooks, so they refuse versions that may differ."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from abreast.core.errors import MissingExtraError, needs_extra

SUPPORTED = {
    "pydantic-ai": ("pydantic-ai-slim", (2, 85), 3),
    "langchain": ("langchain", (1, 7), 2),
    "openai-agents": ("openai-agents", (0, 30), 1),
    "strands": ("strands-agents", (1, 72), 2),
}
"""For each extra: its package, the oldest version, and the first major version that is too new."""


@contextmanager
def framework(extra: str) -> Iterator[None]:
    """Wrap the imports of a framework."""
    package, oldest, too_new = SUPPORTED[extra]
    with needs_extra(extra):
        installed = version(package)
        if not oldest <= tuple(map(int, re.findall(r"\d+", installed)[:2])) < (too_new,):
            wanted = f"{package}>={oldest[0]}.{oldest[1]},<{too_new}"
            raise MissingExtraError(f"This adapter does not support {package} {installed}. Run: pip install '{wanted}'")
        yield
