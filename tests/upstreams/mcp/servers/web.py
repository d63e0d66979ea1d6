"""The plain server over HTTP, in a thread, with faults on request and an OAuth server beside it."""

import json
import queue
import secrets
import socket
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.threaded_server import ThreadedServer
from tests.upstreams.mcp.servers.plain import Plain


class Web(ThreadedServer):
    """`style` is how it answers: "json" or "stream" for streamable HTTP, "sse" for the older transport.

    With "get", calls are accepted with 202 and answered on the GET stream.
    """

    def __init__(self, style="json", port=0, oauth=False):
        super().__init__(port, Handler)
        self.style, self.oauth = style, oauth
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.plain = Plain()
        self.session = secrets.token_hex(4)
        self.outbox = queue.Queue()
        self.seen, self.calls = [], []
        self.faults = []
        """What the next calls get instead of an answer: (status, headers, body), or "cut"."""
        self.busy = {}
        """The same for other methods, by name."""
        self.tokens, self.refresh_faults, self.lifetime = {}, [], 3600
        self.forgotten = (404,)
        """The answer to a session that it does not know."""
        self.client = None
        """The Authorization header of its one client. With one, no other can register."""
        self.metadata, self.callback, self.authorizations, self.grants = {}, {}, [], []

    def __exit__(self, *_):
        super().__exit__()
        self.outbox.put(None)

    def handle_error(self, request, client_address):
        """A client that hangs up is part of the tests."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def setup(self):
        super().setup()
        self.server.sockets.append(self.connection)

    def reply(self, status, headers=(), body=b""):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        web = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = urlsplit(self.path).path
        web.seen.append((self.command, path, self.headers.get("Authorization")))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if path == "/old":
            self.reply(307, {"Location": "/mcp"})
        elif path not in ("/mcp", "/messages"):
            self.authorization_server(path, body)
        elif web.oauth and web.tokens.get(token, 0) < time.time():
            self.reply(401, {"WWW-Authenticate": f'Bearer resource_metadata="{web.origin}/resource"'})
        elif web.style in ("sse", "get") and (self.command, path) == ("GET", "/mcp"):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            if web.style == "sse":
                self.wfile.write(b"event: endpoint\ndata: /messages?%b\n\n" % web.session.encode())
            while data := web.outbox.get():
                self.wfile.write(b"data: %b\n\n" % data)
            self.close_connection = True
        elif self.command != "POST" or (web.style == "sse" and path == "/mcp"):
            self.reply(405)
        elif (self.headers.get("Mcp-Session-Id") or urlsplit(self.path).query) not in ("", web.session):
            self.reply(*web.forgotten)
        else:
            self.exchange(json.loads(body))

    do_POST = do_DELETE = do_GET

    def exchange(self, message):
        web = self.server
        if refusals := web.busy.get(message.get("method")):
            return self.reply(*refusals.pop(0))
        if message.get("method") == "tools/call":
            web.calls.append(message["params"]["name"])
            if web.faults:
                fault = web.faults.pop(0)
                return self.connection.shutdown(socket.SHUT_RDWR) if fault == "cut" else self.reply(*fault)
        answers = []
        is_later = web.style == "sse" or (web.style == "get" and message.get("method") == "tools/call")
        web.plain.handle(message, web.outbox.put if is_later else answers.append)
        headers = {"Mcp-Session-Id": web.session}
        if not answers:
            return self.reply(202)
        if web.style == "json":
            return self.reply(200, headers, answers[-1])
        events = b"".join(b"data: %b\n\n" % answer for answer in answers)
        return self.reply(200, headers | {"Content-Type": "text/event-stream"}, events)

    def authorization_server(self, path, body):
        web = self.server
        if path == "/resource":
            self.reply(200, body={"resource": web.url, "authorization_servers": [web.origin]})
        elif path == "/.well-known/oauth-authorization-server":
            endpoints = {
                f"{name}_endpoint": f"{web.origin}/{name}" for name in ("authorization", "token", "registration")
            }
            supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            if web.client:
                del endpoints["registration_endpoint"]
            self.reply(200, body={"issuer": web.origin, **endpoints, **supported, **web.metadata})
        elif path == "/registration":
            self.reply(201, body=json.loads(body) | {"client_id": "client"})
        elif path == "/authorization":
            query = dict(parse_qsl(urlsplit(self.path).query))
            web.authorizations.append(query)
            answer = urlencode({"code": "c", "state": query["state"], **web.callback})
            self.reply(302, {"Location": f"{query['redirect_uri']}?{answer}"})
        elif path == "/token" and web.client and self.headers.get("Authorization") != web.client:
            self.reply(401, body={"error": "invalid_client"})
        elif path == "/token" and b"grant_type=refresh_token" in body and web.refresh_faults:
            self.reply(*web.refresh_faults.pop(0))
        elif path == "/token":
            web.grants.append(dict(parse_qsl(body.decode())))
            token = f"access-{secrets.token_hex(8)}"
            web.tokens[token] = time.time() + web.lifetime
            granted = {"access_token": token, "refresh_token": f"refresh-{token}", "expires_in": web.lifetime}
            self.reply(200, body={"token_type": "Bearer", **granted})
        else:
            self.reply(404)
