"""The console's sessions. They are in the team's store, so that a browser is signed in at every replica."""

import hashlib
import secrets
import time
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

from mcp_codemode.common.callers import Identity
from mcp_codemode.store.team.base import TeamRow, TeamStore, TeamTable

SESSION_SECONDS = 3600
"""A person's groups are those of their sign-in, so this is how long a change of them can go unnoticed."""
MAX_SESSIONS = 20
"""For each caller. A sign-in past this ends their oldest."""


class _StoredSession(TeamRow, frozen=True, kw_only=True):
    """One browser's sign-in. Stored by field name, under the digest of its cookie."""

    caller: str
    groups: list[str]
    display_name: str
    proof: str
    expires: float


@dataclass(frozen=True)
class ConsoleSession:
    """A browser that has signed in."""

    id: str
    identity: Identity
    proof: str
    """A digest of what the sign-in was checked against. The session ends if the config no longer has that."""


class ConsoleCookies:
    """Sets cookies that scripts cannot read, and that other sites' forms do not send."""

    def __init__(self, public_url: str, home: str) -> None:
        self._is_secure = public_url.startswith("https://")
        # With this prefix, a neighbouring subdomain cannot plant its own session. It demands the root as the path.
        self._prefix = "__Host-codemode-" if self._is_secure else "codemode-"
        self._path = "/" if self._is_secure else home

    def get(self, request: Request, name: str) -> str:
        return request.cookies.get(self._prefix + name, "")

    def set(self, response: Response, name: str, value: str, seconds: int) -> None:
        response.set_cookie(
            self._prefix + name, value, seconds, path=self._path, secure=self._is_secure, httponly=True, samesite="lax"
        )

    def delete(self, response: Response, name: str) -> None:
        self.set(response, name, "", seconds=0)


class ConsoleSessions:
    """Any method may raise `StoreError`."""

    def __init__(self, store: TeamStore, cookies: ConsoleCookies) -> None:
        self._store = store
        self._table = TeamTable(store, "sessions", _StoredSession)
        self._cookies = cookies

    async def find(self, request: Request) -> ConsoleSession | None:
        cookie = self._cookies.get(request, "session")
        if not cookie:
            return None
        session_id = _digest(cookie)
        stored = await self._table.get(session_id)
        if stored is None or stored.expires <= time.time():
            return None
        identity = Identity(stored.caller, frozenset(stored.groups), stored.display_name)
        return ConsoleSession(session_id, identity, stored.proof)

    async def begin(self, response: Response, identity: Identity, proof: str) -> None:
        await self._make_room_for(identity.name)
        cookie = secrets.token_urlsafe(32)
        stored = _StoredSession(
            caller=identity.name,
            groups=sorted(identity.groups),
            display_name=identity.display_name,
            proof=proof,
            expires=time.time() + SESSION_SECONDS,
        )
        await self._table.put(_digest(cookie), stored)
        self._cookies.set(response, "session", cookie, SESSION_SECONDS)

    async def end(self, session_id: str) -> None:
        """Raises `UnconfirmedChange` if a failover could bring the session back."""
        async with self._store.confirming():
            await self._table.put(session_id, None)

    def delete_cookie(self, response: Response) -> None:
        self._cookies.delete(response, "session")

    async def end_all_of(self, caller: str) -> None:
        for session_id, stored in (await self._table.all()).items():
            if stored.caller == caller:
                await self._table.put(session_id, None)

    async def _make_room_for(self, caller: str) -> None:
        """Delete the sessions that have expired, and the caller's oldest if they have too many."""
        sessions = await self._table.all()
        newest_first = sorted(sessions, key=lambda session_id: -sessions[session_id].expires)
        own = [session_id for session_id in newest_first if sessions[session_id].caller == caller]
        expired = [session_id for session_id in newest_first if sessions[session_id].expires <= time.time()]
        for session_id in {*own[MAX_SESSIONS - 1 :], *expired}:
            await self._table.put(session_id, None)


def _digest(cookie: str) -> str:
    return hashlib.sha256(cookie.encode(errors="replace")).hexdigest()
