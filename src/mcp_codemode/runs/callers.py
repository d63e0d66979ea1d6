"""Everything that belongs to one caller, and how that caller is reached during a run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from mcp_codemode.broker.approval import Ask
from mcp_codemode.broker.policy import Rules
from mcp_codemode.errors import Refusal
from mcp_codemode.models import Elicit, Progress
from mcp_codemode.runs.sessions import Sessions
from mcp_codemode.search.discovery import DiscoveryMemory
from mcp_codemode.shapes.learning import Shapes

LOCAL = "local"
"""The caller on stdio, on the command line and in the library. A token's is `http:NAME`."""


class Turns:
    """Bounds a caller's runs in progress, and the queue behind them."""

    def __init__(self, running: int, queued: int, closing: asyncio.Event) -> None:
        self._closing = closing
        self._slots = asyncio.Semaphore(running)
        self._limit = running + queued
        self._present = 0

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        if self._present >= self._limit:
            raise Refusal(f"Busy: you have {self._limit} runs in progress or queued. Nothing ran; retry when one ends.")
        self._present += 1
        try:
            async with self._slots:
                if self._closing.is_set():
                    raise Refusal("The gateway is shutting down. Nothing ran; retry in a moment.")
                yield
        finally:
            self._present -= 1


@dataclass(eq=False)
class Caller:
    name: str
    rules: Rules
    turns: Turns
    sessions: Sessions
    shapes: Shapes
    discovery: DiscoveryMemory = field(default_factory=DiscoveryMemory)
    approved: set[str] = field(default_factory=set)
    """Tools that need no further approval until the gateway stops."""


@dataclass
class Channel:
    """The ways back to whoever asked for a run."""

    ask: Ask | None = None
    elicit: Elicit | None = None
    progress: Progress | None = None
    away: bool = False
    """True while no request is open for the reply to travel on."""
    reply: str = ""
    """Set when the run ends, even by cancellation."""
