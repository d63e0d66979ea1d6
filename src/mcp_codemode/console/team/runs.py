"""The gateway's runs, as one visitor may see them."""

import asyncio
import sys
import time

from mcp_codemode.common.callers import is_team_caller
from mcp_codemode.common.errors import StoreError
from mcp_codemode.console.run_index import IndexedRun, RunDetails, RunIndex
from mcp_codemode.console.team.viewer import Viewer
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs.callers import CallerState
from mcp_codemode.runs.history import History, PastRun, UnknownRun
from mcp_codemode.store.records import RunSummary

REUSE_FACTOR = 10
"""A list of runs is reused for this many times as long as it took to read, so that tabs cannot hold up the runs."""


class TeamRuns:
    """The list of all runs, which all visitors' pages share."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.details = RunDetails()
        self._summaries: list[RunSummary] = []
        self._fresh_until = 0.0
        self._reading = asyncio.Lock()

    async def summaries(self) -> list[RunSummary]:
        """Return every run's summary, newest first. Raises `StoreError`."""
        async with self._reading:
            started = time.monotonic()
            if started >= self._fresh_until:
                self._summaries = await self.history.records.summaries(sys.maxsize)
                self._drop_details_of_expired_runs()
                self._fresh_until = started + REUSE_FACTOR * (time.monotonic() - started)
            return self._summaries

    def _drop_details_of_expired_runs(self) -> None:
        ids = {summary.id for summary in self._summaries}
        for details in (self.details.activities, self.details.final_statuses):
            for run_id in details.keys() - ids:
                del details[run_id]


class ViewerRuns(RunIndex):
    """A visitor's own runs and, for an admin, those of all this gateway's callers. Any other is unknown."""

    def __init__(self, runs: TeamRuns, runtime: GatewayRuntime, viewer: Viewer, caller: CallerState) -> None:
        super().__init__(runs.details)
        self._runs = runs
        self._configs = set(runtime.config_identities)
        self._viewer = viewer
        self._caller = caller

    async def all_runs(self) -> tuple[list[IndexedRun], list[str]]:
        try:
            summaries = await self._runs.summaries()
        except StoreError as error:
            return [], [self._caller.masker.text(str(error))]
        return [IndexedRun(summary, self._runs.history) for summary in summaries if self._may_see(summary)], []

    async def load(self, run_id: str) -> tuple[IndexedRun, PastRun]:
        past = await self._runs.history.load(run_id, None if self._viewer.is_admin else self._viewer.name)
        if past.pruned or not self._may_see(past.summary):
            raise UnknownRun(run_id)
        if not self._viewer.is_admin:  # As with `recall`, today's policy applies to yesterday's results.
            withheld = self._caller.policy.withheld(past.record.calls, self._caller.catalog.current)
            for call in past.record.calls:
                if call.tool in withheld:
                    call.kept = None
        return IndexedRun(past.summary, self._runs.history), past

    def _may_see(self, summary: RunSummary) -> bool:
        """The store may also hold the runs of other gateways, and of the user who runs this one."""
        if summary.caller == self._viewer.name:
            return True
        is_of_this_gateway = is_team_caller(summary.caller) and not self._configs.isdisjoint(summary.configs)
        return is_of_this_gateway and self._viewer.may_see(summary.caller)
