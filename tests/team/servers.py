"""Upstreams that tell whose credential a call came with."""

import json
import sys
from dataclasses import dataclass
from urllib.parse import urlsplit

from tests.team import stdio_server
from tests.team.issuer import CLIENT_ID, CLIENT_SECRET, Issuer
from tests.team.stdio_server import DELETE_RECORD, READ, WHOAMI, answer, sha256, tool
from tests.upstreams.mcp.servers.web import Handler, Web


def stdio_entry(log, *args, **keys):
    """The config entry of stdio_server.py, with more arguments and more keys."""
    return {"command": sys.executable, "args": ["-S", stdio_server.__file__, str(log), *args], **keys}


def logged(log, event):
    """What stdio_server.py has logged of one event: "start", "sleep" or "delete"."""
    if not log.exists():
        return []
    entries = map(json.loads, log.read_text(encoding="utf-8").splitlines())
    return [entry for entry in entries if entry["event"] == event]


@dataclass
class Arrival:
    """A request to one of the services. `action` is a tool's name, "spec", or else the MCP or HTTP method."""

    service: str
    who: str | None
    credential: str | None
    action: str


class Services(Web):
    """Four services on one port: the MCP servers "token" and "oauth", and the APIs "key" and "code".

    `tokens` gives the owner of each token or API key that "token" and "key" accept. The other two accept the access
    tokens of `issuer`, which runs with the services. `redirect_uris` and `lifetime` are passed to it.
    """

    def __init__(self, tokens=(), redirect_uris=(), lifetime=3600):
        super().__init__()
        self.RequestHandlerClass = _ServiceHandler
        self.tokens = dict(tokens)
        self.lists_without_token = False
        """Whether "token" answers everything but calls when a request has no credential."""
        self.arrivals = []
        self.deleted = []
        """The service, the person and the record's ID of each deletion."""
        self.token_url = f"{self.origin}/token/mcp"
        self.oauth_url = f"{self.origin}/oauth/mcp"
        self.key_spec = f"{self.origin}/key/openapi.json"
        self.code_spec = f"{self.origin}/code/openapi.json"
        self.code_client = {"clientId": CLIENT_ID, "clientSecret": CLIENT_SECRET}
        self.issuer = Issuer(redirect_uris, f"{self.origin}/code", lifetime)

    def __enter__(self):
        self.issuer.__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self.issuer.__exit__()

    def owner(self, service, credential):
        if service == "oauth":
            return self.issuer.subject(credential, self.oauth_url)
        if service == "code":
            return self.issuer.subject(credential, f"{self.origin}/code")
        return self.tokens.get(credential)

    def call(self, arrival, arguments):
        if arrival.action == "delete_record":
            self.deleted.append((arrival.service, arrival.who, arguments["id"]))
            return {"deleted": arguments["id"]}
        return {"who": arrival.who, "credential": arrival.credential, "sha256": sha256(arrival.credential)}

    def spec(self, service):
        if service == "key":
            scheme = {"type": "apiKey", "in": "header", "name": "X-API-Key"}
            scopes = []
        else:
            urls = {"authorizationUrl": f"{self.issuer.url}/auth", "tokenUrl": f"{self.issuer.url}/token"}
            scheme = {"type": "oauth2", "flows": {"authorizationCode": {**urls, "scopes": {"mcp": "Everything"}}}}
            scopes = ["mcp"]
        responses = {"200": {"description": "Done", "content": {"application/json": {"schema": {"type": "object"}}}}}
        record = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}
        delete = {"operationId": "delete_record", "parameters": [record], "responses": responses}
        return {
            "openapi": "3.1.0",
            "info": {"title": service, "version": "1"},
            "servers": [{"url": f"{self.origin}/{service}"}],
            "components": {"securitySchemes": {service: scheme}},
            "security": [{service: scopes}],
            "paths": {
                "/whoami": {"get": {"operationId": "whoami", "responses": responses}},
                "/records/{id}": {"delete": delete},
            },
        }


class _ServiceHandler(Handler):
    def do_GET(self):
        services = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        match self.command, *urlsplit(self.path).path.split("/")[1:]:
            case "GET", ".well-known", "oauth-protected-resource", "oauth", "mcp":
                metadata = {"resource": services.oauth_url, "authorization_servers": [services.issuer.url]}
                self.reply(200, body=metadata | {"scopes_supported": ["mcp"]})
            case "POST", "token" | "oauth" as service, "mcp":
                self.serve_mcp(service, json.loads(body))
            case _, "token" | "oauth" as service, "mcp":
                self.record(service, self.command)
                self.reply(405)
            case "GET", "key" | "code" as service, "openapi.json":
                self.record(service, "spec")
                self.reply(200, body=services.spec(service))
            case "GET", "key" | "code" as service, "whoami":
                self.serve_api(service, "whoami")
            case "DELETE", "key" | "code" as service, "records", record:
                self.serve_api(service, "delete_record", id=int(record))
            case _:
                self.reply(404)

    do_POST = do_DELETE = do_GET

    def record(self, service, action):
        if service == "key":
            credential = self.headers.get("X-API-Key")
        else:
            credential = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        arrival = Arrival(service, self.server.owner(service, credential), credential, action)
        self.server.arrivals.append(arrival)
        return arrival

    def challenge(self, service):
        challenge = "Bearer"
        if service == "oauth":
            challenge += f' resource_metadata="{self.server.origin}/.well-known/oauth-protected-resource/oauth/mcp"'
        self.reply(401, {"WWW-Authenticate": challenge}, {"error": "invalid_token"})

    def serve_api(self, service, action, **arguments):
        arrival = self.record(service, action)
        if not arrival.who:
            return self.challenge(service)
        return self.reply(200, body=self.server.call(arrival, arguments))

    def serve_mcp(self, service, message):
        is_call = message["method"] == "tools/call"
        arrival = self.record(service, message["params"]["name"] if is_call else message["method"])
        is_open = service == "token" and self.server.lists_without_token
        tools = [WHOAMI, DELETE_RECORD]
        if arrival.who:
            tools.append(tool(f"private_{arrival.who}", READ))
        elif is_call or arrival.credential or not is_open:
            return self.challenge(service)
        if "id" not in message:
            return self.reply(202)
        return self.reply(200, body=answer(message, tools, lambda _, arguments: self.server.call(arrival, arguments)))
