"""A gateway for a team, with its issuer, and the two ways that a person reaches it: a host and the console."""

import html
import json
import os
import re
from contextlib import ExitStack, asynccontextmanager, contextmanager
from unittest import mock

import anyio
import httpx2

from mcp_codemode.common.callers import short_id, signed_in_name
from tests.lab import body, execute, http_client, http_gateway
from tests.support import free_port
from tests.team.issuer import CLIENT_ID, CLIENT_SECRET, Issuer

KEY = "0f8a6c1e9b7d4523a1c0e5f7b9d3426810aceb57"
PROGRAM_TOKEN = "token-of-the-program"
GROUPS = {
    "eng": {},
    "interns": {"policy": {"readOnly": True}},
    "leads": {"approver": True},
    "ops": {"admin": True},
}
MEMBERS = {"ann": ["eng"], "bob": ["eng"], "ian": ["eng", "interns"], "lea": ["leads"], "oli": ["ops"]}


class Deployment:
    """`start` runs the first replica at the public address, and `add_replica` another on the same config."""

    def __init__(self, folder):
        self.folder = folder
        self.state = folder / "state"
        self.audit_log = folder / "audit.jsonl"
        self.path = folder / "config.json"
        self.port = free_port()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/mcp"
        self._stack = ExitStack()

    def __enter__(self):
        self.issuer = self._stack.enter_context(Issuer([f"{self.origin}/console/sign-in/callback"]))
        for name, groups in MEMBERS.items():
            self.issuer.set_groups(name, groups)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def write_config(self, servers, apis=None, http=None, **settings):
        oidc = {"issuer": self.issuer.url, "clientId": CLIENT_ID, "clientSecret": CLIENT_SECRET}
        defaults = {
            "publicUrl": self.origin,
            "oidc": oidc,
            "groups": GROUPS,
            "callers": {"ci": {"token": PROGRAM_TOKEN, "groups": ["eng"]}},
            "encryptionKey": KEY,
        }
        settings |= {"http": defaults | (http or {}), "auditLog": str(self.audit_log), "search": {"backend": "keyword"}}
        self.path.write_text(json.dumps({"mcpServers": servers, "openapi": apis or {}, "codemode": settings}))

    def start(self, servers, apis=None, http=None, **settings):
        self.write_config(servers, apis, http, **settings)
        self.process = self._stack.enter_context(self.gateway(self.port, self.state))

    def add_replica(self):
        """Return the origin of a replica that has a state folder of its own."""
        process = self._stack.enter_context(self.gateway(0, self.folder / "replica-state"))
        return process.url.removesuffix("/mcp")

    @contextmanager
    def gateway(self, port, state):
        with ExitStack() as stack:
            with mock.patch.dict(os.environ, {"MCP_CODEMODE_STATE_DIR": str(state)}):
                process = stack.enter_context(http_gateway(self.path, "--port", str(port)))
            yield process

    def token(self, name, **claims):
        return PROGRAM_TOKEN if name == "ci" else self.issuer.token(name, self.url, **claims)

    def caller(self, name):
        return signed_in_name(self.issuer.url, name)

    def person_id(self, name):
        return short_id(self.caller(name))

    def host(self, name, origin=None, **options):
        return http_client(f"{origin or self.origin}/mcp", self.token(name), **options)

    async def value(self, name, code, origin=None):
        """The JSON value of a script that succeeds."""
        async with self.host(name, origin) as host:
            return value_of(await execute(host, code))

    async def error(self, name, code, origin=None):
        async with self.host(name, origin) as host:
            return await execute(host, code, fails=True)

    def status(self, token, origin=None):
        return post(f"{origin or self.origin}/mcp", token).status_code

    def audited(self, tool):
        lines = map(json.loads, self.audit_log.read_text().splitlines())
        return [line for line in lines if line["tool"] == tool]

    @asynccontextmanager
    async def visitor(self, name=None):
        """A client of the console, which has signed in as `name` if one is given."""
        async with Visitor(base_url=f"{self.origin}/console/", headers={"origin": self.origin}, timeout=60) as visitor:
            if name == "ci":
                visitor.signed_in = await visitor.post("sign-in/token", data={"token": PROGRAM_TOKEN})
            elif name:
                at_issuer = (await visitor.get("sign-in")).headers["location"]
                callback = await anyio.to_thread.run_sync(self.issuer.authorize, at_issuer, name)
                visitor.signed_in = await visitor.get(callback)
            yield visitor


class Visitor(httpx2.AsyncClient):
    async def page(self, path):
        response = await self.get(path)
        assert response.status_code == 200, response.text
        return response.text

    async def store(self, server, name, value):
        response = await self.post("accounts/secret", data={"server": server, "name": name, "value": value})
        assert response.status_code == 303, response.text

    async def begin_login(self, server, issuer, account):
        """Return the address that the server's issuer sends the browser back to."""
        response = await self.post("accounts/log-in", data={"server": server})
        assert response.status_code == 200, response.text
        url = html.unescape(re.search(r'id="continue" href="([^"]+)"', response.text)[1])
        return await anyio.to_thread.run_sync(issuer.authorize, url, account)

    async def log_in(self, server, issuer, account):
        response = await self.get(await self.begin_login(server, issuer, account))
        assert response.status_code == 303, response.text

    async def questions(self, origin=""):
        """The id and the digest of each question on the Approvals page."""
        page = await self.page(f"{origin}/console/approvals" if origin else "approvals")
        return re.findall(
            r'action="/console/approvals/(\w+)">\s*<input type="hidden" name="digest" value="(\w+)"', page
        )

    async def next_question(self, origin=""):
        with anyio.fail_after(60):
            while not (questions := await self.questions(origin)):
                await anyio.sleep(0.05)
        return questions[0]

    async def answer(self, question, answer, origin=""):
        path = f"approvals/{question[0]}"
        return await self.post(
            f"{origin}/console/{path}" if origin else path, data={"digest": question[1], "answer": answer}
        )

    async def remove(self, person_id):
        response = await self.post("people/remove", data={"person": person_id, "confirmed": "1"})
        assert response.status_code == 303, response.text


def value_of(reply):
    return json.loads(next(line for line in body(reply).splitlines() if not line.startswith("note: ")))


def link_in(text):
    return re.search(r"http://\S+/console/accounts\S+", text)[0]


def post(url, token):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    headers = {"accept": "application/json, text/event-stream"}
    if token:
        headers["authorization"] = f"Bearer {token}"
    return httpx2.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}, headers=headers)
