"""A scripted model for tests: a strict loopback server, and the same replies and checks with no server."""

from abreast.testing.history import Refused, Request
from abreast.testing.offline import check_history, events, response
from abreast.testing.script import Fail, Say, Use
from abreast.testing.server import ScriptedModel

__all__ = ["Fail", "Refused", "Request", "Say", "ScriptedModel", "Use", "check_history", "events", "response"]
