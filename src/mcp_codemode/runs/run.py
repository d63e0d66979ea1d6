"""One run, in a task of its own. Requests only wait for it, and state.py has its states.

However a run ends, it shuts down in this order:

1. Stop calls. No further call goes out.
2. Wait a few seconds for the writes in flight, so that their outcomes are known.
3. Finish the record.
4. Release the lease. This comes last because another process may then resume the run, from that record.

The run's work takes the first two steps before it returns, and `Run._finish` takes the other two.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio

from codemode_sandbox import Clock, SandboxError
from mcp_codemode.calls.approvals.approver import Approver
from mcp_codemode.calls.approvals.run_approvals import RunApprovals
from mcp_codemode.calls.call_log import CallLog
from mcp_codemode.calls.context import RunContext
from mcp_codemode.calls.events import CallEnded, Event, EventListener, broadcast
from mcp_codemode.catalog.run_catalog import RunCatalog
from mcp_codemode.common.errors import Refusal, StoreError
from mcp_codemode.common.models import Json, UserChannel
from mcp_codemode.ledger.claims import TICKS_PER_RUN
from mcp_codemode.ledger.lease import Lease
from mcp_codemode.ledger.resume.replay import Replay
from mcp_codemode.ledger.resume.replay_history import ReplayHistory, load_replay_history
from mcp_codemode.ledger.run_ledger import RunLedger
from mcp_codemode.ledger.servers import LineageServers
from mcp_codemode.runs import ending
from mcp_codemode.runs.callers import CallerState
from mcp_codemode.runs.change_signal import ChangeSignal
from mcp_codemode.runs.clock import RunClock
from mcp_codemode.runs.dry_reply import DryRun
from mcp_codemode.runs.output import Output
from mcp_codemode.runs.plan import RunPlan
from mcp_codemode.runs.recorder import Recorder
from mcp_codemode.runs.reply import Reply
from mcp_codemode.runs.resume_advice import after_interruption
from mcp_codemode.runs.services import Services
from mcp_codemode.runs.state import CUT_OFF, STOPPED, Delivery, RunPhase, RunState, StopReason, stored_flags
from mcp_codemode.runs.subscribers import ClientCallbacks, RunSubscribers
from mcp_codemode.runs.telemetry import RunTelemetry
from mcp_codemode.store.records import VERSION, CallRecord, RunSummary

logger = logging.getLogger(__name__)

RECORD_SHARE = 0.25
"""The share of `records.maxMb` that one run's results may take."""

RunWork = Callable[["Run", RunContext], Awaitable[None]]
"""What a run does: a script, or one direct call. It fills in the run's reply, and may raise `Refusal`."""


class Run:
    """One execution of a script, or one direct call, with its lease, its record and its reply."""

    def __init__(self, services: Services, caller: CallerState, client: ClientCallbacks, plan: RunPlan) -> None:
        self.id = plan.owner.run_id
        self.caller = caller
        self.masker = caller.masker
        self.plan = plan
        self.limits = services.limits
        self.state = RunState(is_resume=plan.takeover is not None)
        self.changed = ChangeSignal()
        """Notified when the state changes, when a question opens or closes, and when the script starts to wait."""
        self.clock = RunClock(services.limits, self.changed, is_direct_call=plan.is_direct_call)
        self.seed = plan.takeover.log.runs[0].seed if plan.takeover else secrets.token_hex(32)
        """The seed of the script's random values. A lineage has one, so that a resume draws the same values."""
        self.subscribers = RunSubscribers(client)
        self.outdated_reads: list[CallRecord] = []
        """The replayed reads whose data someone else has changed since."""
        self.max_record_bytes = services.retention.max_mb * 1e6 * RECORD_SHARE

        self._services = services
        self._telemetry = RunTelemetry(services.telemetry, plan) if services.telemetry.is_on else None
        self._context: RunContext | None = None
        self._task_has_begun = False
        self._lease: Lease | None = None
        self._lease_task: asyncio.Task[Lease | None] | None = None
        self._lease_failure = ""
        ask = self.subscribers.ask if client.ask else None
        self._approver = Approver(
            services.approvals,
            services.team_approvals_for(caller.name),
            self.masker,
            caller.identity,
            ask,
            client.origin,
            self._on_question_change,
        )

        self.recorder = _new_recorder(services, plan, self.clock)
        self.recorder.set_code(self.masker.text(plan.code))
        listeners: list[EventListener] = [self.recorder.on_event, self.subscribers.on_event]
        self._audit: EventListener | None = None
        if services.audit:
            self._audit = partial(services.audit.on_event, caller.identity, self.id)
            listeners.append(self._audit)
        emit = broadcast(listeners)
        self.output = Output(self.masker, emit)
        self._call_log = CallLog(emit, self.max_record_bytes, on_send=self.recorder.note_sent)
        self.reply = Reply(self.id, self._call_log.calls)
        if plan.dry_run:
            self.reply.dry_run = DryRun(plan.owner.session)

    # Changes of state.

    def start(self, work: RunWork, on_done: Callable[["Run"], None]) -> None:
        def mark_done(_: object) -> None:
            # Both happen in one turn of the event loop, so nothing sees a run that is DONE and still listed as live.
            self._set_phase(RunPhase.DONE)
            on_done(self)

        if self.plan.takeover:
            self._attach_lease(self.plan.takeover.lease)
        self.task = asyncio.create_task(self._main(work))
        self.task.add_done_callback(mark_done)

    def mark_running(self) -> None:
        """The work calls this once it has nothing more to queue for."""
        self._set_phase(RunPhase.RUNNING)

    def mark_finishing(self) -> None:
        """The work calls this before it waits for its writes in flight, so that no stop can cut that wait short."""
        self._set_phase(RunPhase.FINISHING)

    def mark_undelivered(self) -> None:
        self.state.delivery = Delivery.UNDELIVERED

    def move_to_background(self) -> bool:
        """Let the run go on with no request waiting. Return False if its caller has too many such runs."""
        if self.state.delivery is Delivery.BACKGROUND:
            return True
        if not self.caller.limiter.move_to_background(self.id):
            return False
        self.state.delivery = Delivery.BACKGROUND
        self.state.reply_was_promised = True
        self.caller.sessions.mark_in_background(self.plan.owner.session, self.id)
        self._publish_state()
        return True

    def stop(self, reason: StopReason) -> None:
        """Begin to stop the run, unless it is ending already."""
        if not self.state.can_be_stopped:
            return
        self.state.stop_reason = reason
        self._publish_state()
        # A task that is cancelled before it begins never runs, and so would leave no record and keep its lease.
        if self._task_has_begun:
            self.task.cancel()

    async def wait_until_done(self) -> None:
        """Wait for the run to end, even in a task that is being cancelled."""
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self.task])

    def _set_phase(self, phase: RunPhase) -> None:
        self.state.phase = phase
        self.changed.notify()

    def _publish_state(self) -> None:
        """Tell the waiting requests, and other processes, that the run has become detached."""
        flags = stored_flags(self.state)
        self.plan.owner.detached = flags.detached
        self.plan.owner.watched = flags.watched
        if self._lease:
            self._lease.renew_now()
        self.changed.notify()

    # What the run can tell of itself.

    @property
    def has_written(self) -> bool:
        """Whether this run, or an earlier run of its lineage, may have changed something."""
        if any(call.wrote for call in self._call_log.calls):
            return True
        takeover = self.plan.takeover
        return takeover is not None and any(claim.landed for claim in takeover.log.claims)

    @property
    def owes_reply(self) -> bool:
        return self.state.owes_reply(has_written=self.has_written)

    @property
    def waits_for_approvals_page(self) -> bool:
        return self._approver.waits_on in ("page", "second person")

    @property
    def first_tick(self) -> int:
        """Where this run's calls begin in the order of its lineage's calls."""
        if self.plan.takeover:
            return self.plan.takeover.log.runs[-1].first_tick
        return TICKS_PER_RUN

    async def load_replay_history(self, *, reads_anew: bool = False) -> ReplayHistory:
        """Load the calls of the lineage's earlier runs. A replay uses them up, so each rehearsal loads its own."""
        assert self.plan.takeover
        return await load_replay_history(self.plan.takeover.log, self._services.history.records, reads_anew=reads_anew)

    def reply_so_far(self) -> Reply:
        """Return a "Still running" reply, with the output that no earlier reply has shown."""
        reply = Reply(self.id, list(self._call_log.calls), self.clock.elapsed, self.output.take_new(), running=True)
        reply.dry_run = self.reply.dry_run
        reply.links = self._links()
        if self._approver.waits_on:
            reply.how_to_approve = self._approver.how_to_answer(self.id)
        self._note_store_faults(reply)
        return reply

    def advice_after_interruption(self) -> str:
        is_script_kept = self.masker.text(self.plan.code) == self.plan.code
        return after_interruption(self.id, self.plan.owner.session, is_script_kept=is_script_kept)

    def _links(self) -> list[str]:
        if self._context is None:
            return []
        return list(self._context.user_channel.links.values())

    # The run's task.

    async def _main(self, work: RunWork) -> None:
        self._task_has_begun = True
        try:
            if self.state.stop_reason is None:
                script = "" if self.plan.is_direct_call else self.plan.code
                async with self.caller.slot(self.id, script, self.stop):
                    self._context = await self._open_context()
                    await work(self, self._context)
        except asyncio.CancelledError:
            self.task.uncancel()  # The run still has to shut down.
            if self.state.stop_reason is None:
                self.state.stop_reason = CUT_OFF
        except Refusal as refusal:
            self.reply.error = str(refusal)
        except SandboxError as error:
            self.reply.error = f"The sandbox is unavailable: {error}\nThe user can run `mcp-codemode doctor`."
        except Exception as error:
            logger.exception("Run %s broke", self.id)
            self.reply.error = f"Gateway error: {error!r}"
        self.mark_finishing()
        try:
            await self._finish()
        finally:
            if self._telemetry:
                self._telemetry.end(self.recorder.summary)

    async def _open_context(self) -> RunContext:
        # A new lineage is stored while the sandbox starts on the script. Only a write has to wait for it.
        self._lease_task = asyncio.create_task(self._obtain_lease())
        history = await self.load_replay_history() if self.plan.takeover else None
        client = self.subscribers.first
        progress = self.subscribers.progress if client.progress else None
        elicit = self._elicit if client.elicit else None
        ledger = self._open_ledger(history)
        return RunContext(
            RunCatalog(self.caller.catalog, self.caller.policy.view),
            self.masker,
            self.caller.policy,
            self._call_log,
            ledger,
            RunApprovals(self.id, self._approver, ledger, self.clock, self.limits.approval_seconds),
            self.clock,
            UserChannel(progress, elicit, client.elicit_modes),
            self.caller.shapes.learn,
            partial(_unrecorded_log, self._audit),
            history.approved_reads if history else {},
            [self.plan.code],
            telemetry=self._telemetry.calls if self._telemetry else None,
        )

    def _open_ledger(self, history: ReplayHistory | None) -> RunLedger:
        owner = self.plan.owner
        if history is None:
            return RunLedger(self._lease_task, dry_run=owner.dry_run, servers=LineageServers(owner.servers))
        replay = Replay(self.plan.resumes, history, self.clock.seconds)
        if not history.dry_run_plan:  # For a dry run's list, a rehearsal shows better which reads the writes depend on.
            replay.change_check.note_script(self.plan.code)
        return RunLedger(
            self._lease_task,
            self.first_tick,
            replay,
            history.occurrences,
            dry_run_plan=history.dry_run_plan,
            dry_run=owner.dry_run,
            servers=LineageServers(owner.servers, history.answered_tools),
        )

    async def _obtain_lease(self) -> Lease | None:
        """Return the run's lease, beginning a lineage if need be. Return None if the store is down."""
        if self._lease is None:
            try:
                self._attach_lease(await self._services.history.lineages.begin(self.plan.owner, self.seed))
            except StoreError as error:
                logger.warning("Run %s cannot be resumed: %s", self.id, error)
                self._lease_failure = str(error)
        return self._lease

    def _attach_lease(self, lease: Lease) -> None:
        self._lease = lease
        lease.unsaved_record = self.recorder
        lease.on_stop = self._on_lease_stop

    def _on_lease_stop(self, cause: str) -> None:
        """The lease gives a cause if it was taken over, and none if another process asked for a stop."""
        if cause:
            self.stop(StopReason("failed", f"The run was stopped: {cause}."))
        else:
            self.stop(STOPPED)

    def _on_question_change(self) -> None:
        self.plan.owner.is_asking = self._approver.waits_on is not None
        if self.waits_for_approvals_page:
            self.subscribers.tell(self._approver.waiting_line(self.id))
        self.changed.notify()

    async def _elicit(self, question: Json) -> Json:
        """Relay an upstream's question to the user. It is cancelled if no answer comes in time."""
        with self.clock.paused(), anyio.move_on_after(self.limits.approval_seconds):
            return await self.subscribers.elicit(question)
        return {"action": "cancel"}

    # Shutdown.

    async def _finish(self) -> None:
        self._complete_reply()
        if self._context:
            await self._context.approvals.close()
        if self._lease_task:
            await self._lease_task
        await self.caller.shapes.save()

        is_delivered = self.subscribers.any_present and not self.state.is_cut_off
        self.state.delivery = Delivery.DELIVERED if is_delivered else Delivery.UNDELIVERED
        flags = stored_flags(self.state, has_written=self.has_written)
        await self._finish_record(unreported=flags.unreported)
        await self._release_lease(watched=flags.watched)

        if self._lease and self._lease.was_taken:
            await self._point_to_successor()
        else:
            self._note_store_faults(self.reply)
        self._break_reference_cycles()

    def _complete_reply(self) -> None:
        reply = self.reply
        if self.state.stop_reason:
            reply.replace_value_with_error(self.state.stop_reason.message)
            reply.advice = self.advice_after_interruption() if reply.calls else None
        if self._context:
            self.outdated_reads += ending.close_context(self._context, reply)
        reply.seconds = self.clock.elapsed
        reply.output = self.output.close()
        reply.links = self._links()
        ending.mask_reply(reply, self.masker)

    async def _finish_record(self, *, unreported: bool) -> None:
        """`unreported` says that the run has written, and that its reply reached nobody."""
        summary = self.recorder.summary
        ending.complete_summary(summary, self.reply, self.state.stop_reason, self.limits.output_chars)
        summary.unreported = unreported
        self.plan.owner.status = summary.status
        chunk = ending.last_chunk(self.reply, self.outdated_reads, keep_all_media=self.state.reply_was_promised)
        await self.recorder.finish(chunk)

    async def _release_lease(self, *, watched: bool) -> None:
        """If the lineage is left `watched`, the next request with the same code finds it, and is told of this run."""
        if self._lease is None:
            return
        # The ledger has a spare copy of the record's newest part. It is kept if the record could not be written, or if
        # the run failed and its reply reached nobody.
        is_settled = self.state.delivery is Delivery.DELIVERED or self.recorder.summary.status == "ok"
        await self._lease.release(watched=watched, drop_spares=is_settled and not self.recorder.failure)

    async def _point_to_successor(self) -> None:
        lineage = None
        with suppress(StoreError):
            lineage = await self._services.history.lineages.find(self.id)
        ending.point_to_successor(self.reply, lineage)

    def _note_store_faults(self, reply: Reply) -> None:
        ledger_failure = self._lease.lost_reason if self._lease else self._lease_failure
        ending.note_store_faults(reply, ledger_failure, self.recorder.failure, self.masker)

    def _break_reference_cycles(self) -> None:
        """Let the run's results be freed at once, and not whenever the garbage collector next runs."""
        self._context = None
        self._approver.on_change = lambda: None
        if self._lease:
            self._lease.on_stop = None


def _new_recorder(services: Services, plan: RunPlan, clock: Clock) -> Recorder:
    owner = plan.owner
    summary = RunSummary(
        version=VERSION,
        id=owner.run_id,
        caller=owner.caller,
        digest=owner.digest,
        started=time.time(),
        lineage=plan.takeover.lease.lineage if plan.takeover else owner.run_id,
        configs=services.configs,
        dry_run=owner.dry_run,
    )
    return Recorder(services.history.records, summary, clock)


def _unrecorded_log(audit: EventListener | None, max_bytes: float) -> CallLog:
    """Return a log for the calls with which the gateway checks a resume. Those that reach an upstream are audited."""

    def on_event(event: Event) -> None:
        if audit is None or not isinstance(event, CallEnded):
            return
        if not event.call.writes and not event.call.replayed:
            audit(event)

    return CallLog(on_event, max_bytes)
