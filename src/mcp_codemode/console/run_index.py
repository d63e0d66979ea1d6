"""Finds the runs that the console shows, and keeps what is slow to work out from their records."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from mcp_codemode.common.errors import DamagedRecord, Refusal
from mcp_codemode.ledger.lease import LEASE_SECONDS
from mcp_codemode.ledger.stores.base import LeaseOwner
from mcp_codemode.runs.history import History, PastRun
from mcp_codemode.store.records import RunSummary


@dataclass(frozen=True)
class RunActivity:
    """The figures of a run that only its calls can give."""

    tools: tuple[str, ...] = ()
    writes: int = 0
    seconds: float = 0
    """Unlike the time in the run's summary, this includes waits for approval."""

    @classmethod
    def of(cls, past: PastRun) -> "RunActivity":
        summary = past.summary
        calls = past.record.calls
        tools = tuple(dict.fromkeys(call.tool for call in calls))
        ends = [call.started + (call.seconds or 0) - summary.started for call in calls if call.started]
        return cls(tools, sum(call.wrote for call in calls), max([summary.seconds, *ends]))


@dataclass(frozen=True)
class IndexedRun:
    """A run's summary, with the store that has the rest of its record."""

    summary: RunSummary
    history: History

    @property
    def saved_bytes(self) -> int:
        """The size of the results, less the size of the reply. A run that has not ended has no reply yet."""
        if self.summary.status == "running":
            return 0
        return max(0, self.summary.fetched_bytes - self.summary.reply_bytes)


@dataclass
class RunDetails:
    """What has been worked out from records, by run id.

    Each value has the number of chunks that the record had, and holds until that changes.
    """

    activities: dict[str, tuple[int, RunActivity]] = field(default_factory=dict)
    final_statuses: dict[str, tuple[int, str]] = field(default_factory=dict)


class RunIndex(ABC):
    """The runs that one visitor may see. Every page finds its runs here, and nowhere else."""

    def __init__(self, details: RunDetails) -> None:
        self._activities = details.activities
        self._final_statuses = details.final_statuses

    @abstractmethod
    async def all_runs(self) -> tuple[list[IndexedRun], list[str]]:
        """Return every run, newest first, and the errors of the stores that could not be read."""

    @abstractmethod
    async def load(self, run_id: str) -> tuple[IndexedRun, PastRun]:
        """Load a run's whole record. Raises `Refusal`."""

    async def activity(self, run: IndexedRun) -> RunActivity:
        summary = run.summary
        chunks, activity = self._activities.get(summary.id, (None, RunActivity()))
        if chunks == summary.chunks:
            return activity
        try:
            activity = RunActivity.of(await run.history.load(summary.id, None))
        except Refusal:
            return activity  # A damaged record loses only its own details.
        self._activities[summary.id] = (summary.chunks, activity)
        await asyncio.sleep(0)  # A filter may load every record, and other requests must get their turn.
        return activity

    def known_tools(self, runs: Iterable[IndexedRun]) -> list[str]:
        """The tools of those of these runs whose activity has been loaded."""
        tools: set[str] = set()
        for run in runs:
            if run.summary.id in self._activities:
                _, activity = self._activities[run.summary.id]
                tools.update(activity.tools)
        return sorted(tools)

    async def status(self, run: IndexedRun, waiting: Collection[str]) -> str:
        """The same as `History.status`, or "waiting" for a run that has asked for approval."""
        summary = run.summary
        if summary.status != "running":
            return summary.status
        if summary.id in waiting:
            return "waiting"
        owner = await _recent_owner(run)
        if owner:
            return "waiting" if owner.is_asking else "running"

        chunks, status = self._final_statuses.get(summary.id, (None, "running"))
        if chunks != summary.chunks:
            status = await run.history.status(summary)
            if status != "running":
                self._final_statuses[summary.id] = (summary.chunks, status)
        return status


async def _recent_owner(run: IndexedRun) -> LeaseOwner | None:
    """The run's lease, if it was renewed lately. That counts as alive, so that no page waits for the next renewal."""
    try:
        lineage = await run.history.lineages.find(run.summary.id)
    except DamagedRecord:
        return None
    if lineage is None or not lineage.held or lineage.quiet_seconds > LEASE_SECONDS:
        return None
    if lineage.owner.run_id != run.summary.id:
        return None
    return lineage.owner
