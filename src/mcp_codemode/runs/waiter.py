"""Keeps a request waiting for a run in this process, and decides when the run moves to the background."""

import asyncio
import time

from mcp_codemode.runs.run import Run
from mcp_codemode.runs.state import CUT_OFF, Delivery, RunPhase, StopReason
from mcp_codemode.runs.subscribers import ClientCallbacks

LINGER_SECONDS = 3
"""How long a request may outstay `runSeconds` for a script that started late or is computing. Hosts give up at 60."""
QUICK_WAIT_SECONDS = 0.05
"""A script whose waits are shorter than this is as busy as one that computes, and may be about to finish too."""

_BUSY = StopReason(
    "failed",
    "Busy: the run was still queued when its time was up (http.maxWorkers, http.maxRuns). Nothing ran; retry later. "
    "If your own runs are in the way, send a script that only calls list_runs() or stop_run(id).",
)


class RunWaiter:
    """One request's wait for one run."""

    def __init__(self, run: Run, client: ClientCallbacks, closing: asyncio.Event, *, started_it: bool) -> None:
        self._run = run
        self._client = client
        self._closing = closing
        self._started_it = started_it
        self._since = time.monotonic()

    async def wait(self, deadline: float | None) -> None:
        """Return when the run is done or, some time after the deadline, when it can go on without this request."""
        run = self._run
        timeout = None if deadline is None else max(0, deadline - time.monotonic())
        await asyncio.wait([run.task], timeout=timeout)
        await self._stop_if_still_queued()

        linger_until = None
        while run.state.phase is not RunPhase.DONE:
            if not self._may_leave():
                linger_until = None
                await self._wait_for_change(timeout=None)
                continue
            if linger_until is None:
                linger_until = time.monotonic() + LINGER_SECONDS
            seconds = self._seconds_until_leaving(linger_until)
            if seconds > 0:
                await self._wait_for_change(timeout=seconds)
            elif self._leave_or_stop():
                return

    async def _stop_if_still_queued(self) -> None:
        """Answer an HTTP caller with "Busy" before their host gives up."""
        if not self._lacks_worker():
            return
        # With a very short `runSeconds`, a run may reach the deadline before it has even asked for a worker.
        seconds = self._since + LINGER_SECONDS - time.monotonic()
        if seconds > 0:
            await self._wait_for_change(timeout=seconds)
        if self._lacks_worker():
            self._run.stop(_BUSY)

    def _lacks_worker(self) -> bool:
        run = self._run
        workers = run.caller.workers
        if workers is None or run.state.phase is not RunPhase.QUEUED:
            return False
        return workers.granted_at(run.id) is None

    def _can_outlast_request(self) -> bool:
        """Return whether the run may go to the background. Only a reply can tell the user of a question on the page."""
        run = self._run
        if run.limits.has_background or run.waits_for_approvals_page:
            return True
        # A run that was queued for long would reach its own time limit only after its host has given up.
        granted_at = run.caller.workers.granted_at(run.id) if run.caller.workers else None
        return granted_at is not None and granted_at - self._since > LINGER_SECONDS

    def _may_leave(self) -> bool:
        """Return whether the request could be answered with "Still running" now."""
        run = self._run
        if run.state.phase is not RunPhase.RUNNING or run.state.stop_reason or run.plan.is_direct_call:
            return False
        if not self._client.is_present:
            return False
        if self._started_it:
            return self._can_outlast_request()  # Otherwise the run ends at its own time limit.
        return True

    def _seconds_until_leaving(self, linger_until: float) -> float:
        """A script that is computing may be about to finish. One that is waiting has its `runSeconds`, and no more."""
        run = self._run
        now = time.monotonic()
        linger_seconds = linger_until - now
        if not run.clock.is_waiting:
            return linger_seconds
        seconds = run.clock.waiting_since + QUICK_WAIT_SECONDS - now
        if run.state.delivery is not Delivery.BACKGROUND and not run.waits_for_approvals_page:
            seconds = max(seconds, run.limits.run_seconds - run.clock.elapsed)
        return min(linger_seconds, seconds)

    async def _wait_for_change(self, timeout: float | None) -> None:
        changes = [self._run.changed.next_change(), self._client.presence_changed.next_change()]
        await asyncio.wait(changes, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    def _leave_or_stop(self) -> bool:
        """Let the run go on without this request, and return True. If it cannot go on, stop it and return False."""
        run = self._run
        if not self._can_outlast_request():
            return True  # The request that started the run is still waiting for it.
        if self._closing.is_set():
            run.stop(CUT_OFF)
            return False
        if run.move_to_background():
            return True
        message = (
            f"The run was stopped after {run.clock.elapsed:.0f}s (limits.runSeconds). It could not go on in the "
            f"background, which holds {run.caller.limiter.max_background} of your runs already (http.maxRuns). "
            "list_runs() shows them."
        )
        run.stop(StopReason("failed", message))
        return False
