"""Decides whether each server is down, from what all its connections and calls find, and logs each change.

The gateway sends nothing to find out. A failure that one caller's credentials could explain is never an outage.
"""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mcp_codemode.common.budgets import clip
from mcp_codemode.common.callers import LOCAL
from mcp_codemode.common.errors import CallError
from mcp_codemode.common.models import UpstreamCall
from mcp_codemode.config.models import OpenApiServer
from mcp_codemode.upstreams.base import NO_ACCOUNT, PROXY_STATUSES
from mcp_codemode.upstreams.handle import UpstreamHandle

if TYPE_CHECKING:
    from mcp_codemode.upstreams.supervisor import UpstreamSupervisor

logger = logging.getLogger(__name__)

UNANSWERED_CALLS = 3
"""After this many calls in a row without an answer, a remote server is down. One alone may be a slow operation."""
MAX_LOGGED_OUTAGES = 5
LOG_WINDOW_SECONDS = 60
"""A server that keeps going down is logged `MAX_LOGGED_OUTAGES` times within this. A further line waits its turn."""
_CAUSE_CHARS = 500


@dataclass
class _ServerState:
    cause: str | None = None
    """Why the server is down, or None if it is not."""
    is_down_by_calls: bool = False
    unanswered_calls: int = 0
    is_logged_as_down: bool = False
    logged_at: deque[float] = field(default_factory=lambda: deque(maxlen=MAX_LOGGED_OUTAGES))
    postponed_line: asyncio.TimerHandle | None = None


class Outages:
    """The servers that are down, for all accounts together."""

    def __init__(self, supervisors_of: Callable[[str], list["UpstreamSupervisor"]]) -> None:
        self.is_logging = False
        """Commands such as `doctor` leave this off, since they report on the servers themselves."""
        self._supervisors_of = supervisors_of
        self._servers: defaultdict[str, _ServerState] = defaultdict(_ServerState)

    def is_down(self, name: str) -> bool:
        state = self._servers.get(name)
        return state is not None and state.cause is not None

    def note_status(self, handle: UpstreamHandle) -> None:
        """Learn from a connection whose status may have changed."""
        is_callers_api = isinstance(handle.server, OpenApiServer) and handle.key.account not in (LOCAL, NO_ACCOUNT)
        if handle.is_retired or is_callers_api:  # A caller's API is "ready" before it has sent anything.
            return
        if handle.status.state == "failed" and self._is_outage(handle):
            self._mark_down(handle.name, handle.status.cause)
        elif isinstance(handle.server, OpenApiServer) and self._servers[handle.name].is_down_by_calls:
            return  # That its spec has loaded says nothing of the service.
        elif handle.status.state in ("ready", "needs login") or handle.status.fault == "account":
            self._mark_up(handle.name)  # The server has answered.

    def note_idle(self, name: str) -> None:
        """Forget a server's outage if nobody is trying to reach it any more."""
        if not self.is_down(name):
            return
        states = {supervisor.handle.status.state for supervisor in self._supervisors_of(name)}
        if states <= {"idle", "needs login"}:
            self._mark_up(name, "is idle, and will be tried again at its next call")

    def note_call(self, handle: UpstreamHandle, call: UpstreamCall, error: CallError | None) -> None:
        """Learn from a call to a remote server. A process's own status says all there is to know of it."""
        if handle.is_command or handle.is_retired:
            return
        if error and call.found_unreachable:
            self._mark_down(handle.name, str(error), by_calls=True)
        elif error and error.status in PROXY_STATUSES:  # A proxy has answered, this call or the one that it waited for.
            self._count_unanswered(handle.name, error)
        elif not call.sent:
            return
        elif error and call.is_unanswered:
            self._count_unanswered(handle.name, error)
        else:
            self._mark_up(handle.name)

    def note_reload(self, names: Collection[str]) -> None:
        """Forget the servers that are not among the config's `names` any more, and those that are now idle."""
        for name in names:
            self.note_idle(name)
        for name in self._servers.keys() - set(names):
            postponed_line = self._servers.pop(name).postponed_line
            if postponed_line:
                postponed_line.cancel()

    def _is_outage(self, handle: UpstreamHandle) -> bool:
        fault = handle.status.fault
        if fault == "none":
            return False
        if handle.key.account == LOCAL or isinstance(handle.server, OpenApiServer):
            return True  # Everyone depends on this connection, or on the spec that it loads.
        if not handle.is_command:
            return fault == "server"
        if handle.server.caller_secrets and fault != "server":
            return False
        # Each caller has a process of their own.
        return all(supervisor.handle.status.state != "ready" for supervisor in self._supervisors_of(handle.name))

    def _count_unanswered(self, name: str, error: CallError) -> None:
        state = self._servers[name]
        state.unanswered_calls += 1
        if state.unanswered_calls >= UNANSWERED_CALLS:
            last = f"HTTP {error.status}" if error.status else "no answer"
            self._mark_down(
                name, f"{state.unanswered_calls} calls in a row failed, the last with {last}", by_calls=True
            )

    def _mark_down(self, name: str, cause: str, *, by_calls: bool = False) -> None:
        state = self._servers[name]
        if by_calls:
            state.is_down_by_calls = True
        state.cause = clip(" ".join(cause.split()), _CAUSE_CHARS)
        if not state.postponed_line:
            self._log_if_down(name)

    def _mark_up(self, name: str, news: str = "is back") -> None:
        state = self._servers.get(name)
        if state is None:
            return
        state.cause = None
        state.is_down_by_calls = False
        state.unanswered_calls = 0
        if state.is_logged_as_down:
            state.is_logged_as_down = False
            logger.warning("%s %s", name, news, extra={"event": "upstream_up", "server": name})

    def _log_if_down(self, name: str) -> None:
        state = self._servers[name]
        state.postponed_line = None
        if state.cause is None or state.is_logged_as_down or not self.is_logging:
            return
        now = time.monotonic()
        if len(state.logged_at) == MAX_LOGGED_OUTAGES and now < state.logged_at[0] + LOG_WINDOW_SECONDS:
            wait = state.logged_at[0] + LOG_WINDOW_SECONDS - now
            state.postponed_line = asyncio.get_running_loop().call_later(wait, self._log_if_down, name)
            return
        state.logged_at.append(now)
        state.is_logged_as_down = True
        logger.warning("%s is down: %s", name, state.cause, extra={"event": "upstream_down", "server": name})
