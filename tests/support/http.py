"""Calls a server's HTTP port, politely or by raw bytes."""

import http.client
import json
import socket
from dataclasses import dataclass

from tests.support.binary import serve


def serve_http(models, *arguments, **options):
    return serve(models, "--http", "127.0.0.1:0", *arguments, **options)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def of(cls, response):
        return cls(response.status, response.headers, response.read())

    @property
    def json(self):
        def refuse(word):
            raise ValueError(f"{word} is not JSON")

        return json.loads(self.body, parse_constant=refuse)

    @property
    def ok(self):
        """Its JSON, if it succeeded."""
        assert self.status == 200, self.body
        return self.json


def call(address, path, body=None, headers=None, verb=None, tls=None):
    """A body that is neither bytes nor text is sent as JSON."""
    address = getattr(address, "http_address", address)
    if body is not None and not isinstance(body, bytes | str):
        body, headers = json.dumps(body), {"Content-Type": "application/json"} | (headers or {})
    options = {"context": tls} if tls else {}
    kind = http.client.HTTPSConnection if tls else http.client.HTTPConnection
    connection = kind(address, timeout=60, **options)
    try:
        body = body.encode() if isinstance(body, str) else body
        connection.request(verb or ("GET" if body is None else "POST"), path, body, headers or {})
        return Reply.of(connection.getresponse())
    finally:
        connection.close()


def dial(server, sent=b""):
    host, port = server.http_address.split(":")
    connection = socket.create_connection((host, port), timeout=30)
    connection.sendall(sent)
    return connection


def receive(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return Reply.of(response)


def head(path, length, more=""):
    headers = f"Host: localhost\r\nContent-Length: {length}\r\n{more}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n".encode()
