"""A model on loopback that follows a script, and refuses what the providers refuse."""

import json
import re
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from abreast.testing.formats import FORMATS, Format
from abreast.testing.history import Refused, Request
from abreast.testing.offline import read_prompt
from abreast.testing.script import CHARACTERS_PER_TOKEN, Draft, Fail, Json, Pause, Step, as_reply, draft
from abreast.testing.signatures import UNBOUND

Script = Iterable[Step] | Callable[[Request], Step]


class ScriptedModel:
    """Serves all five formats, whole and streamed, while it is open as a context manager.

    A list gives one reply to each accepted request, in turn. A function is called with each `Request`, on the
    connection's own thread. If it raises, the client gets a 400, and the error is raised again on leaving the block.
    """

    def __init__(self, script: Script, *, context_window: int | None = None, record: bool = True) -> None:
        self.requests: list[Request] = []
        """The requests that reached the script, unless `record` is off."""
        self.refusals: list[str] = []
        """Why each request that broke a provider's rule was refused."""
        self._script = script if callable(script) else _in_turn(script)
        self._context_window = context_window
        self._record = record
        self._errors: list[Exception] = []

    def __enter__(self) -> Self:
        self._server = _Server(self)
        self._thread = threading.Thread(target=self._server.accept_until_closed, name="scripted-model", daemon=True)
        self._thread.start()
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        """The base URL for any SDK, with or without `/v1`."""
        return self

    def __exit__(self, *_: object) -> None:
        self._server.closing.set()
        socket.create_connection(self._server.socket.getsockname()).close()  # Wakes the thread that accepts.
        self._thread.join()
        self._server.hang_up()
        if self._errors:
            raise self._errors[0]

    @property
    def env(self) -> dict[str, str]:
        """Environment variables that point every provider's SDK here, with made-up keys."""
        keys = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
        urls = ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"]
        aws = {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
        return dict.fromkeys(keys, "scripted-key") | dict.fromkeys(urls, self.url) | aws

    def _answer(self, request: Request) -> Draft | Fail:
        tokens = len(request.raw) // CHARACTERS_PER_TOKEN
        if self._context_window is not None and tokens > self._context_window:
            return Fail.context_overflow()
        if self._record:
            self.requests.append(request)
        try:
            reply = as_reply(self._script(request))
        except Exception as error:
            self._errors.append(error)
            return Fail(400, f"The script failed: {error!r}")
        if isinstance(reply, Fail):
            return reply
        prefix = list(request.prefixes())[-1] if reply.reasoning else UNBOUND
        return draft(reply, request.model, prefix, tokens)


def _in_turn(steps: Iterable[Step]) -> Callable[[Request], Step]:
    remaining, lock = iter([steps] if isinstance(steps, str) else steps), threading.Lock()

    def script(request: Request) -> Step:
        with lock:
            return next(remaining, Fail(400, "The script has no more replies."))

    return script


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model
        self.closing = threading.Event()
        self._connections: set[socket.socket] = set()

    def server_bind(self) -> None:
        # The base class also looks up the host's name, which can stall.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def accept_until_closed(self) -> None:
        while not self.closing.is_set():
            self.handle_request()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def hang_up(self) -> None:
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client may stop or be killed at any moment.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Stay silent."""

    def do_POST(self) -> None:
        size = int(self.headers.get("Content-Length", 0))
        raw = self.rfile.read(size)
        if len(raw) < size:
            raise ConnectionAbortedError
        path = unquote(urlsplit(self.path).path)
        for name, wire in FORMATS.items():
            if route := re.search(f"{wire.PATH}$", path):
                self._serve(name, wire, route.groupdict(), raw)
                return
        self._send(404, {"error": {"message": f"No format is served at {path}."}})

    def do_GET(self) -> None:
        self._send(404, {"error": {"message": "The scripted model answers only POST."}})

    def _serve(self, name: str, wire: Format, route: Json, raw: bytes) -> None:
        try:
            body = json.loads(raw)
            prompt = read_prompt(wire, body, served=True)
        except (Refused, ValueError) as error:
            self.server.model.refusals.append(str(error))
            self._fail(wire, Fail(400, str(error)))
            return
        asked = route or body
        request = Request(
            **vars(prompt),
            format=name,
            model=asked.get("model", ""),
            stream=bool(asked.get("stream")),
            body=body,
            raw=raw,
            headers={key.lower(): value for key, value in self.headers.items()},
        )
        reply = self.server.model._answer(request)
        if isinstance(reply, Fail):
            self._fail(wire, reply)
        elif request.stream:
            self._stream(wire, reply, request)
        else:
            self._whole(wire, reply)

    def _whole(self, wire: Format, reply: Draft) -> None:
        for pause in reply.say.pauses:
            self._wait(pause)
        if reply.say.end == "broken":
            self.close_connection = True
        elif reply.say.end == "error":
            self._fail(wire, Fail())
        else:
            self._send(200, wire.whole(reply))

    def _stream(self, wire: Format, reply: Draft, request: Request) -> None:
        self._wait(reply.say.delay)
        kind = "application/vnd.amazon.eventstream" if request.format == "bedrock" else "text/event-stream"
        self._open(200, {"Content-Type": kind, "Transfer-Encoding": "chunked"})
        for event in wire.stream(reply, request.body):
            if isinstance(event, dict):
                self.wfile.write(_chunk(wire.frame(event)))
            else:
                self._wait(event)
        self._wait(reply.say.end_delay)
        if reply.say.end == "broken":
            self.close_connection = True
            return
        ending = b"".join(map(wire.frame, wire.ending(reply, request.body)))
        done = b"data: [DONE]\n\n" if request.format == "openai-chat" else b""
        self.wfile.write(_chunk(ending + done) + _chunk(b""))

    def _wait(self, pause: Pause) -> None:
        if callable(pause):
            pause()
        elif pause:
            self.server.closing.wait(pause)

    def _fail(self, wire: Format, fail: Fail) -> None:
        headers = {}
        if fail.retry_after is not None:
            headers = {"Retry-After": f"{fail.retry_after:g}", "x-amz-retry-after": f"{fail.retry_after * 1000:.0f}"}
        self._send(fail.status, wire.error(fail), headers)

    def _send(self, status: int, body: Json, headers: dict[str, str] | None = None) -> None:
        data = json.dumps(body).encode()
        self._open(status, {"Content-Type": "application/json", "Content-Length": str(len(data)), **(headers or {})})
        self.wfile.write(data)

    def _open(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)
