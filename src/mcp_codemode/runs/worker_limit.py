"""Shares `http.maxWorkers` worker processes among all HTTP callers.

A run holds one worker from the parsing of its script to its end, rehearsal included. A session holds one between runs
too. The last worker is a spare, which is never held for long:

- The sandbox uses it to parse a script or edit blocks, so a run that needs a second worker for that always gets one.
  So does a run that is checked before it queues.
- It is lent to a script that only lists or stops runs, so a caller can always free their own workers.

The sandbox's pool has the same limit, which covers the parsers and the workers that it keeps warm.
"""

import asyncio
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from mcp_codemode.runs.sessions import Session
from mcp_codemode.runs.state import StopReason

RESERVED_SHARE = 0.25
"""The share of the workers that is only for callers with nothing running, since a run may keep its worker for hours."""
EVICTION_SECONDS = 2
"""How long a run waits for another to end before it takes an idle session's worker. A burst then costs no session."""
LOAN_SECONDS = 20
"""How long the spare worker is lent. Stopping a run on another replica can take 15 s."""

_MANAGES_RUNS = re.compile(r"\b(list_runs|stop_run)\b")
_CALLS_TOOLS = re.compile(r"\b(tools\s*[.\[]|call_tool\b)")
_EVICTED = "the gateway needed its worker for another run, at the limit of http.maxWorkers"
_LOAN_OVERDUE = StopReason(
    "failed",
    f"The run was stopped after {LOAN_SECONDS}s. It had skipped the queue (http.maxWorkers, http.maxRuns), which is "
    "only for listing and stopping runs.",
)


@dataclass(eq=False)
class RunWorkerRequest:
    """One run's need of a worker."""

    run_id: str
    caller: str
    code: str
    session: Session | None
    stop_run: Callable[[StopReason], None]

    granted: asyncio.Event = field(default_factory=asyncio.Event)
    granted_at: float = 0.0
    may_borrow: bool = False
    may_evict: bool = False


class WorkerLimit:
    """Decides which run gets the next worker, and which idle session gives up its own."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._capacity = limit - 1  # This leaves the spare.
        self._unreserved = self._capacity - max(1, int(self._capacity * RESERVED_SHARE))
        self._queue: list[RunWorkerRequest] = []
        self._running: dict[str, RunWorkerRequest] = {}
        self._idle_sessions: dict[Session, str] = {}  # Each has its caller's name. The longest idle is first.
        self._borrower: RunWorkerRequest | None = None
        self._loan_timer: asyncio.TimerHandle | None = None

    @property
    def in_use(self) -> int:
        """How many workers are held by runs and by idle sessions."""
        return len(self._running) + len(self._idle_sessions)

    @property
    def waiting(self) -> int:
        """How many runs are waiting for a worker."""
        return len(self._queue)

    def granted_at(self, run_id: str) -> float | None:
        """Return when a run got its worker, by the monotonic clock, or None if it has none."""
        request = self._running.get(run_id)
        return request.granted_at if request else None

    def is_free_for(self, request: RunWorkerRequest) -> bool:
        """Return whether a request would get a worker without queueing."""
        return not self._queue and self._is_within_share(request) and self._has_worker_for(request)

    @asynccontextmanager
    async def hold(self, request: RunWorkerRequest) -> AsyncIterator[None]:
        """Wait for a worker, and hold it. The run's session then keeps it for as long as it has an interpreter."""
        try:
            if self.is_free_for(request):
                self._grant(request)
            else:
                await self._wait_in_queue(request)
            yield
        finally:
            if request.granted.is_set():
                self._release(request)

    async def _wait_in_queue(self, request: RunWorkerRequest) -> None:
        def allow_eviction() -> None:
            request.may_evict = True
            self._serve_queue()

        request.may_borrow = only_manages_runs(request.code)
        timer = asyncio.get_running_loop().call_later(EVICTION_SECONDS, allow_eviction)
        self._queue.append(request)
        try:
            self._serve_queue()
            await request.granted.wait()
        finally:
            timer.cancel()
            if not request.granted.is_set():
                self._queue.remove(request)

    def _serve_queue(self) -> None:
        while self._queue:
            request = self._next_with_free_worker() or self._next_by_loan() or self._next_by_eviction()
            if request is None:
                return
            self._queue.remove(request)
            self._grant(request)

    def _next_with_free_worker(self) -> RunWorkerRequest | None:
        return next(filter(self._has_worker_for, self._eligible()), None)

    def _next_by_loan(self) -> RunWorkerRequest | None:
        """Lend the spare worker to the first run that may have it, and return that run's request."""
        if self._borrower:
            return None
        request_counts = self._run_counts() + Counter(request.caller for request in self._queue)
        for request in self._queue:
            has_other_runs = request_counts[request.caller] > 1
            if request.may_borrow and has_other_runs:
                self._borrower = request
                self._loan_timer = start_loan_timer(request.stop_run)
                return request
        return None

    def _next_by_eviction(self) -> RunWorkerRequest | None:
        """End an idle session for the first run that may have its worker, and return that run's request."""
        if not self._idle_sessions:
            return None
        for request in self._eligible():
            if self._running and not request.may_evict:
                continue
            session = self._session_to_evict(request.caller)
            if session:
                self._stop_counting(session)
                session.evict(_EVICTED)
                return request
        return None

    def _eligible(self) -> list[RunWorkerRequest]:
        """Return the queued requests that are within their callers' shares. Callers with the fewest runs are first."""
        run_counts = self._run_counts()
        fewest_first = sorted(self._queue, key=lambda request: run_counts[request.caller])
        return list(filter(self._is_within_share, fewest_first))

    def _is_within_share(self, request: RunWorkerRequest) -> bool:
        if len(self._running) < self._unreserved:
            return True
        return all(other.caller != request.caller for other in self._running.values())

    def _has_worker_for(self, request: RunWorkerRequest) -> bool:
        return request.session in self._idle_sessions or self.in_use < self._capacity

    def _session_to_evict(self, caller: str) -> Session | None:
        """Return the longest idle session of whoever holds the most workers, among those that the caller may end."""
        run_counts = self._run_counts()
        held = run_counts + Counter(self._idle_sessions.values())
        candidates = []
        for session, owner in self._idle_sessions.items():
            if owner == caller or not run_counts[caller] or held[owner] > held[caller] + 1:
                candidates.append(session)

        def rank(session: Session) -> tuple[bool, int]:
            is_unwanted = session.run_count == 0
            return is_unwanted, held[self._idle_sessions[session]]

        return max(candidates, key=rank, default=None)

    def _run_counts(self) -> Counter[str]:
        return Counter(request.caller for request in self._running.values())

    def _grant(self, request: RunWorkerRequest) -> None:
        if request.session:
            self._stop_counting(request.session)
        self._running[request.run_id] = request
        request.granted_at = time.monotonic()
        request.granted.set()

    def _release(self, request: RunWorkerRequest) -> None:
        del self._running[request.run_id]
        session = request.session
        if request is self._borrower:
            self._end_loan(session)
        if session and session.interpreter:
            self._idle_sessions[session] = request.caller
            session.on_loss = partial(self._on_session_loss, session)
        # The caller's other runs go to the back, so that callers with equally many runs take turns.
        self._queue.sort(key=lambda queued: queued.caller == request.caller)
        self._serve_queue()

    def _end_loan(self, session: Session | None) -> None:
        assert self._loan_timer
        self._loan_timer.cancel()
        self._borrower = None
        if session and self.in_use >= self._capacity:  # A session that began on the spare worker cannot keep it.
            session.evict(_EVICTED)

    def _on_session_loss(self, session: Session) -> None:
        self._stop_counting(session)
        self._serve_queue()

    def _stop_counting(self, session: Session) -> None:
        self._idle_sessions.pop(session, None)
        session.on_loss = None


def start_loan_timer(stop_run: Callable[[StopReason], None]) -> asyncio.TimerHandle:
    """Stop a run that has skipped a queue after `LOAN_SECONDS`, unless the timer is cancelled."""
    return asyncio.get_running_loop().call_later(LOAN_SECONDS, stop_run, _LOAN_OVERDUE)


def only_manages_runs(code: str) -> bool:
    """Judge by the text, since parsing may need a worker. `LOAN_SECONDS` bounds the cost of a wrong guess."""
    return bool(_MANAGES_RUNS.search(code)) and not _CALLS_TOOLS.search(code)
