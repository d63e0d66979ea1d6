"""The Accounts page, where a caller enters their secrets and logs in to servers. It never shows a credential.

Everything here acts on the account of whoever is signed in. Nothing in a link or a form can name another's.
"""

from dataclasses import dataclass
from functools import partial
from urllib.parse import urlencode, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mcp_codemode.common.callers import short_id
from mcp_codemode.common.errors import Refusal, UpstreamError
from mcp_codemode.common.secrets import MIN_DECLARED_CHARS
from mcp_codemode.common.urls import is_secure_url
from mcp_codemode.config.models import McpServer, OpenApiServer
from mcp_codemode.console.rendering import form_of
from mcp_codemode.console.team.state import TeamConsoleState, team_console_of
from mcp_codemode.store.team.credentials import NO_KEY
from mcp_codemode.upstreams.account import SecretState
from mcp_codemode.upstreams.caller_group import CallerUpstreams
from mcp_codemode.upstreams.handle import may_have_login
from mcp_codemode.upstreams.login import OfflineAccessRefused

MAX_SECRET_CHARS = 8192
_STATE_SECONDS = 3
"""How long the page waits to learn which servers ask for a login."""


@dataclass(frozen=True)
class _ServerAccount:
    """One server on the page."""

    name: str
    secrets: dict[str, SecretState]
    offers_login: bool
    is_logged_in: bool
    needs_login: bool
    problem: str


async def show_accounts(request: Request) -> Response:
    console = team_console_of(request)
    addressee = request.query_params.get("for")
    if addressee is not None and addressee != short_id(console.viewer.name):
        raise HTTPException(
            403,
            "This link was made for someone else, so nothing can be connected through it. "
            "If it came from your own agent, sign out, and sign in as the person that your host is signed in as.",
        )
    upstreams = _upstreams_of(console)
    await upstreams.listed(_servers_of(console), _STATE_SECONDS)
    servers = [_describe(upstreams, name, server) for name, server in _servers_of(console).items()]
    no_key = None if console.team.credentials.has_key else NO_KEY
    return await console.render(request, "team/accounts.html", servers=servers, no_key=no_key)


async def change_secret(request: Request) -> Response:
    """Store a secret, or delete it."""
    console = team_console_of(request)
    form = await form_of(request)
    server_name = form.get("server", "")
    name = form.get("name", "")
    account = _upstreams_of(console).account
    # A server may leave the page with its last credential, and the deletion must still be repeatable then.
    is_known = "delete" in form or name in _find_server(console, server_name).caller_secrets
    if not is_known or account.secret_state(name) == "configured":
        raise HTTPException(404, "That server takes no such secret from you. Nothing was stored.")
    if "delete" in form:
        fields = {"server": server_name, "name": name, "delete": "1"}
        delete = partial(account.save_secret, name, None)
        return await console.revoke(request, delete, fields, _done_page("deleted", server_name))
    await account.save_secret(name, _checked_secret(form.get("value", "")))
    return console.redirect(_done_page("stored", server_name))


async def start_login(request: Request) -> Response:
    console = team_console_of(request)
    form = await form_of(request)
    name = _server_with_login(console, form.get("server", ""))
    if not console.team.credentials.has_key:
        raise Refusal(NO_KEY)
    login = await _upstreams_of(console).login(name)
    url = await login.start(console.viewer.session.id, asks_for_offline_access="online" not in form)
    if not is_secure_url(url):
        raise UpstreamError(f"could not log in to {name}: its login page is not at an https address")
    # The server chose this address, so the visitor is shown where it leads before they go there.
    return await console.render(request, "team/login.html", server=name, url=url, host=urlsplit(url).hostname)


async def finish_login(request: Request) -> Response:
    """Only the session that began a login can finish it, so nobody can be led to connect another's account."""
    console = team_console_of(request)
    name = _server_with_login(console, request.path_params["server"])
    login = await _upstreams_of(console).login(name)
    try:
        await login.finish(f"{login.storage.redirect_uri}?{request.url.query}", console.viewer.session.id)
    except OfflineAccessRefused as error:
        return await console.render(request, "team/login.html", 409, server=name, url=None, refusal=str(error))
    return console.redirect(_done_page("logged-in", name))


async def log_out(request: Request) -> Response:
    console = team_console_of(request)
    name = (await form_of(request)).get("server", "")
    delete = partial(_delete_login, console, name)
    return await console.revoke(request, delete, {"server": name}, _done_page("logged-out", name))


async def _delete_login(console: TeamConsoleState, name: str) -> None:
    if name not in _servers_of(console):  # In a repeat, the server may have left the page with its login.
        return
    _server_with_login(console, name)
    upstreams = _upstreams_of(console)
    try:
        login = await upstreams.login(name)
    except UpstreamError:  # The tokens cannot be revoked, but the gateway can stop using them.
        await upstreams.account.login_storage(name, upstreams.own_servers()[name]).note_logout()
    else:
        await login.logout()


def _upstreams_of(console: TeamConsoleState) -> CallerUpstreams:
    upstreams = console.caller.upstreams
    assert isinstance(upstreams, CallerUpstreams)
    return upstreams


def _servers_of(console: TeamConsoleState) -> dict[str, McpServer | OpenApiServer]:
    """Return the servers that take the visitor's credentials, and that they may use or have credentials for."""
    upstreams = _upstreams_of(console)
    visible = console.caller.policy.view(console.caller.catalog.current)
    servers = {}
    for name, server in upstreams.own_servers().items():
        takes_credentials = server.caller_secrets or _offers_login(server)
        if takes_credentials and (visible.server(name) or upstreams.account.credentials_id(name, server)):
            servers[name] = server
    return servers


def _offers_login(server: McpServer | OpenApiServer) -> bool:
    if server.caller_secrets and not server.oauth:
        return False
    return may_have_login(server) and not server.has_authorization_header


def _find_server(console: TeamConsoleState, name: str) -> McpServer | OpenApiServer:
    server = _servers_of(console).get(name)
    if server is None:
        raise HTTPException(404, "You have no account on a server of that name.")
    return server


def _server_with_login(console: TeamConsoleState, name: str) -> str:
    if not _offers_login(_find_server(console, name)):
        raise HTTPException(404, "That server has no login.")
    return name


def _describe(upstreams: CallerUpstreams, name: str, server: McpServer | OpenApiServer) -> _ServerAccount:
    account = upstreams.account
    status, _ = upstreams.state(name)
    return _ServerAccount(
        name,
        secrets={secret: account.secret_state(secret) for secret in server.caller_secrets},
        offers_login=_offers_login(server),
        is_logged_in=account.login_storage(name, server).login_id is not None,
        needs_login=status.state == "needs login" and not account.missing_secrets(server),
        problem=status.cause if status.state == "failed" else "",
    )


def _checked_secret(typed: str) -> str:
    secret = typed.strip()
    if not MIN_DECLARED_CHARS <= len(secret) <= MAX_SECRET_CHARS:
        advice = f"A secret needs {MIN_DECLARED_CHARS} to {MAX_SECRET_CHARS:,} characters."
        raise HTTPException(400, f"{advice} Nothing was stored.")
    if not secret.isprintable() or "\ufffd" in secret:
        raise HTTPException(400, "That secret holds a line break or an invisible character. Nothing was stored.")
    return secret


def _done_page(what: str, server: str) -> str:
    return f"accounts?{urlencode({'done': what, 'server': server})}"
