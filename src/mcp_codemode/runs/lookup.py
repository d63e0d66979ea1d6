"""Finds the previous run that a request refers to: among the live runs, in memory, in the ledger, then in the records.

A request without `resume` is matched by the digest of its script, and only with runs of the same caller and config.
A `resume` id works from any config.
"""

import asyncio
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from mcp_codemode.common.errors import Refusal, StoreError
from mcp_codemode.ledger import version1
from mcp_codemode.ledger.stores.base import LeaseOwner, Lineage
from mcp_codemode.runs.callers import CallerState
from mcp_codemode.runs.decide import is_repeat_of
from mcp_codemode.runs.history import PastRun
from mcp_codemode.runs.previous import PreviousRun, PreviousState, ResumePoint
from mcp_codemode.runs.request import RunRequest
from mcp_codemode.runs.resume_script import ScriptEditor
from mcp_codemode.runs.run import Run
from mcp_codemode.runs.services import Services
from mcp_codemode.runs.state import RunPhase
from mcp_codemode.runs.undelivered import UndeliveredReplies

CANCELLATION_POLLS = 20
CANCELLATION_POLL_SECONDS = 0.01
"""A retry can arrive just before the cancellation of the request that it repeats. These bound the wait for that."""


class PreviousRunFinder:
    """Searches for previous runs, from the cheapest place to the dearest."""

    def __init__(
        self, services: Services, live_runs: Mapping[str, Run], undelivered: UndeliveredReplies, editor: ScriptEditor
    ) -> None:
        self.configs = services.configs
        self._history = services.history
        self._lineages = services.history.lineages
        self._live_runs = live_runs
        self._undelivered = undelivered
        self._editor = editor

    async def find_previous(self, caller: CallerState, request: RunRequest) -> PreviousRun | None:
        """Return the run that the request refers to. Only a request without `resume` can refer to none.

        Raises `Refusal` for a run that is unknown or unreadable. A resume may also raise `StoreError`.
        """
        if request.resume:
            return (
                await self._id_in_live_runs(caller, request)
                or self._id_in_memory(caller, request)
                or await self._id_in_store(caller, request)
            )
        return (
            await self._code_in_live_runs(caller, request)
            or self._code_in_memory(caller, request)
            or await self._code_in_ledger(caller, request)
            or await self._code_in_records(caller, request)
        )

    # The search for the same code.

    async def _code_in_live_runs(self, caller: CallerState, request: RunRequest) -> PreviousRun | None:
        runs = [run for run in self._live_runs.values() if _has_same_code(run, caller, request)]
        for _ in range(CANCELLATION_POLLS):
            if not any(map(_is_writing_for_its_request, runs)):
                break
            await asyncio.sleep(CANCELLATION_POLL_SECONDS)

        for run in runs:
            if run.state.phase is RunPhase.DONE:
                continue
            if run.state.stop_reason is None:
                live = _describe_live(run.plan.owner)
                if is_repeat_of(request, live):
                    return live
            if _is_ending_undelivered(run):
                await asyncio.wait([run.task])  # The search in memory then finds it.
        return None

    def _code_in_memory(self, caller: CallerState, request: RunRequest) -> PreviousRun | None:
        for previous in self._undelivered.with_digest(caller.name, request.digest):
            if is_repeat_of(request, previous):
                return previous
        return None

    async def _code_in_ledger(self, caller: CallerState, request: RunRequest) -> PreviousRun | None:
        with suppress(StoreError):  # New code still runs while the store is down.
            for lineage in await self._lineages.watched(caller.name, request.digest):
                if self._is_out_of_scope(lineage.owner.run_id, lineage.owner.configs):
                    continue
                previous = await self._code_in_lineage(lineage, request)
                if previous:
                    return previous
        return None

    async def _code_in_lineage(self, lineage: Lineage, request: RunRequest) -> PreviousRun | None:
        lineage, is_alive = await self._lineages.check_alive(lineage)
        owner = lineage.owner
        if is_alive:
            previous = replace(_describe_live(owner), is_on_other_machine=owner.machine != socket.gethostname())
        elif lineage.watched:
            previous = _describe_undelivered(await self._history.load(owner.run_id, owner.caller))
        else:
            return None

        if not is_repeat_of(request, previous):
            return None
        if previous.state is PreviousState.CUT_OFF and not await self._may_have_written(lineage):
            # Running the code again repeats nothing, so there is nothing to warn of, now or later.
            await self._history.mark_delivered(owner.run_id, lineage.id)
            return None
        return previous

    async def _may_have_written(self, lineage: Lineage) -> bool:
        if not lineage.is_intact:
            return True
        log = await self._lineages.log(lineage.id)
        return any(claim.landed for claim in log.claims)

    async def _code_in_records(self, caller: CallerState, request: RunRequest) -> PreviousRun | None:
        """Find a run that has written and that the ledger has no full account of."""
        if request.dry_run:
            return None
        with suppress(StoreError, Refusal):
            for summary in await self._history.records.unreported(caller.name, request.digest):
                if self._is_out_of_scope(summary.id, summary.configs):
                    continue
                past = await self._history.load(summary.id, caller.name)
                is_in_ledger = past.lineage is not None and past.lineage.is_intact
                if summary.version == 1 or not is_in_ledger:
                    return _describe_undelivered(past)
        return None

    def _is_out_of_scope(self, run_id: str, configs: list[str]) -> bool:
        """Return whether a stored run has been considered already as a live run, or belongs to another config."""
        if run_id in self._live_runs:
            return True
        if not configs:  # A run that was stored without its config could belong to any.
            return False
        return set(configs).isdisjoint(self.configs)

    # The search for a `resume` id.

    async def _id_in_live_runs(self, caller: CallerState, request: RunRequest) -> PreviousRun | None:
        run = self._live_runs.get(request.resume)
        if run is None or run.caller.name != caller.name:
            return None
        live = _describe_live(run.plan.owner)
        is_same_code = _asks_for_script(request, live.digest)
        if is_same_code and not run.state.is_cut_off:
            return live
        if run.state.can_be_stopped:
            return replace(live, runs_other_code=True)
        await asyncio.wait([run.task])  # The run is ending, and can be resumed once it has.
        return None

    def _id_in_memory(self, caller: CallerState, request: RunRequest) -> PreviousRun | None:
        previous = self._undelivered.with_id(caller.name, request.resume)
        if previous is None or previous.state is not PreviousState.REPLY_READY:
            return None
        if not _asks_for_script(request, previous.digest):
            return None
        return previous

    async def _id_in_store(self, caller: CallerState, request: RunRequest) -> PreviousRun:
        """Any id of a lineage stands for the lineage's latest run."""
        named_run = await self._history.load(request.resume, caller.name)
        script = await self._editor.script_for_resume(caller.name, request, named_run)
        lineage = await self._lineage_of(named_run)
        if lineage is None:
            return PreviousRun(PreviousState.ENDED, request.resume, resume_point=ResumePoint(named_run, None, script))

        lineage, is_alive = await self._lineages.check_alive(lineage)
        latest = lineage.owner
        if is_alive:
            return replace(_describe_live(latest), runs_other_code=not script.is_run_by(latest))
        if lineage.watched and script.is_run_by(latest):
            previous = _describe_undelivered(await self._history.load(latest.run_id, caller.name))
            if previous.state is PreviousState.REPLY_READY:
                return previous
        return PreviousRun(PreviousState.ENDED, latest.run_id, resume_point=ResumePoint(named_run, lineage, script))

    async def _lineage_of(self, past: PastRun) -> Lineage | None:
        """Return a run's lineage. A run that was recorded before there was a ledger is first migrated into it."""
        summary = past.summary
        if summary.version == 1:
            if past.partial:
                return None
            if past.lineage is None:
                await version1.adopt(summary, self._history.records, self._lineages.store)
            if summary.unreported:
                await self._history.mark_delivered(summary.id, summary.lineage)
        if past.lineage:
            return past.lineage
        return await self._lineages.find(summary.id)


def _has_same_code(run: Run, caller: CallerState, request: RunRequest) -> bool:
    if run.caller.name != caller.name:
        return False
    return run.plan.owner.digest == request.digest and run.plan.dry_run == request.dry_run


def _is_writing_for_its_request(run: Run) -> bool:
    """Return whether the run has written, and its first request still seems to be waiting."""
    return run.state.can_be_stopped and not run.state.is_detached and run.has_written


def _is_ending_undelivered(run: Run) -> bool:
    """Return whether the run is about to end, perhaps with nobody to take its reply."""
    if run.state.stop_reason:
        return True
    return run.state.phase is RunPhase.FINISHING and not run.subscribers.any_present


def _asks_for_script(request: RunRequest, digest: str) -> bool:
    """Return whether a resume leaves the script with this digest as it is."""
    return not request.has_code or request.digest == digest


def _describe_live(owner: LeaseOwner) -> PreviousRun:
    return PreviousRun(
        PreviousState.LIVE, owner.run_id, owner.digest, owner.session, owner.dry_run, is_detached=owner.detached
    )


def _describe_undelivered(past: PastRun) -> PreviousRun:
    summary = past.summary
    state = PreviousState.REPLY_READY if past.has_final_reply else PreviousState.CUT_OFF
    return PreviousRun(
        state, summary.id, summary.digest, past.session, summary.dry_run, reply=past.reply(), lineage_id=summary.lineage
    )
