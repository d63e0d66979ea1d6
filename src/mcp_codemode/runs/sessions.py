"""One caller's named interpreters. A session that is gone is always known to be gone, across restarts too."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from codemode_sandbox import Interpreter, Sandbox
from mcp_codemode.errors import Refusal, StoreError
from mcp_codemode.store.base import Store

logger = logging.getLogger(__name__)

MAX_SESSIONS = 8
"""Each holds a worker process."""
IDLE_SECONDS = 30 * 60
MAX_NAME_CHARS = 100
MAX_REMEMBERED = 1000
"""How many sessions' names are kept after their interpreters are gone."""


@dataclass
class Session:
    interpreter: Interpreter | None = None
    names: set[str] = field(default_factory=set)
    """What its scripts have bound, which pre-flight must not take for servers."""
    lost: str = ""
    """Why its variables are gone, until a run has been told."""
    users: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    expiry: asyncio.TimerHandle | None = None

    def lose(self, reason: str) -> None:
        if self.expiry:
            self.expiry.cancel()
        if self.interpreter:
            self.interpreter.close()
            self.interpreter, self.names, self.lost = None, set(), reason


class Sessions:
    def __init__(self, sandbox: Sandbox, store: Store, caller: str) -> None:
        self._sandbox = sandbox
        self._store = store
        self._space = f"sessions {caller}"
        self._sessions: dict[str, Session] = {}  # Least recently used first.

    @asynccontextmanager
    async def use(self, name: str) -> AsyncIterator[Session]:
        """Wait for the session's turn. Inside, it has an interpreter, and `lost` says if that is a new one."""
        if len(name) > MAX_NAME_CHARS:
            raise Refusal(f"A session's name can have at most {MAX_NAME_CHARS} characters. Nothing ran.")
        new = name not in self._sessions
        session = self._sessions[name] = Session() if new else self._sessions.pop(name)
        session.users += 1
        try:
            async with session.lock:
                if session.expiry:
                    session.expiry.cancel()
                if session.interpreter and not session.interpreter.alive:
                    session.lose("its worker stopped")
                if not session.interpreter:
                    self._make_room()
                    session.interpreter = await self._sandbox.interpreter()
                    if await self._register(name) and new:
                        session.lost = "the gateway restarted"
                try:
                    yield session
                finally:
                    reason = f"it was idle for {IDLE_SECONDS // 60} minutes"
                    session.expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, session.lose, reason)
        finally:
            session.users -= 1

    def close(self) -> None:
        for session in self._sessions.values():
            session.lose("the gateway stopped")

    def _make_room(self) -> None:
        held = [session for session in self._sessions.values() if session.interpreter or session.users]
        if len(held) > MAX_SESSIONS:
            idle = next((session for session in held if not session.users), None)
            if idle is None:
                raise Refusal(f"Busy: all {MAX_SESSIONS} of your sessions are running scripts. Nothing ran.")
            idle.lose(f"only the {MAX_SESSIONS} most recently used sessions are kept")
        for name, session in list(self._sessions.items())[:-MAX_REMEMBERED]:
            if not session.interpreter and not session.users:
                del self._sessions[name]

    async def _register(self, name: str) -> bool:
        """Note the name in the store, and say whether it was there already."""
        try:
            known = await self._store.notes(self._space)
            await self._store.set_note(self._space, name, b"%d" % time.time())
            for old in sorted(known.keys() - {name}, key=known.__getitem__)[:-MAX_REMEMBERED]:
                await self._store.set_note(self._space, old, None)
        except StoreError as error:
            logger.warning("The session %r was not recorded: %s", name, error)
            return False
        return name in known
