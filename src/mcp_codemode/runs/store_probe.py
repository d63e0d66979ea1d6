"""Finds out whether the store works, at a bounded cost however often it is asked."""

import asyncio
import logging
import math
import time

from mcp_codemode.common.errors import StoreError
from mcp_codemode.runs.history import History

logger = logging.getLogger(__name__)

FRESH_SECONDS = 1
"""How long one check's answer is reused. Anyone may ask for `/ready`, and each check is a write."""
ANSWER_SECONDS = 3
"""A store that takes longer than this counts as down."""
WATCH_SECONDS = 15


class StoreProbe:
    """Runs at most one check at a time, and logs when the store goes down or comes back."""

    def __init__(self, history: History) -> None:
        self.is_down = False
        """What the latest check found."""
        self._history = history
        self._check: asyncio.Task[None] | None = None
        self._answered = asyncio.Event()
        self._ended_at = -math.inf

    async def refresh(self) -> None:
        """Bring `is_down` up to date."""
        is_checking = self._check is not None and not self._check.done()
        if not is_checking and time.monotonic() - self._ended_at > FRESH_SECONDS:
            self._answered.clear()
            self._check = asyncio.create_task(self._run_check())
        await self._answered.wait()

    async def watch(self) -> None:
        """Refresh regularly until cancelled, for an exporter that cannot wait for a check."""
        while True:
            await self.refresh()
            await asyncio.sleep(WATCH_SECONDS)

    async def close(self) -> None:
        self._ended_at = math.inf
        if self._check:
            self._check.cancel()
            await asyncio.wait([self._check])
        self._answered.set()

    async def _run_check(self) -> None:
        # A slow check is left running, so that checks do not pile up in a store that hangs.
        overdue = f"it did not answer within {ANSWER_SECONDS} s"
        timer = asyncio.get_running_loop().call_later(ANSWER_SECONDS, self._answer, overdue)
        try:
            await self._history.check()
        except StoreError as error:
            self._answer(str(error))
        else:
            self._answer(None)
        finally:
            timer.cancel()
            self._ended_at = max(self._ended_at, time.monotonic())
            self._answered.set()

    def _answer(self, failure: str | None) -> None:
        if failure is not None and not self.is_down:
            logger.warning("The store is down: %s", failure, extra={"event": "store_down"})
        elif failure is None and self.is_down:
            logger.warning("The store is back", extra={"event": "store_up"})
        self.is_down = failure is not None
        self._answered.set()
