"""Asks the user about the calls that policy holds back, while the script waits where it is."""

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from codemode_sandbox import Clock
from mcp_codemode.errors import CallError
from mcp_codemode.models import Elicit, Json

logger = logging.getLogger(__name__)

GATHER_SECONDS = 0.03
"""How long a question waits for other calls to join it."""
QUESTION_CHARS = 40_000


@dataclass(frozen=True)
class PendingCall:
    """A call that waits for approval."""

    tool: str
    """`server.tool`, in original names."""
    arguments: Json


Consent = Literal["once", "always", "no"]
Ask = Callable[[Sequence[PendingCall]], Awaitable[Consent]]


class Approvals:
    """One run's questions, put one at a time."""

    def __init__(self, ask: Ask | None, standing: set[str], clock: Clock, seconds: float) -> None:
        """`standing` holds the tools that this caller has approved until the gateway stops."""
        self._ask = ask
        self._standing = standing
        self._clock = clock
        self._seconds = seconds
        self._waiting: list[tuple[PendingCall, asyncio.Future[str]]] = []
        self._asking: asyncio.Task[None] | None = None

    async def require(self, call: PendingCall, *, or_fail: bool) -> bool:
        """Return when the call may go, saying whether the user approved it. Raises `CallError` when it may not."""
        if call.tool in self._standing:
            return True
        if self._ask is None:
            if not or_fail:
                return False
            raise CallError(
                "Not sent: it needs the user's approval, and this host cannot ask. The user can take it out of "
                "codemode.policy.ask (and list it under codemode.direct, to get the host's own prompt), "
                "or use a host that supports elicitation.",
                "denied",
            )
        refusal: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._waiting.append((call, refusal))
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._put_questions(self._ask))
        with self._clock.paused():
            if reason := await refusal:
                raise CallError(f"Not sent: {reason}", "denied")
        return True

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    async def _put_questions(self, ask: Ask) -> None:
        while self._waiting:
            await asyncio.sleep(GATHER_SECONDS)
            batch, self._waiting = self._waiting, []
            calls = [call for call, refusal in batch if not refusal.done() and call.tool not in self._standing]
            reason = await self._refusal(ask, calls) if calls else ""
            for call, refusal in batch:
                if not refusal.done():
                    refusal.set_result("" if call.tool in self._standing else reason)

    async def _refusal(self, ask: Ask, calls: list[PendingCall]) -> str:
        try:
            async with asyncio.timeout(self._seconds):
                answer = await ask(calls)
        except TimeoutError:
            return f"the user did not answer within {self._seconds:g}s (limits.approvalSeconds)."
        except Exception as error:
            logger.warning("Asking for approval failed: %r", error)
            return f"asking the user for approval failed ({error})."
        if answer == "always":
            self._standing.update(call.tool for call in calls)
        return "the user declined this call. Do not retry it unless they ask." if answer == "no" else ""


def question(calls: Sequence[PendingCall]) -> str:
    """The calls as the user reads them. Only long strings are cut, so every key stays in view."""
    lines = [f"{call.tool} {json.dumps(call.arguments, ensure_ascii=False)}" for call in calls]
    if sum(map(len, lines)) > QUESTION_CHARS:
        room = max(200, QUESTION_CHARS // len(calls) // 2)
        lines = [f"{call.tool} {json.dumps(_shortened(call.arguments, room), ensure_ascii=False)}" for call in calls]
    # Invisible and direction-changing characters could make one argument read as another.
    lines = [re.sub(r"[^ -~]", lambda m: m[0] if m[0].isprintable() else ascii(m[0])[1:-1], line) for line in lines]
    return "\n".join(["Allow this call?" if len(calls) == 1 else f"Allow these {len(calls)} calls?", *lines])


def _shortened(value: Any, room: int) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item, room) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, room) for item in value]
    if isinstance(value, str) and len(value) > room:
        return f"{value[:room]}[{len(value) - room} more characters]"
    return value


def by_elicitation(elicit: Elicit) -> Ask:
    """Ask through the host, with a form that approves once when it is accepted as it stands."""

    async def ask(calls: Sequence[PendingCall]) -> Consent:
        tools = ", ".join(dict.fromkeys(call.tool for call in calls))
        always = {"type": "boolean", "title": f"Allow {tools} until the gateway stops", "default": False}
        form = {"type": "object", "properties": {"always": always}}
        reply = await elicit({"message": question(calls), "requestedSchema": form})
        if reply.get("action") != "accept":
            return "no"
        return "always" if (reply.get("content") or {}).get("always") is True else "once"

    return ask
