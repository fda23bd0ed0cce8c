"""Keeps a peer from looking for updates, prices or model lists while it is measured."""

import sys

_HOST = "127.0.0.1"


def allow_only(port: int | None) -> None:
    """Refuse, in this process, every look-up and connection but those to this port on loopback."""

    def check(event: str, arguments: tuple) -> None:
        if event in ("socket.getaddrinfo", "socket.gethostbyname"):
            allowed = arguments[0] in (_HOST, _HOST.encode())
        elif event in ("socket.connect", "socket.sendto"):
            allowed = arguments[1] == (_HOST, port)
        else:
            return
        if not allowed:
            raise OSError("The benchmark allows only its own server.")

    sys.addaudithook(check)
