"""Loads what a lineage's earlier runs did, arranged for the next run to replay.

The ledger's claims say which writes were sent. The runs' records add the results, the reads and the failed calls.
"""

import asyncio
import logging
import math
from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from mcp_codemode.common.errors import StoreError
from mcp_codemode.ledger import version1
from mcp_codemode.ledger.claims import TICKS_PER_RUN, CallKey, Claim, LineageLog, RunStart, key_of
from mcp_codemode.ledger.dry_run.plan import DryRunPlan
from mcp_codemode.store.base import RecordStore
from mcp_codemode.store.records import CallRecord, RunRecord, RunSummary, assemble

logger = logging.getLogger(__name__)

MAX_RECORD_BYTES = 200_000_000
"""Records are loaded newest first, up to this. A resume's record has all that it replayed, so older ones add little."""


@dataclass
class ReplayHistory:
    """The earlier runs' calls. A replay uses up `writes` and `reads`, so each replay needs its own copy of this."""

    writes: dict[CallKey, deque[Claim]] = field(default_factory=dict)
    """The writes that may have taken effect. For each occurrence in order, this has its latest such claim."""
    write_records: dict[int, CallRecord] = field(default_factory=dict)
    """The records of writes, by tick."""
    expected_ticks: set[int] = field(default_factory=set)
    """The ticks of the writes that this script is expected to match: those of its ancestors and of the same script."""
    occurrences: dict[CallKey, int] = field(default_factory=dict)
    """The highest occurrence of each write so far, including failed ones."""
    failed: set[CallKey] = field(default_factory=set)
    """The reads and writes that failed or were denied at least once."""
    unsent: dict[str, list[CallRecord]] = field(default_factory=dict)
    """By tool, the calls that failed, or that were refused because their data had changed."""

    reads: dict[CallKey, deque[CallRecord]] = field(default_factory=dict)
    """The reads that may be replayed, with each occurrence in order."""
    refused_reads: dict[CallKey, CallRecord] = field(default_factory=dict)
    """The reads that their upstream refused, as with a 404."""
    approved_reads: dict[CallKey, CallRecord] = field(default_factory=dict)
    """The reads that the user approved. Repeating one for a check needs no new approval."""

    answered_tools: set[str] = field(default_factory=set)
    """The tools with a call that may have taken effect, returned a result, or was listed by a dry run."""
    seconds_before_calls: float = 0
    """How long the earlier runs lasted before the first call was answered."""
    seconds_after_calls: float = 0
    """How long the earlier runs lasted after the last call was answered."""
    dry_run_plan: DryRunPlan | None = None
    """The list of the nearest dry run among this run's ancestors."""


class _LoadedRun(NamedTuple):
    """An earlier run's record. Without a summary, the record is empty or was rebuilt from the ledger's spares."""

    summary: RunSummary | None
    record: RunRecord
    size: int


async def load_replay_history(log: LineageLog, store: RecordStore, *, reads_anew: bool = False) -> ReplayHistory:
    """Load the history for the log's last run, which has just begun. With `reads_anew`, every read is outdated."""
    history = ReplayHistory()
    this_run = log.runs[-1]
    dry_run = _nearest_dry_run(log, this_run)
    superseded_dry_runs = _superseded_dry_run_ids(log)
    summaries: list[RunSummary] = []
    outdated_keys: set[CallKey] = set()
    bytes_left = MAX_RECORD_BYTES
    for run in reversed(log.runs[:-1]):
        if bytes_left <= 0 and run is not dry_run:
            continue
        summary, record, size = await _load_run(run, log, store)
        bytes_left -= size
        if summary:
            summaries.append(summary)
        if run is dry_run:
            history.dry_run_plan = _plan_of(dry_run, log, summary, record.calls)

        # A dry run that follows a finished one asks what the script would write now. So the reads of that finished
        # dry run, and of all older runs, are outdated.
        if run.run_id in superseded_dry_runs and summary and summary.status == "ok":
            reads_anew = True
        outdated_keys.update(record.outdated)
        if reads_anew or outdated_keys:
            for call in record.calls:
                call.is_outdated = reads_anew or key_of(call) in outdated_keys

        is_continued = run.digest == this_run.digest and _is_unfinished(run, summary)
        _add_outcomes(history, record.calls)
        _add_reads(history, record.calls, is_continued=is_continued)
        await asyncio.sleep(0)  # Records can be large, so let other runs proceed between them.
    _add_claims(history, log)
    _measure_waits(history, summaries)
    return history


async def _load_run(run: RunStart, log: LineageLog, store: RecordStore) -> _LoadedRun:
    summary = None
    chunks = log.spares.get(run.run_id, [])
    try:
        stored = await store.read(run.run_id)
        if stored:
            summary, stored_chunks = stored
            chunks = [*chunks, *stored_chunks]
        if summary and summary.version == 1:
            record = RunRecord(calls=version1.calls_with_ticks(summary, chunks, run.first_tick))
        else:
            record = assemble(chunks)
    except StoreError as error:
        logger.warning("The results of run %s cannot be read: %s", run.run_id, error)
        return _LoadedRun(None, RunRecord(), 0)
    return _LoadedRun(summary, record, sum(map(len, chunks)))


def _is_unfinished(run: RunStart, summary: RunSummary | None) -> bool:
    """Return whether a run left work for the same script to do: it was a dry run, or may have been interrupted."""
    if run.dry_run or summary is None:
        return True
    return summary.status == "running" or summary.unfinished


def _ancestors(log: LineageLog, run: RunStart) -> list[RunStart]:
    """Return the run that this one resumes, the run that that one resumes, and so on."""
    runs_by_id = {each.run_id: each for each in log.runs}
    ancestors = []
    while run.parent in runs_by_id:
        run = runs_by_id[run.parent]
        ancestors.append(run)
    return ancestors


def _nearest_dry_run(log: LineageLog, run: RunStart) -> RunStart | None:
    for ancestor in _ancestors(log, run):
        if ancestor.dry_run:
            return ancestor
    return None


def _superseded_dry_run_ids(log: LineageLog) -> set[str]:
    """Return the ids of the dry runs from which another dry run descends."""
    run_ids = set()
    for run in log.runs:
        if not run.dry_run:
            continue
        previous = _nearest_dry_run(log, run)
        if previous:
            run_ids.add(previous.run_id)
    return run_ids


def _plan_of(dry_run: RunStart, log: LineageLog, summary: RunSummary | None, calls: list[CallRecord]) -> DryRunPlan:
    this_run = log.runs[-1]
    is_same_script = this_run.digest == dry_run.digest
    is_edit_of_dry_run = this_run.parent == dry_run.run_id and not is_same_script
    was_cut_short = summary is not None and summary.cut_short
    # A write that was sent again has several claims, and counts once.
    landed = {(claim.key, claim.occurrence) for claim in log.claims if claim.sent > dry_run.first_tick and claim.landed}
    return DryRunPlan(
        dry_run.run_id,
        calls if summary else None,
        Counter(key for key, _ in landed),
        is_open_ended=was_cut_short and not is_edit_of_dry_run,
        clock_since=log.runs[0].started if is_same_script else None,
        follows_a_list=_nearest_dry_run(log, dry_run) is not None,
    )


def _add_outcomes(history: ReplayHistory, calls: list[CallRecord]) -> None:
    """Add how one run's calls ended. Runs are added newest first, and a newer run's record of a call is preferred."""
    for call in calls:
        if call.outcome in ("failed", "denied") and not call.held_back:
            history.failed.add(key_of(call))
        if call.decision == "stale" or (call.outcome == "failed" and not call.held_back):
            history.unsent.setdefault(call.tool, []).append(call)
        if call.outcome in ("ok", "held"):
            history.answered_tools.add(call.tool)
        if call.refusal:
            history.refused_reads.setdefault(key_of(call), call)
        if call.decision == "approved" and not call.writes:
            history.approved_reads.setdefault(key_of(call), call)
        if call.writes and call.tick:
            newer = history.write_records.get(call.tick)
            if newer is None or newer.kept is None:
                history.write_records[call.tick] = call


def _add_reads(history: ReplayHistory, calls: list[CallRecord], *, is_continued: bool) -> None:
    """Add the occurrences of one run's reads that no newer run has.

    `is_continued` says that the run was unfinished, and that the new run has the same script.
    """
    counts: dict[CallKey, int] = {}
    for call, next_call in zip_longest(calls, calls[1:]):
        if call.writes or not _may_be_replayed(call, next_call, is_continued=is_continued):
            continue
        key = key_of(call)
        position = counts.get(key, 0)
        counts[key] = position + 1
        occurrences = history.reads.setdefault(key, deque())
        if position == len(occurrences):
            occurrences.append(call)
        elif not occurrences[position].tick:  # In format 1, a resume's copy of a read does not say when it was made.
            occurrences[position] = call


def _may_be_replayed(read: CallRecord, next_call: CallRecord | None, *, is_continued: bool) -> bool:
    if read.outcome in ("ok", "unknown"):
        return True
    if not read.refusal:
        return False
    # A refusal is replayed so that the script takes the same path, as when it creates what it found missing.
    return is_continued or _led_to_write(read, next_call)


def _led_to_write(read: CallRecord, next_call: CallRecord | None) -> bool:
    """Return whether the script's next step, once this read had ended, was a write."""
    if next_call is None or not next_call.writes:
        return False
    read_ended = (read.started or 0) + (read.seconds or 0)
    return (next_call.started or 0) >= read_ended


def _add_claims(history: ReplayHistory, log: LineageLog) -> None:
    """Add the ledger's claims. The records must have been added first."""
    this_run = log.runs[-1]
    expected_run_ids = {run.run_id for run in log.runs if run.digest == this_run.digest}
    expected_run_ids |= {run.run_id for run in _ancestors(log, this_run)}

    # These identify a write by its key and its occurrence.
    latest_claims: dict[tuple[CallKey, int], Claim] = {}
    expected_writes: set[tuple[CallKey, int]] = set()
    for claim in log.claims:
        if not claim.ended:
            _end_in_flight(claim, history.write_records.get(claim.sent))
        key = claim.key
        history.occurrences[key] = max(history.occurrences.get(key, 0), claim.occurrence)
        if not claim.landed:
            history.failed.add(key)
            continue
        latest_claims[key, claim.occurrence] = claim
        history.answered_tools.add(claim.tool)
        if log.run_of(claim).run_id in expected_run_ids:
            expected_writes.add((key, claim.occurrence))

    for key, occurrence in sorted(latest_claims):
        history.writes.setdefault(key, deque()).append(latest_claims[key, occurrence])
    history.expected_ticks = {latest_claims[write].sent for write in expected_writes}


def _end_in_flight(claim: Claim, record: CallRecord | None) -> None:
    """End a claim whose outcome never reached the ledger, at the end of its run. Its record may have the outcome."""
    claim.ended = (claim.sent // TICKS_PER_RUN + 1) * TICKS_PER_RUN
    if record and not record.in_progress:
        claim.outcome = record.outcome
        claim.answered = record.answered


def _measure_waits(history: ReplayHistory, summaries: list[RunSummary]) -> None:
    """Add up the time that the earlier runs spent before their first call and after their last."""
    calls = list(history.write_records.values())
    for occurrences in history.reads.values():
        calls += occurrences
    answer_times = [call.answered for call in calls if call.answered]
    first_answer = min(answer_times, default=math.inf)
    last_answer = max(answer_times, default=0)
    for summary in summaries:
        ended = summary.started + summary.seconds
        history.seconds_before_calls += max(0, min(ended, first_answer) - summary.started)
        history.seconds_after_calls += max(0, ended - max(summary.started, last_answer))
