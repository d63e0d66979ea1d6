"""Sessions: named interpreters that keep their variables between a caller's runs.

When a session is lost, the next run in it is always told, even after a restart of the gateway.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from codemode_sandbox import Interpreter, Sandbox
from mcp_codemode.common.errors import Refusal
from mcp_codemode.runs.change_signal import ChangeSignal
from mcp_codemode.runs.session_names import MAX_REMEMBERED, SessionNames

MAX_SESSIONS = 8
"""The most that one caller keeps, since each holds a worker process."""
IDLE_SECONDS = 30 * 60
MAX_NAME_CHARS = 100

_WORKER_STOPPED = "its worker stopped"


@dataclass(eq=False)
class Session:
    """One session. The object outlives its interpreter, so that it can say why the variables are gone."""

    interpreter: Interpreter | None = None
    bound_names: set[str] = field(default_factory=set)
    """The names that its scripts have bound, which pre-flight must not take for servers."""
    scripts_with_secrets: set[str] = field(default_factory=set)
    """Its scripts that spell a secret, which a later script may then send."""
    loss_reason: str | None = None
    """Why its variables are gone, until a run has been told."""
    on_loss: Callable[[], None] | None = None
    is_registered: bool = False
    """Whether it has ever had an interpreter in this gateway."""

    run_count: int = 0
    """How many runs are using it or waiting for it."""
    in_use: bool = False
    background_run_id: str | None = None
    """The run that is using it, if that run has moved to the background."""
    changed: ChangeSignal = field(default_factory=ChangeSignal)

    on_trial: bool = False
    """Whether its first script is running. It may evict another session only if that succeeds and binds a name."""
    has_succeeded: bool = False
    idle_timer: asyncio.TimerHandle | None = None

    def lose(self, reason: str | None) -> None:
        """Close the interpreter. With no reason, the next run is not told."""
        if self.idle_timer:
            self.idle_timer.cancel()
        if self.interpreter:
            self.interpreter.close()
            self.interpreter = None
            self.bound_names = set()
            self.loss_reason = reason
            if self.on_loss:
                self.on_loss()

    def evict(self, reason: str) -> None:
        """Give up the worker. If that has stopped already, the next run is told so instead."""
        if self.interpreter:
            self.lose(reason if self.interpreter.alive else _WORKER_STOPPED)


class Sessions:
    """One caller's sessions. Runs in the same session take turns."""

    def __init__(self, sandbox: Sandbox, names: SessionNames) -> None:
        self._sandbox = sandbox
        self._names = names
        self._sessions: dict[str, Session] = {}  # Least recently used first.

    @asynccontextmanager
    async def take_turn(self, name: str) -> AsyncIterator[Session]:
        """Wait until the session is free, and hold it. Raises `Refusal`."""
        if len(name) > MAX_NAME_CHARS:
            raise Refusal(f"A session's name can have at most {MAX_NAME_CHARS} characters. Nothing ran.")
        if name not in self._sessions:
            self._forget_oldest_names()
        session = self._sessions.pop(name, None) or Session()
        self._sessions[name] = session
        session.run_count += 1
        try:
            await _acquire(name, session)
            try:
                yield session
            finally:
                _release(session)
        finally:
            session.run_count -= 1

    @asynccontextmanager
    async def with_interpreter(self, name: str, session: Session, notes: list[str]) -> AsyncIterator[None]:
        """Give a live interpreter to the session whose turn the run holds. Raises `Refusal`."""
        try:
            await self._ensure_interpreter(name, session)
            yield
        finally:
            if session.on_trial:
                self._end_trial(name, session, notes)

    def mark_in_background(self, name: str, run_id: str) -> None:
        """Note that the run in this session has moved to the background, so that no other run waits behind it."""
        session = self._sessions.get(name)
        if session:
            session.background_run_id = run_id
            session.changed.notify()

    @property
    def has_interpreters(self) -> bool:
        return any(session.interpreter for session in self._sessions.values())

    @property
    def has_losses_to_report(self) -> bool:
        return any(session.loss_reason for session in self._sessions.values())

    def close(self) -> None:
        self._names.close()
        for session in self._sessions.values():
            session.lose("the gateway stopped")

    async def _ensure_interpreter(self, name: str, session: Session) -> None:
        if session.interpreter and not session.interpreter.alive:
            session.lose(_WORKER_STOPPED)
        if session.interpreter:
            return

        busy_count = sum(other.run_count > 0 for other in self._sessions.values())
        if busy_count > MAX_SESSIONS:
            raise Refusal(f"Busy: all {MAX_SESSIONS} of your sessions are running scripts. Nothing ran.")
        session.interpreter = await self._sandbox.interpreter()
        session.on_trial = True
        session.has_succeeded = False
        earlier_loss = await self._names.register(name)
        if earlier_loss and not session.is_registered:  # Otherwise this gateway knows better why the session was lost.
            session.loss_reason = earlier_loss
        session.is_registered = True

    def _forget_oldest_names(self) -> None:
        for name, session in list(self._sessions.items())[:-MAX_REMEMBERED]:
            if session.interpreter is None and session.run_count == 0:
                del self._sessions[name]

    def _end_trial(self, name: str, new_session: Session, notes: list[str]) -> None:
        """Keep a new session if there is room, or if it has earned the place of the least recently used one."""
        kept = [session for session in self._sessions.values() if session.interpreter and not session.on_trial]
        new_session.on_trial = False
        if len(kept) < MAX_SESSIONS or new_session.interpreter is None:
            return
        if not new_session.bound_names:
            new_session.lose(None)  # It holds nothing that a later run could miss.
            return
        idle = [session for session in kept if session.run_count == 0]
        if idle and new_session.has_succeeded:
            idle[0].lose(f"only the {MAX_SESSIONS} most recently used sessions are kept")
        else:
            new_session.lose(f"the limit of {MAX_SESSIONS} sessions was reached")
            notes.append(f"session {name!r} was not kept, since {MAX_SESSIONS} others hold data")


async def _acquire(name: str, session: Session) -> None:
    while session.in_use:
        run_id = session.background_run_id
        if run_id:
            raise Refusal(
                f"Not run: session {name!r} is in use by run {run_id}, which is still running. "
                f'Use another session or none, or wait for that run with resume="{run_id}" and code="".'
            )
        await session.changed.wait()
    session.in_use = True
    if session.idle_timer:
        session.idle_timer.cancel()


def _release(session: Session) -> None:
    reason = f"it was idle for {IDLE_SECONDS // 60} minutes"
    session.idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, session.lose, reason)
    session.in_use = False
    session.background_run_id = None
    session.changed.notify()
