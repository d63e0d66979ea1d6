"""Reads runs back from their records and from the ledger, as any process can."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from codemode_sandbox import MediaBlock
from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import DamagedRecord, Refusal, StoreError
from mcp_codemode.common.secrets import MASK
from mcp_codemode.config.models import Settings
from mcp_codemode.ledger import open_ledger_store
from mcp_codemode.ledger.claims import LineageLog
from mcp_codemode.ledger.lineages import POLL_SECONDS, Lineages
from mcp_codemode.ledger.stores.base import Lineage
from mcp_codemode.runs.dry_reply import DryRun
from mcp_codemode.runs.reply import Reply
from mcp_codemode.runs.request import digest_of
from mcp_codemode.runs.resume_advice import after_interruption
from mcp_codemode.store import open_store
from mcp_codemode.store.records import CallRecord, RunRecord, RunStatus, RunSummary, assemble, encode

logger = logging.getLogger(__name__)

STOP_SECONDS = 15
"""How long to wait for another process to stop a run."""

Status = RunStatus | Literal["interrupted"]
"""A run is "interrupted" if its gateway died before it could finish the record."""


class UnknownRun(Refusal):
    """The caller has no run with this id."""

    def __init__(self, run_id: str) -> None:
        super().__init__(
            f"Unknown run {run_id[:40]!r}. A run's id is in the last line of its reply; old records expire."
        )


@dataclass(frozen=True)
class PastRun:
    """A run as the store has it. The run may still be going."""

    summary: RunSummary
    record: RunRecord
    lineage: Lineage | None
    partial: bool
    """Whether the record may lack calls that were sent."""
    pruned: bool = False
    """Whether the record and the ledger's spare copy of it are both gone, leaving only the claims."""

    @property
    def has_final_reply(self) -> bool:
        return self.summary.status in ("ok", "failed", "stopped")

    @property
    def has_script(self) -> bool:
        """False if the script is lost, or if it held a secret, which the record has masked."""
        code = self.record.code
        if MASK in code:
            return digest_of(code) == self.summary.digest  # The script itself may have spelled the mask.
        return bool(code)

    @property
    def session(self) -> str:
        """The session of the lineage's latest run. Records do not keep it."""
        return self.lineage.owner.session if self.lineage else ""

    @property
    def resumable(self) -> bool:
        if self.lineage:
            # With no renewal, the gateway was killed as the run began, and the ledger cannot vouch for what it sent.
            return self.lineage.is_intact and self.lineage.renewals > 0
        # A complete record from before there was a ledger is migrated when it is first resumed.
        return self.summary.version == 1 and not self.summary.lineage and not self.partial

    def reply(self) -> Reply:
        """Build the run's reply again."""
        summary = self.summary
        record = self.record
        reply = Reply(
            summary.id,
            calls=record.calls,
            seconds=summary.seconds,
            output=record.output,
            shown=record.shown,
            value_json=record.value_json,
            media=[MediaBlock(*item) for item in record.media],
            files=record.files,
            links=record.links,
            error=record.error,
            notes=list(record.notes),
            recorded=not self.pruned,
            resumable=self.resumable,
            partial=self.partial,
        )
        if record.shown is None:
            reply.shown = shown_value(record.value_json)
        if summary.dry_run:
            reply.dry_run = DryRun(self.session, record.cut_at)
        if summary.status in ("cancelled", "stopped") and self.resumable:
            reply.advice = after_interruption(summary.id, is_script_kept=self.has_script)
        return reply


def shown_value(value_json: str | None) -> str | None:
    """Return a value as the model usually reads it: a string as it is, and anything else as JSON."""
    if value_json and value_json.startswith('"'):
        return str(jsonio.loads(value_json))
    return value_json


@dataclass(frozen=True)
class _StoredRecord:
    """What the record store has of one run."""

    summary: RunSummary
    chunks: list[bytes]
    record: RunRecord

    @property
    def has_gap(self) -> bool:
        return len(self.chunks) < self.summary.chunks

    @property
    def is_complete(self) -> bool:
        return self.summary.status != "running" and not self.has_gap


class History:
    """The record store and the ledger, and the questions about runs that take both to answer."""

    def __init__(self, settings: Settings) -> None:
        self.records = open_store(settings)
        self.lineages = Lineages(open_ledger_store(settings))

    async def load(self, run_id: str, caller: str | None) -> PastRun:
        """Return a run of this caller, or of any caller if that is None. Raises `Refusal`."""
        if not (run_id.isascii() and run_id.isalnum()):
            raise UnknownRun(run_id)
        try:
            past = await self._load(run_id)
        except DamagedRecord as error:
            raise Refusal(f"Run {run_id} cannot be read, because {error}. Other runs are not affected.") from None
        except StoreError as error:
            raise Refusal(
                f"Run {run_id} cannot be read, because the store failed: {error}. "
                "Tell the user, and try again once it works."
            ) from None
        # Another caller's run gets the same answer as one that never existed.
        if past is None or caller not in (None, past.summary.caller):
            raise UnknownRun(run_id)
        return past

    async def latest(self, limit: int, caller: str | None) -> list[tuple[RunSummary, Status]]:
        """Return the latest runs, newest first. Raises `StoreError`."""
        summaries = await self.records.summaries(limit, caller)
        statuses = await asyncio.gather(*map(self.status, summaries))
        return list(zip(summaries, statuses, strict=True))

    async def status(self, summary: RunSummary) -> Status:
        """Return a run's status. If its record has no end, this waits as `is_alive` does. Raises `StoreError`."""
        if summary.status != "running":
            return summary.status
        try:
            if await self.is_alive(summary.id):
                return summary.status
            past = await self._load(
                summary.id
            )  # The run may have ended meanwhile, or only the ledger may have its end.
        except DamagedRecord:
            return "interrupted"
        if past is None or past.summary.status == "running":
            return "interrupted"
        return past.summary.status

    async def is_alive(self, run_id: str) -> bool:
        """For a run in another process, this waits for the next renewal of its lease. Raises `StoreError`."""
        lineage = await self.lineages.find(run_id)
        if lineage is None or lineage.owner.run_id != run_id:
            return False
        lineage, is_alive = await self.lineages.check_alive(lineage)
        return is_alive and lineage.owner.run_id == run_id

    async def ask_to_stop(self, run_id: str) -> None:
        """Leave a stop request in the ledger, which the run sees when it next renews its lease."""
        lineage = await self.lineages.find(run_id)
        if lineage:
            await self.lineages.store.ask_to_stop(lineage.id, run_id)

    async def stop(self, run_id: str, caller: str | None) -> str:
        """Stop a run through the ledger, and say what came of it. Raises `Refusal` or `StoreError`."""
        past = await self.load(run_id, caller)
        if past.lineage is None and past.summary.status == "running":
            raise Refusal(
                f"Run {run_id} is not in the ledger, so it cannot be stopped from here. If it is still running, "
                "stop_run in its own gateway stops it, and so does stopping that gateway."
            )
        # A run that has been resumed goes on under another id.
        latest_id = past.lineage.owner.run_id if past.lineage else run_id
        if not await self.is_alive(latest_id):
            return f"Run {run_id} had already ended ({await self.status(past.summary)})."

        await self.ask_to_stop(latest_id)
        deadline = time.monotonic() + STOP_SECONDS
        while await self.is_alive(latest_id):
            if time.monotonic() > deadline:
                raise Refusal(f"Run {latest_id} was asked to stop, but it is still running after {STOP_SECONDS}s.")
            await asyncio.sleep(POLL_SECONDS)
        if latest_id == run_id:
            return f"Run {run_id} was stopped."
        return f"Run {latest_id}, which resumed {run_id}, was stopped."

    async def mark_delivered(self, run_id: str, lineage_id: str) -> None:
        """Store that a run's reply has reached someone. From now on, the same code starts a new run."""
        try:
            await self.lineages.store.unwatch(lineage_id, run_id)
        except StoreError as error:
            logger.warning("Run %s could not be marked as reported: %s", run_id, error)
        with suppress(StoreError):
            found = await self.records.read(run_id)
            if found is None:
                return
            summary, _ = found
            if summary.unreported:
                summary.unreported = False
                await self.records.append(summary, encode(RunRecord()))

    async def clear(self) -> int:
        """Delete every record, and return how many. Claims stay: they hold no data, and still stop a second write."""
        await self.lineages.store.drop_spares()
        return await self.records.clear()

    async def check(self) -> None:
        """Raise `StoreError` if the ledger or the record store cannot take a write now."""
        await self.lineages.store.check()
        await self.records.set_note("check", "time", str(time.time()).encode())

    async def require_supported(self) -> None:
        """Raise `ConfigError` if the store is a Redis cluster, say, or refuses us. One that is down may come back."""
        with suppress(StoreError):
            await self.lineages.store.require_supported()

    async def close(self) -> None:
        try:
            await self.lineages.close()
        finally:
            await self.records.close()

    async def _load(self, run_id: str) -> PastRun | None:
        """Either store may fail, as long as the other has enough to answer with."""
        stored = None
        record_error = None
        try:
            stored = await self._read_record(run_id)
        except StoreError as error:
            record_error = error

        if stored and stored.is_complete:
            lineage = None
            with suppress(StoreError):
                lineage = await self.lineages.find(run_id)
            return PastRun(stored.summary, stored.record, lineage, partial=False)

        lineage = await self.lineages.find(run_id)
        if stored and (lineage is None or stored.summary.version == 1):
            return PastRun(stored.summary, stored.record, lineage, partial=True)
        if lineage:
            return _complete_from_ledger(run_id, stored, lineage, await self.lineages.log(lineage.id))
        if record_error:
            raise record_error
        return None

    async def _read_record(self, run_id: str) -> _StoredRecord | None:
        found = await self.records.read(run_id)
        if found is None:
            return None
        summary, chunks = found
        return _StoredRecord(summary, chunks, assemble(chunks, summary.version))


def _complete_from_ledger(run_id: str, stored: _StoredRecord | None, lineage: Lineage, log: LineageLog) -> PastRun:
    """Fill in a record that is unfinished, has gaps or is missing, from the ledger's spare copies and claims."""
    spares = log.spares.get(run_id, [])
    if stored:
        summary = stored.summary
        record = assemble([*spares, *stored.chunks])
    else:
        summary = _head_from_ledger(run_id, lineage, log)
        record = assemble(spares)

    owner = lineage.owner
    has_ended_in_ledger = owner.run_id == run_id and owner.status != "running"
    if summary.status == "running" and has_ended_in_ledger:
        summary.status = owner.status
        record.error = (
            f"The run has ended ({owner.status}), but the store lost its reply. "
            "Resuming it replays what it did and, if it was not finished, goes on."
        )
    record.calls += _unrecorded_writes(run_id, log, record.calls)
    has_gap = stored is not None and stored.has_gap
    is_pruned = stored is None and not record.code
    return PastRun(summary, record, lineage, partial=has_gap or not lineage.is_intact, pruned=is_pruned)


def _head_from_ledger(run_id: str, lineage: Lineage, log: LineageLog) -> RunSummary:
    opening = next(run for run in log.runs if run.run_id == run_id)
    return RunSummary(
        version=2,
        id=run_id,
        caller=lineage.owner.caller,
        digest=opening.digest,
        started=opening.started,
        lineage=lineage.id,
        dry_run=opening.dry_run,
    )


def _unrecorded_writes(run_id: str, log: LineageLog, calls: Sequence[CallRecord]) -> list[CallRecord]:
    """Return a stand-in for each write that the run claimed and its record lacks."""
    recorded_ticks = {call.tick for call in calls if call.writes}
    writes: list[CallRecord] = []
    for claim in log.claims:
        if log.run_of(claim).run_id == run_id and claim.sent not in recorded_ticks:
            number = len(calls) + len(writes)
            writes.append(CallRecord(number, claim.tool, b'"no longer kept"', claim.outcome, writes=True))
    return writes
