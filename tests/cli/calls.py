from abreast.testing import Use

HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b1m\u202eb\rc"

ORDER_TOOLS = '''
import os
from abreast import tool

print("loading")

@tool(reads="orders/{id}")
def get_order(id: int) -> dict:
    """Look an order up."""
    print("looking")
    os.system("echo child")
    return {"id": id}

@tool(writes="orders/{id}")
def refund(id: int) -> str:
    """Refund an order."""
    return "refunded"
'''


def shell(command):
    return Use("terminal", {"command": command})


def read(path):
    return Use("read_file", {"path": path})


def write(path, content="new\n"):
    return Use("write_file", {"path": path, "content": content})


def patch(path, old, new):
    return Use("patch", {"path": path, "old_string": old, "new_string": new})


def statuses(answer):
    return [result["status"] for result in answer["results"]]


def is_inert(text):
    return not any(piece in text for piece in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\u202e", "b\rc"))


def model_options(server, format="openai-chat"):
    return "--model", f"{format}:scripted", "--base-url", server.url
