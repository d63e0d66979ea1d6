"""Owns the gateway's live runs. A request starts a run or finds one, waits for a while, and may leave it running."""

import asyncio
import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from mcp_codemode.calls.call import CallRequest
from mcp_codemode.calls.context import RunContext
from mcp_codemode.catalog.tools import CatalogTool
from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import CallError, Refusal, StoreError
from mcp_codemode.common.models import Json, Prompt, Result
from mcp_codemode.runs.callers import CallerState
from mcp_codemode.runs.execution import execute_script
from mcp_codemode.runs.history import Status
from mcp_codemode.runs.plan import RunPlan, new_lease_owner
from mcp_codemode.runs.previous import PreviousState
from mcp_codemode.runs.remote import RemoteRunWatcher
from mcp_codemode.runs.reply import Reply
from mcp_codemode.runs.request import RunRequest, digest_of
from mcp_codemode.runs.resolver import RequestResolver
from mcp_codemode.runs.run import Run, RunWork
from mcp_codemode.runs.services import Services
from mcp_codemode.runs.state import CUT_OFF, SHUTTING_DOWN, STOPPED, Delivery, RunPhase, StopReason
from mcp_codemode.runs.subscribers import ClientCallbacks
from mcp_codemode.runs.undelivered import UndeliveredReplies
from mcp_codemode.runs.waiter import RunWaiter
from mcp_codemode.store.records import RunSummary


class Supervisor:
    """Starts, lists and stops runs. A run belongs to the supervisor, not to the request that started it."""

    def __init__(self, services: Services, closing: asyncio.Event) -> None:
        self._services = services
        self._closing = closing
        self._live_runs: dict[str, Run] = {}
        self._undelivered = UndeliveredReplies(services.history)
        self._resolver = RequestResolver(services, self._live_runs, self._undelivered)
        self._remote_runs = RemoteRunWatcher(services, closing)

    @property
    def live(self) -> list[Run]:
        return list(self._live_runs.values())

    def adopt(self, services: Services) -> None:
        """Use the services of a reloaded config for the runs that start from now on."""
        self._services = services
        self._resolver.adopt(services)

    async def execute(
        self,
        caller: CallerState,
        client: ClientCallbacks,
        code: str,
        session: str,
        resume: str,
        *,
        dry_run: bool = False,
        to_the_end: bool = False,
        fresh: bool = False,
    ) -> Reply:
        """Answer one `execute_code` request. Cancelling this stops the run that it is waiting for.

        The reply may say "Still running" after `limits.runSeconds`, unless `to_the_end` is set.
        """
        deadline = None if to_the_end else time.monotonic() + self._services.limits.run_seconds
        code = jsonio.clean(code)
        resume = jsonio.clean(resume).strip()
        is_from_command = client.origin == "run_command"
        request = RunRequest(code, digest_of(code), jsonio.clean(session), resume, dry_run, fresh, is_from_command)
        try:
            return await self._answer(caller, client, request, deadline)
        except Refusal as refusal:
            return Reply(refusal.run_id, error=caller.masker.excerpts(str(refusal)))

    async def _answer(
        self, caller: CallerState, client: ClientCallbacks, request: RunRequest, deadline: float | None
    ) -> Reply:
        while True:
            resolution = await self._resolver.resolve(caller, request)
            if isinstance(resolution, Reply):
                return resolution
            if isinstance(resolution, RunPlan):
                run = self._start(caller, client, resolution, partial(execute_script, self._services, self))
                return await self._wait(run, client, deadline, started_it=True)
            if resolution.run_id in self._live_runs:
                return await self._wait(self._live_runs[resolution.run_id], client, deadline, started_it=False)
            reply = await self._remote_runs.wait(resolution.run_id, caller.name, client, deadline)
            if reply is not None:
                return reply
            # The other process died, so the request now means something else.

    async def call_directly(
        self, caller: CallerState, client: ClientCallbacks, tool: CatalogTool, arguments: Json
    ) -> tuple[Result, list[str]]:
        """Call a tool or a prompt in a run without a script. Return its result, and lines with any links and notes.

        Raises `CallError`.
        """
        seconds = self._services.limits.run_seconds
        if isinstance(tool.tool, Prompt):
            request = CallRequest(tool.server, tool.tool, arguments, raw=True, seconds=seconds)
            code = f"# The prompt {tool.key!r}, with {arguments!r}"
        else:
            request = CallRequest(tool.server, tool.python_name, arguments, raw=True, seconds=seconds)
            code = f"call_tool({tool.server!r}, {tool.tool.name!r}, {arguments!r})"
        result: Result | None = None

        async def make_call(run: Run, context: RunContext) -> None:
            nonlocal result
            run.mark_running()
            run.clock.start()
            await caller.shapes.load()
            try:
                result = await self._services.router.call(context, request)
            except CallError as error:
                raise Refusal(str(error)) from None
            run.reply.shown = jsonio.as_text(result.value)

        plan = RunPlan(new_lease_owner(self._services, caller, digest=""), code, is_direct_call=True)
        run = self._start(caller, client, plan, make_call)
        reply = await self._wait(run, client, deadline=None, started_it=True)
        if result is None or not reply.ok:
            raise CallError("\n".join([reply.error, *reply.links]))
        return result, [*reply.links, *(f"note: {note}" for note in reply.notes)]

    async def list_runs(self, asker: Run, limit: int) -> list[Json]:
        """Return the other runs of the asking run's caller, newest first."""
        live_summaries = [
            run.recorder.summary for run in self._live_runs.values() if run.caller.name == asker.caller.name
        ]
        runs: dict[str, tuple[RunSummary, Status]] = {}
        try:
            # One more than the limit, because the asking run may be among them.
            for summary, status in await self._services.history.latest(limit + 1, asker.caller.name):
                runs[summary.id] = (summary, status)
        except StoreError as error:
            asker.reply.notes.append(f"list_runs has only this gateway's live runs: {error}")
        for summary in live_summaries:
            runs[summary.id] = (summary, summary.status)
        del runs[asker.id]
        newest_first = sorted(runs.values(), key=lambda pair: pair[0].started, reverse=True)
        return [_list_entry(summary, status) for summary, status in newest_first[:limit]]

    async def stop_run(self, asker: Run, run_id: str) -> str:
        """Stop another run of the asking run's caller, and say what came of it. Raises `Refusal` or `StoreError`."""
        run = self._live_runs.get(run_id)
        if run is asker:
            raise Refusal("That is this run. To end it, use `return`.")
        if asker.plan.dry_run:
            asker.reply.notes.append(f"stop_run({run_id[:40]!r}) was held")
            return f"Run {run_id[:40]} was not stopped, since this is a dry run."
        if run is None or run.caller.name != asker.caller.name:
            return await self._services.history.stop(run_id, asker.caller.name)
        run.stop(STOPPED)
        await asyncio.wait([run.task])
        if run.state.stop_reason is STOPPED:
            return f"Run {run_id} was stopped."
        return f"Run {run_id} had already ended ({run.recorder.summary.status})."

    async def stop_runs_of(self, caller: str, reason: StopReason) -> None:
        """Stop all of a caller's runs in this gateway, and wait until they have ended."""
        while runs := [run for run in self._live_runs.values() if run.caller.name == caller]:
            for run in runs:
                run.stop(reason)
            await asyncio.wait([run.task for run in runs])

    async def close(self, grace_seconds: float = 0) -> None:
        """Stop the background and queued runs, give the others time to end, then stop those. All can be resumed."""
        self._closing.set()
        for run in self._live_runs.values():
            if run.state.delivery is Delivery.BACKGROUND:
                run.stop(CUT_OFF)
            elif run.state.phase is RunPhase.QUEUED and grace_seconds:
                run.stop(SHUTTING_DOWN)
        if self._live_runs and grace_seconds:
            await asyncio.wait([run.task for run in self._live_runs.values()], timeout=grace_seconds)
        while self._live_runs:
            for run in self._live_runs.values():
                run.stop(CUT_OFF)
            await asyncio.wait([run.task for run in self._live_runs.values()])

    def _start(self, caller: CallerState, client: ClientCallbacks, plan: RunPlan, work: RunWork) -> Run:
        run = Run(self._services, caller, client, plan)
        self._live_runs[run.id] = run
        with caller.masker.masking_own_logs():
            run.start(work, on_done=self._on_done)
        return run

    def _on_done(self, run: Run) -> None:
        del self._live_runs[run.id]
        self._undelivered.remember_if_owed(run)

    async def _wait(self, run: Run, client: ClientCallbacks, deadline: float | None, *, started_it: bool) -> Reply:
        """Return the run's final reply or, if the request may not wait that long, what the run has done so far."""
        try:
            with run.subscribers.subscribed(client):
                await RunWaiter(run, client, self._closing, started_it=started_it).wait(deadline)
                if run.state.phase is not RunPhase.DONE:
                    return run.reply_so_far()
                await client.wait_until_present()
        except asyncio.CancelledError:
            await self._abandon(run)
            raise
        run.task.result()  # This raises if the run's own shutdown failed.

        # If the client was away when the run ended, the reply was stored as undelivered.
        stored = self._undelivered.with_id(run.caller.name, run.id)
        if stored and stored.state is PreviousState.REPLY_READY:
            await self._undelivered.mark_delivered(stored)
        return replace(run.reply)  # Several requests may be waiting, and each may add notes to its own copy.

    async def _abandon(self, run: Run) -> None:
        """Stop a run because a request that was waiting for it has been cancelled."""
        run.stop(CUT_OFF)
        await run.wait_until_done()
        if run.state.delivery is Delivery.DELIVERED and not run.subscribers.any_present:
            # The run counted on this request to take its reply, just before the request was cancelled.
            run.mark_undelivered()
            self._undelivered.remember_if_owed(run)


def _list_entry(summary: RunSummary, status: Status) -> Json:
    started = datetime.fromtimestamp(summary.started, UTC).isoformat(timespec="seconds")
    return {"run_id": summary.id, "status": status, "started": started, "title": summary.title}
