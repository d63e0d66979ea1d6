"""Tells hosts when the list of tools or of prompts that they were given has changed."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

import anyio
import anyio.lowlevel
from mcp.server.session import ServerSession
from mcp.server.streamable_http_manager import DEFAULT_SESSION_IDLE_TIMEOUT
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged, ToolsListChanged

from mcp_codemode.common.callers import Identity
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs.callers import CallerState
from mcp_codemode.server.handshake import Context, is_modern
from mcp_codemode.upstreams.group import UpstreamGroup

MAX_SESSIONS_TO_NOTIFY = 1000
"""For each caller. Past this, the session that asked for a list longest ago is forgotten."""
NOTIFY_SECONDS = 2

ListKind = Literal["tools", "prompts"]


class _Subscriber:
    """The hosts of one caller, and the lists that they were given."""

    def __init__(self) -> None:
        self.served_lists: dict[tuple[Identity, ListKind], object] = {}
        self.legacy_sessions: dict[str | None, ServerSession] = {}
        """The sessions by their id, oldest first. The one session on stdio has no id."""
        self.bus = InMemorySubscriptionBus()
        # Each transport bounds one caller's requests in progress.
        self.listen_handler = ListenHandler(self.bus, max_subscriptions=sys.maxsize)
        self.watcher: asyncio.Task[None] | None = None
        self.expiry: asyncio.TimerHandle | None = None
        """Set while the caller is out of memory."""

    def close(self) -> None:
        self.listen_handler.close()
        if self.watcher:
            self.watcher.cancel()


class ListChangeNotifier:
    """Remembers the lists that each caller was given, and compares them with the current ones after each change.

    A modern host subscribes through `listen_handler_for`. A legacy host is notified in its session.
    """

    def __init__(
        self, runtime: GatewayRuntime, current_list: Callable[[CallerState, ListKind], Awaitable[object]]
    ) -> None:
        self._runtime = runtime
        self._current_list = current_list
        self._subscribers: defaultdict[str, _Subscriber] = defaultdict(_Subscriber)

    def listen_handler_for(self, caller: CallerState) -> ListenHandler:
        return self._subscribers[caller.name].listen_handler

    def note_served(self, context: Context, caller: CallerState, kind: ListKind, items: object) -> None:
        subscriber = self._subscribers[caller.name]
        subscriber.served_lists.setdefault((caller.identity, kind), items)
        if subscriber.watcher is None:
            subscriber.watcher = asyncio.create_task(
                self._watch(subscriber, caller.upstreams, caller.upstreams.version)
            )
        if is_modern(context):
            return
        session_id = context.request.headers.get("mcp-session-id") if context.request else None
        sessions = subscriber.legacy_sessions
        sessions.pop(session_id, None)  # Move it to the end.
        sessions[session_id] = context.session
        if len(sessions) > MAX_SESSIONS_TO_NOTIFY:
            del sessions[next(iter(sessions))]

    def forget(self, caller: str) -> None:
        """Stop watching for a caller who has left. Their sessions may come back to life until the SDK ends them."""
        left = self._subscribers.pop(caller, None)
        if left is None:
            return
        if left.expiry:
            left.expiry.cancel()
        left.close()
        if left.legacy_sessions:
            kept = self._subscribers[caller]
            kept.served_lists = left.served_lists
            kept.legacy_sessions = left.legacy_sessions
            loop = asyncio.get_running_loop()
            kept.expiry = loop.call_later(DEFAULT_SESSION_IDLE_TIMEOUT, self._subscribers.pop, caller, None)

    def note_request(self, caller: CallerState) -> None:
        """Watch again for a caller who is back, and announce what has changed while they were away."""
        subscriber = self._subscribers.get(caller.name)
        if subscriber and subscriber.expiry:
            subscriber.expiry.cancel()
            subscriber.expiry = None
            subscriber.watcher = asyncio.create_task(self._watch(subscriber, caller.upstreams, version=-1))

    def close(self) -> None:
        """End every subscription, and announce no more."""
        for subscriber in self._subscribers.values():
            subscriber.close()

    async def announce(self, caller: CallerState, kind: ListKind) -> None:
        subscriber = self._subscribers[caller.name]
        await subscriber.bus.publish(ToolsListChanged() if kind == "tools" else PromptsListChanged())
        async with anyio.create_task_group() as tasks:
            for session in list(subscriber.legacy_sessions.values()):
                tasks.start_soon(_notify, session, kind)
                await anyio.lowlevel.checkpoint()

    async def _watch(self, subscriber: _Subscriber, upstreams: UpstreamGroup, version: int) -> None:
        while True:
            await self._runtime.changed_since(version, upstreams)
            version = upstreams.version
            for (identity, kind), served in list(subscriber.served_lists.items()):
                caller = self._runtime.callers.state_of(identity)
                current = await self._current_list(caller, kind)
                if current != served:
                    subscriber.served_lists[identity, kind] = current
                    await self.announce(caller, kind)


async def _notify(session: ServerSession, kind: ListKind) -> None:
    # A host that has gone, or does not read, must not keep the others waiting.
    with suppress(Exception), anyio.move_on_after(NOTIFY_SECONDS):
        if kind == "tools":
            await session.send_tool_list_changed()
        else:
            await session.send_prompt_list_changed()
