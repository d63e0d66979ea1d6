"""Signs a browser in: a person at the issuer, or a configured caller with its token. These pages need no session."""

import asyncio
import base64
import hashlib
import logging
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

import msgspec
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from mcp_codemode.common import jsonio
from mcp_codemode.common.budgets import clip
from mcp_codemode.common.callers import CONFIGURED_PREFIX, SIGNED_IN_PREFIX, Identity, short_id
from mcp_codemode.common.errors import UnconfirmedChange
from mcp_codemode.console.rendering import form_of, templates
from mcp_codemode.console.team.oidc_client import OidcClient, PendingSignIn
from mcp_codemode.console.team.sessions import ConsoleCookies, ConsoleSession, ConsoleSessions
from mcp_codemode.runs.team import CallerRemoved, Team
from mcp_codemode.server.http import CONSOLE_PATH
from mcp_codemode.server.http_access import HttpAccess
from mcp_codemode.server.oidc.issuer import InvalidToken, IssuerUnavailable
from mcp_codemode.server.oidc.tokens import NotAdmitted

logger = logging.getLogger(__name__)

STATIC_PATH = f"{CONSOLE_PATH}/static"
SIGN_IN_SECONDS = 600
MAX_NEXT_CHARS = 1000


def outside_page(request: Request, status: int, heading: str, detail: str, **values: Any) -> Response:
    """Return a page for a visitor who has not been let in."""
    shared = {"home": CONSOLE_PATH, "static": STATIC_PATH, "heading": heading, "detail": detail}
    shared_forms = {"token_form": None, "repeat": None}
    return templates.TemplateResponse(request, "team/outside.html", shared | shared_forms | values, status)


def unconfirmed_page(request: Request, error: UnconfirmedChange, path: str, fields: dict[str, str]) -> Response:
    """Return a page whose button repeats a change, by posting `fields` to `path`."""
    logger.warning("The change at %s is unconfirmed: %s", request.scope["path"], error)
    detail = f"It was made, but a failover of the store could undo it ({error}). Repeat it until it is confirmed."
    return outside_page(request, 503, "This change is unconfirmed", detail, repeat={"path": path, "fields": fields})


async def sign_out(request: Request, sessions: ConsoleSessions, session_id: str) -> Response:
    """End a session. The browser loses its cookie even if that is unconfirmed, so a repeat names the session."""
    response: Response = RedirectResponse(f"{CONSOLE_PATH}/signed-out", 303)
    try:
        await sessions.end(session_id)
    except UnconfirmedChange as error:
        response = unconfirmed_page(request, error, f"{CONSOLE_PATH}/sign-out/repeat", {"session": session_id})
    sessions.delete_cookie(response)
    return response


class SignInPages:
    """The pages by which a session begins, and the check that a session still holds."""

    def __init__(self, team: Team, access: HttpAccess, sessions: ConsoleSessions, cookies: ConsoleCookies) -> None:
        self._team = team
        self._access = access
        self._sessions = sessions
        self._cookies = cookies
        self._repeating = asyncio.Lock()
        self._client = None
        if access.sign_in and access.sign_in.settings.client_id:
            redirect_uri = f"{team.console_url}/sign-in/callback"
            self._client = OidcClient(access.sign_in, access.sign_in.settings.client_id, redirect_uri)
        self.routes = {
            ("GET", "/sign-in"): self._start,
            ("GET", "/sign-in/callback"): self._finish,
            ("GET", "/sign-in/token"): self._show_token_form,
            ("POST", "/sign-in/token"): self._take_token,
            ("POST", "/sign-out/repeat"): self._repeat_sign_out,
            ("GET", "/signed-out"): self._show_signed_out,
        }

    def redirect_to_sign_in(self, request: Request) -> Response:
        """The sign-in begins at the public address, since the issuer will send the browser back there."""
        page = request.scope["path"].removeprefix(CONSOLE_PATH).lstrip("/")
        if request.url.query:
            page += f"?{request.url.query}"
        return RedirectResponse(f"{self._team.console_url}/sign-in?{urlencode({'next': page})}", 303)

    def still_holds(self, session: ConsoleSession) -> bool:
        return session.proof == self._proof_for(session.identity.name)

    def _proof_for(self, caller: str) -> str | None:
        """Return a digest of what the config checks this caller's sign-in against, or None if it cannot sign in."""
        sign_in = self._access.sign_in
        if caller.startswith(SIGNED_IN_PREFIX) and sign_in:
            settings = sign_in.settings
            checked = jsonio.dumps([settings.issuer, sign_in.audiences, settings.groups_claim, settings.client_id])
            return hashlib.sha256(checked).hexdigest()
        token_digest = self._access.authenticator.token_digest(caller)
        return hashlib.sha256(token_digest).hexdigest() if token_digest else None

    async def _start(self, request: Request) -> Response:
        next_page = _next_page(request.query_params.get("next", ""))
        if self._client is None or self._is_for_configured_caller(next_page):
            return await self._show_token_form(request)
        pending = PendingSignIn(next_page)
        try:
            response = RedirectResponse(await self._client.authorization_url(pending), 303)
        except IssuerUnavailable as error:
            return outside_page(request, 503, "The issuer is unavailable", f"Nobody can sign in now: {error}.")
        value = base64.urlsafe_b64encode(msgspec.json.encode(pending)).decode()
        self._cookies.set(response, _cookie_name(pending.state), value, SIGN_IN_SECONDS)
        return response

    async def _finish(self, request: Request) -> Response:
        query = request.query_params
        pending = self._pending_in(request, query.get("state", ""))
        if pending is None or self._client is None:
            detail = "It was begun in another browser, or too long ago."
            return outside_page(request, 400, "This sign-in cannot be finished", detail)
        if "code" not in query:
            said = clip(f"{query.get('error', '')} {query.get('error_description', '')}".strip(), 300)
            response = outside_page(request, 403, "The issuer did not sign you in", f"It said: {said}")
        else:
            response = await self._redeem(request, self._client, pending)
        self._cookies.delete(response, _cookie_name(pending.state))
        return response

    async def _redeem(self, request: Request, client: OidcClient, pending: PendingSignIn) -> Response:
        try:
            identity = await client.identify(request.query_params["code"], pending)
        except (InvalidToken, NotAdmitted) as error:
            return outside_page(request, 403, "You are not signed in", str(error))
        except IssuerUnavailable as error:
            logger.warning("A sign-in to the console failed at the issuer: %s", error)
            return outside_page(request, 502, "You are not signed in", f"The issuer did not confirm it: {error}.")
        return await self._begin_session(request, identity, pending.next_page)

    async def _show_token_form(self, request: Request) -> Response:
        if not self._access.authenticator.settings.callers:
            detail = "The gateway's operator has yet to give the console a client, as codemode.http.oidc.clientId."
            if self._client:
                detail = "This gateway has no callers with tokens."
            return outside_page(request, 404, "You cannot sign in here", detail)
        detail = "This is for a caller that has a token in the gateway's config."
        token_form = {"next": _next_page(request.query_params.get("next", ""))}
        return outside_page(request, 200, "Sign in with a token", detail, token_form=token_form)

    async def _take_token(self, request: Request) -> Response:
        form = await form_of(request)
        next_page = _next_page(form.get("next", ""))
        name = self._access.authenticator.caller_with_token(form.get("token", "").strip())
        if name is None or not name.startswith(CONFIGURED_PREFIX):
            detail = "No caller has that token."
            return outside_page(request, 403, "Sign in with a token", detail, token_form={"next": next_page})
        return await self._begin_session(request, Identity(name), next_page)

    async def _repeat_sign_out(self, request: Request) -> Response:
        session_id = (await form_of(request)).get("session", "")
        async with self._repeating:  # Anyone may send this, so it gets only one of the store's connections.
            return await sign_out(request, self._sessions, session_id)

    async def _show_signed_out(self, request: Request) -> Response:
        return outside_page(request, 200, "You have signed out", "Your sign-in at the issuer, if any, stays as it is.")

    async def _begin_session(self, request: Request, identity: Identity, next_page: str) -> Response:
        try:
            self._access.authenticator.check_groups(identity)
            await self._team.admit(identity)
        except (NotAdmitted, CallerRemoved) as error:
            return outside_page(request, 403, "You may not use this gateway", str(error))
        await self._team.people.note_seen(identity)
        response = RedirectResponse(f"{CONSOLE_PATH}/{next_page}", 303)
        await self._sessions.begin(response, identity, self._proof_for(identity.name) or "")
        return response

    def _pending_in(self, request: Request, state: str) -> PendingSignIn | None:
        with suppress(ValueError):
            data = base64.urlsafe_b64decode(self._cookies.get(request, _cookie_name(state)))
            pending = msgspec.json.decode(data, type=PendingSignIn)
            if pending.state == state:
                return msgspec.structs.replace(pending, next_page=_next_page(pending.next_page))
        return None

    def _is_for_configured_caller(self, page: str) -> bool:
        """Whether a page is one that a configured caller was given a link to."""
        named = parse_qs(urlsplit(page).query).get("for", [])
        return any(short_id(CONFIGURED_PREFIX + name) in named for name in self._access.authenticator.settings.callers)


def _cookie_name(state: str) -> str:
    """Each sign-in has its own cookie, since several tabs may begin one at once."""
    return f"sign-in-{hashlib.sha256(state.encode(errors='replace')).hexdigest()[:12]}"


def _next_page(page: str) -> str:
    """Return the page to go to after the sign-in. It is always one under the console's own path."""
    path = page.partition("?")[0]
    is_plain = all(part.replace("-", "").isalnum() for part in path.split("/"))
    if not is_plain or not page.isascii() or not page.isprintable() or len(page) > MAX_NEXT_CHARS:
        return ""
    return page
