"""The team's console as an ASGI app. No request reaches a page without passing `TeamConsole._let_in`."""

import logging

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from mcp_codemode.common.errors import StoreError
from mcp_codemode.console.access import is_same_origin, with_security_headers
from mcp_codemode.console.app import build_app
from mcp_codemode.console.team import accounts, people
from mcp_codemode.console.team.runs import TeamRuns
from mcp_codemode.console.team.sessions import ConsoleCookies, ConsoleSessions
from mcp_codemode.console.team.sign_in import STATIC_PATH, SignInPages, outside_page, sign_out
from mcp_codemode.console.team.state import TeamConsoleState, team_console_of
from mcp_codemode.console.team.viewer import Viewer
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs.team import CallerRemoved
from mcp_codemode.server.http import CONSOLE_PATH
from mcp_codemode.server.http_access import HttpAccess
from mcp_codemode.server.http_listener import answer_and_close, connection_of
from mcp_codemode.server.oidc.tokens import NotAdmitted

logger = logging.getLogger(__name__)


async def _sign_out(request: Request) -> Response:
    console = team_console_of(request)
    return await sign_out(request, console.sessions, console.viewer.session.id)


TEAM_PAGES = [
    Route("/accounts", accounts.show_accounts),
    Route("/accounts/secret", accounts.change_secret, methods=["POST"]),
    Route("/accounts/log-in", accounts.start_login, methods=["POST"]),
    Route("/accounts/log-out", accounts.log_out, methods=["POST"]),
    Route("/callback/{server:path}", accounts.finish_login),
    Route("/people", people.show_people),
    Route("/people/remove", people.remove_person, methods=["POST"]),
    Route("/people/restore", people.restore_person, methods=["POST"]),
    Route("/sign-out", _sign_out, methods=["POST"]),
]


class TeamConsole:
    """Serves every path under /console. The gateway has checked the request's Host."""

    def __init__(self, runtime: GatewayRuntime, access: HttpAccess) -> None:
        self._public_url = runtime.config.codemode.http.public_url
        assert runtime.team and self._public_url
        self._runtime = runtime
        self._team = runtime.team
        self._access = access
        self._runs = TeamRuns(runtime.history)
        cookies = ConsoleCookies(self._public_url, CONSOLE_PATH)
        self._sessions = ConsoleSessions(self._team.store, cookies)
        self._sign_in = SignInPages(self._team, access, self._sessions, cookies)
        self._pages = build_app(CONSOLE_PATH, STATIC_PATH, TEAM_PAGES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        send = with_security_headers(send)
        if scope["path"].startswith(f"{STATIC_PATH}/"):
            await self._pages(scope, receive, send)
            return
        request = Request(scope, receive)
        viewer = await self._let_in_or_explain(request)
        if isinstance(viewer, Response):
            await answer_and_close(viewer, scope, receive, send)
            return

        connection = connection_of(scope)
        if not connection.assign(viewer.name):
            busy = PlainTextResponse("You have too many requests in progress. Close some tabs.", 429)
            await answer_and_close(busy, scope, receive, send)
            return
        with connection.busy(), self._runtime.callers.using(viewer.identity) as caller:
            scope["console"] = TeamConsoleState(self._runtime, self._runs, self._sessions, viewer, caller)
            await self._pages(scope, receive, send)

    async def _let_in_or_explain(self, request: Request) -> Viewer | Response:
        try:
            return await self._let_in(request)
        except (NotAdmitted, CallerRemoved) as error:
            return outside_page(request, 403, "You may not use this gateway", str(error))
        except StoreError as error:
            logger.warning("The console cannot tell who is visiting: %s", error)
            return outside_page(request, 503, "The gateway's store is unavailable", "Try again in a moment.")
        except HTTPException as error:
            return PlainTextResponse(error.detail, error.status_code)
        except ClientDisconnect:
            return Response(status_code=400)

    async def _let_in(self, request: Request) -> Viewer | Response:
        """Return who is visiting, or the whole response for a request that must not reach the pages."""
        host = request.headers.get("host", "").lower()
        if not is_same_origin(request, self._own_origins(host)):
            return PlainTextResponse("The console takes requests only from its own pages.", 403)
        path = request.scope["path"].removeprefix(CONSOLE_PATH)
        if not path:
            return RedirectResponse(f"{CONSOLE_PATH}/", 303)
        sign_in_page = self._sign_in.routes.get((request.method, path))
        if sign_in_page:
            return await sign_in_page(request)

        session = await self._sessions.find(request)
        if session is None or not self._sign_in.still_holds(session):
            is_navigation = request.method == "GET" and request.headers.get("sec-fetch-mode", "navigate") == "navigate"
            if is_navigation:
                return self._sign_in.redirect_to_sign_in(request)
            return outside_page(request, 401, "You are not signed in", "Your session has ended. Nothing was changed.")
        self._access.authenticator.check_groups(session.identity)
        await self._team.admit(session.identity)
        groups = self._runtime.callers.groups_of(session.identity)
        return Viewer(session, any(group.approver for group in groups), any(group.admin for group in groups))

    def _own_origins(self, host: str) -> list[str]:
        """A replica may also be visited at its own address, though not over plain HTTP if the gateway has TLS."""
        assert self._public_url
        scheme = self._public_url.partition(":")[0]
        return [self._public_url, f"{scheme}://{host}"]
