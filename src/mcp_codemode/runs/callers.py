"""The state that the gateway keeps for each caller, and the limit on their runs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field

from mcp_codemode.calls.policy import PolicyRules
from mcp_codemode.catalog.live_catalog import LiveCatalog
from mcp_codemode.catalog.search.discovery import DiscoveryMemory
from mcp_codemode.catalog.shapes.learned_shapes import LearnedShapes
from mcp_codemode.common.callers import Identity
from mcp_codemode.common.errors import Refusal
from mcp_codemode.common.secrets import Masker
from mcp_codemode.runs.sessions import Sessions
from mcp_codemode.runs.state import SHUTTING_DOWN, StopReason
from mcp_codemode.runs.worker_limit import WorkerLimit, only_manages_runs, start_loan_timer
from mcp_codemode.upstreams.group import UpstreamGroup


class RunLimiter:
    """Limits one caller's runs in progress, how many of them are in the background, and the queue behind them.

    When background runs hold every slot, one extra slot is lent, so that a short run can still list or stop them.
    Any run may take that one, so there is also a spare slot, for scripts that do nothing else.
    """

    def __init__(self, max_running: int, max_queued: int, max_background: int, closing: asyncio.Event) -> None:
        self.max_background = min(max_background, max_running)
        self._max_running = max_running
        self._max_queued = max_queued
        self._closing = closing
        self._slots = asyncio.Semaphore(max_running)
        self._spare_slot = asyncio.Lock()
        self._spare_holder_id: str | None = None
        self._admitted = 0  # Runs that are in progress or queued.
        self._background_ids: set[str] = set()

    @property
    def has_runs(self) -> bool:
        return self._admitted > 0

    @property
    def is_full(self) -> bool:
        return self._slots.locked()

    def _check_open(self) -> None:
        """Raise `Refusal` if the gateway is shutting down."""
        if self._closing.is_set():
            raise Refusal(SHUTTING_DOWN.message)

    def check(self) -> None:
        """Raise `Refusal` if a new run could not even queue."""
        self._check_open()
        capacity = self._max_running + self._max_queued
        if self._is_lending:
            capacity += 1
        if self._admitted >= capacity:
            raise Refusal(
                f"Busy: you have {self._admitted} runs in progress or queued. Nothing ran; retry when one ends."
            )

    @asynccontextmanager
    async def slot(self, run_id: str) -> AsyncIterator[None]:
        """Wait for a free slot, and hold it. Raises `Refusal`."""
        self.check()
        self._admitted += 1
        try:
            await self._slots.acquire()
            try:
                yield
            finally:
                self._release(run_id)
        finally:
            self._admitted -= 1

    @asynccontextmanager
    async def spare_slot(self, run_id: str, stop_run: Callable[[StopReason], None]) -> AsyncIterator[None]:
        """Hold the spare slot for a limited time. While it is free, a full queue is no obstacle. Raises `Refusal`."""
        self._check_open()
        if self._spare_slot.locked():
            self.check()
        self._admitted += 1
        try:
            async with self._spare_slot:
                self._spare_holder_id = run_id
                timer = start_loan_timer(stop_run)
                try:
                    yield
                finally:
                    timer.cancel()
        finally:
            self._admitted -= 1

    def move_to_background(self, run_id: str) -> bool:
        """Count a run that holds a slot as a background run. Return False if there is no room for one more."""
        if run_id == self._spare_holder_id:
            return True
        if len(self._background_ids) >= self.max_background:
            return False
        self._background_ids.add(run_id)
        if self._is_lending:
            self._slots.release()
        return True

    def _release(self, run_id: str) -> None:
        # The first background run to end repays the lent slot, by not releasing its own.
        repays_loan = self._is_lending and run_id in self._background_ids
        if not repays_loan:
            self._slots.release()
        self._background_ids.discard(run_id)

    @property
    def _is_lending(self) -> bool:
        return len(self._background_ids) == self._max_running


@dataclass(eq=False)
class CallerState:
    """Everything that belongs to one caller. Callers share none of it but `workers`.

    A caller whose tokens name different groups has one of these for each. They differ in `identity` and `policy` alone.
    """

    identity: Identity
    policy: PolicyRules
    catalog: LiveCatalog
    limiter: RunLimiter
    sessions: Sessions
    shapes: LearnedShapes
    workers: WorkerLimit | None
    """The limit that all HTTP callers share. The local caller has none."""
    discovery: DiscoveryMemory = field(default_factory=DiscoveryMemory)
    listing_deadline: float | None = None
    """When the wait for servers with no listing ends. It begins at the caller's first need of the catalog."""

    def slot(
        self, run_id: str, script: str, stop_run: Callable[[StopReason], None]
    ) -> AbstractAsyncContextManager[None]:
        """Return the slot for a run. An HTTP caller's script that lists or stops runs does not wait behind them."""
        if self.workers and self.limiter.is_full and only_manages_runs(script):
            return self.limiter.spare_slot(run_id, stop_run)
        return self.limiter.slot(run_id)

    @property
    def name(self) -> str:
        return self.identity.name

    @property
    def upstreams(self) -> UpstreamGroup:
        return self.catalog.upstreams

    @property
    def masker(self) -> Masker:
        return self.catalog.upstreams.masker
