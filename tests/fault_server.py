"""An MCP server that is cheap to restart, and logs each write the moment that it arrives.

Usage: fault_server.py LOG [PORT]. With a port it speaks streamable HTTP, and a restart forgets its session.
"""

import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOG = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
SESSION = str(os.getpid())
CALL_SECONDS = 0.02
"""Long enough for a fault to find calls in flight."""
TOOLS = [
    {
        "name": name,
        "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]},
        "annotations": {"readOnlyHint": name == "read"},
    }
    for name in ("read", "write")
]


def respond(message):
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    match message:
        case {"method": "initialize"}:
            about = {"name": "faulty", "version": "1"}
            reply["result"] = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
        case {"method": "tools/list"}:
            reply["result"] = {"tools": TOOLS}
        case {"method": "tools/call", "params": {"name": name, "arguments": {"item": item}}}:
            if name == "write":
                os.write(LOG, f"{item}\n".encode())
            time.sleep(CALL_SECONDS)
            reply["result"] = {"content": [{"type": "text", "text": f"{name} {item}"}]}
        case _:
            reply["error"] = {"code": -32601, "message": "Unknown"}
    return json.dumps(reply).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.headers.get("mcp-session-id", SESSION) != SESSION:
            self.send(404)
        else:
            self.send(*(200, respond(message)) if "id" in message else (202,))

    def do_GET(self):
        self.send(405)

    do_DELETE = do_GET

    def send(self, status, body=b""):
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.send_header("mcp-session-id", SESSION)
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    allow_reuse_port = True
    request_queue_size = 128

    def handle_error(self, *_):
        """The gateway hangs up on calls that it has given up on."""


if len(sys.argv) > 2:
    Server(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
for request in map(json.loads, sys.stdin.buffer):
    if "id" in request:
        threading.Thread(target=lambda m: os.write(1, respond(m) + b"\n"), args=(request,), daemon=True).start()
