"""A tool that only runs as a task: the call starts it, and its result is fetched afterwards."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from mcp_codemode.errors import CallError
from mcp_codemode.models import Json, Peer
from mcp_codemode.upstreams import slowdown
from mcp_codemode.upstreams.mcp.failures import Lost
from mcp_codemode.upstreams.mcp.wire import Reply

if TYPE_CHECKING:
    from mcp_codemode.upstreams.mcp.session import Session

_POLL_SECONDS = 1.0
_SHORTEST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 10.0
_CANCEL_SECONDS = 0.5


def requires_task(definition: Json | None) -> bool:
    execution = definition.get("execution") if definition else None
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


async def call_as_task(session: "Session", params: Json, peer: Peer) -> Reply:
    reply = await session.request("tools/call", params | {"task": {}}, peer)
    task = reply.parsed().get("task")
    if not isinstance(task, dict) or "taskId" not in task:
        return reply
    handle = {"taskId": task["taskId"]}
    try:
        return await _result(session, task, handle, peer)
    except asyncio.CancelledError:
        with suppress(CallError, TimeoutError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                await session.channel.request("tasks/cancel", handle)
        raise
    except Lost as lost:
        raise Lost(str(lost), delivered=True) from None  # The task did start.


async def _result(session: "Session", task: Json, handle: Json, peer: Peer) -> Reply:
    """Any state but `working` leads to `tasks/result`, which also carries the task's questions to the user."""
    try:
        while task.get("status") == "working":
            await asyncio.sleep(_interval(task))
            task = (await _fetch(session, "tasks/get", handle, peer)).parsed()
        return await _fetch(session, "tasks/result", handle, peer)
    except CallError as error:
        if task.get("status") != "failed":
            error.outcome = "unknown"
        elif error.status is None and task.get("statusMessage"):
            raise CallError(f"its task failed: {task['statusMessage']}", error.outcome, body=error.body) from None
        error.status = None  # It is about the fetching, and must not get the call itself sent again.
        raise


async def _fetch(session: "Session", method: str, handle: Json, peer: Peer) -> Reply:
    """Waits for as long as the server says to slow down. The call's own time limit ends that."""
    while True:
        try:
            return await session.request(method, handle, peer)
        except CallError as error:
            if not slowdown.asks_to_slow_down(error, repeatable=True):
                raise
            await asyncio.sleep(slowdown.named_wait(error.headers or {}) or _POLL_SECONDS)


def _interval(task: Json) -> float:
    asked = task.get("pollInterval")
    seconds = asked / 1000 if isinstance(asked, int | float) else _POLL_SECONDS
    return min(max(seconds, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS)
