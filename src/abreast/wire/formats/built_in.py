"""The Responses API's built-in tools that the client must answer, each in a shape of its own."""

from collections.abc import Sequence

from abreast.wire.data import Data
from abreast.wire.formats.content import NO_RESULT
from abreast.wire.reply import Message

# The answer to a computer call has no room for text, and must hold an image: one clear pixel.
_NO_SCREENSHOT = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
)


def answers_owed(items: Sequence[Message]) -> dict[int, Message]:
    owed: dict[int, Message] = {}
    latest: dict[object, int] = {}
    for at, item in enumerate(items):
        kind = item.get("type")
        if kind in (None, "message", "function_call", "function_call_output"):
            continue
        if answer := _absence(item):
            owed[at] = answer
            latest[answer["type"], _key(answer)] = at
        else:
            owed.pop(latest.get((kind, _key(item)), -1), None)
    return owed


def _key(answer: Data) -> object:
    return answer.get("approval_request_id") or answer.get("call_id") or answer.get("id")


def _absence(item: Data) -> Data | None:
    kind, id = item["type"], item.get("call_id")
    head = {"type": f"{kind}_output", "call_id": id}
    if kind == "shell_call" and (item.get("environment") or {}).get("type", "local") == "local":
        return {**head, "output": [{"stdout": "", "stderr": NO_RESULT, "outcome": {"type": "timeout"}}]}
    if kind == "local_shell_call":
        return {**head, "output": NO_RESULT}
    if kind == "apply_patch_call":
        return {**head, "status": "failed", "output": NO_RESULT}
    if kind == "computer_call":
        return {**head, "status": "incomplete", "output": {"type": "computer_screenshot", "image_url": _NO_SCREENSHOT}}
    if kind == "tool_search_call" and item.get("execution") == "client":
        return {"type": "tool_search_output", "call_id": id, "execution": "client", "status": "incomplete", "tools": []}
    if kind == "mcp_approval_request":
        return {"type": "mcp_approval_response", "approval_request_id": item.get("id"), "approve": False}
    return None
