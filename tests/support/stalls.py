"""Clients that stop halfway."""

import json
import socket
from contextlib import contextmanager, suppress

import httpx

ENDLESS = {"messages": [{"role": "user", "content": "Go on"}], "max_tokens": 4000, "logit_bias": {"2": -100}}


def raw_request(api, path, body):
    payload, key = json.dumps(body), api.http.headers.get("x-api-key", "none")
    headers = (
        f"Host: x\r\nX-Api-Key: {key}\r\nContent-Type: application/json\r\nContent-Length: {len(payload)}"
    )
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{payload}".encode()


@contextmanager
def connected(api, sent=b""):
    url = httpx.URL(api.url)
    with socket.socket() as connection:
        connection.settimeout(60)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect((url.host, url.port))
        connection.sendall(sent)
        yield connection


def pending(api, path, body):
    """A request whose client reads nothing, and leaves at the end of the block."""
    return connected(api, raw_request(api, path, body))


def read_to_end(connection):
    received = b""
    with suppress(ConnectionResetError):
        while part := connection.recv(1 << 16):
            received += part
    return received
