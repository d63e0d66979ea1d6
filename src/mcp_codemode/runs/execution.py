"""Takes a run's script from its text to its outcome: session, worker, repair, pre-flight, resume checks, sandbox."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from codemode_sandbox import Clock, Failure, Job, Outcome
from codemode_stubgen import stub
from mcp_codemode.calls.call import CallRequest
from mcp_codemode.calls.context import RunContext
from mcp_codemode.catalog.search.discovery import Discovery
from mcp_codemode.common.errors import CallError, Refusal
from mcp_codemode.runs.rehearsal import check_dry_run_list
from mcp_codemode.runs.reply import failure_text
from mcp_codemode.runs.resume_advice import session_obstacle
from mcp_codemode.runs.run import Run
from mcp_codemode.runs.same_server import check_servers
from mcp_codemode.runs.script_api.handlers import RehearsalRequestHandler, RunControl, ScriptRequestHandler
from mcp_codemode.runs.services import Services
from mcp_codemode.runs.sessions import Session
from mcp_codemode.runs.worker_limit import RunWorkerRequest
from mcp_codemode.scripts.prepare import preflight
from mcp_codemode.scripts.prepare.outline import ANY_NAME
from mcp_codemode.scripts.prepare.script import Script, prepare

PREFLIGHT_SECONDS = 10
"""How long a script waits for the servers that it calls to connect, so that it can be checked first."""


async def execute_script(services: Services, control: RunControl, run: Run, context: RunContext) -> None:
    """The work of a run that has a script. It fills in the run's reply, or raises `Refusal`."""
    if run.plan.refusal:
        raise Refusal(run.plan.refusal)
    if not run.plan.code.strip():
        raise Refusal("`code` is empty. Send a Python script, such as print(describe_tool()).")
    session_name = run.plan.owner.session
    if not session_name:
        async with _prepared_with_worker(services, control, run, context, session=None) as execution:
            await execution.execute()
        return
    sessions = run.caller.sessions
    # The turn comes first, so that a run holds no worker while it waits for its session.
    async with (
        sessions.take_turn(session_name) as session,
        _prepared_with_worker(services, control, run, context, session) as execution,
        sessions.with_interpreter(session_name, session, run.reply.notes),
    ):
        await execution.execute()
        session.has_succeeded = run.reply.ok


@asynccontextmanager
async def _prepared_with_worker(
    services: Services, control: RunControl, run: Run, context: RunContext, session: Session | None
) -> AsyncIterator["_Execution"]:
    """Prepare the script, and hold one of the workers that HTTP callers share. Raises `Refusal`."""

    async def prepare_execution() -> _Execution:
        return _Execution(services, control, run, context, await _prepare_script(services, run), session)

    workers = run.caller.workers
    if workers is None:
        yield await prepare_execution()
        return
    request = RunWorkerRequest(run.id, run.caller.name, run.plan.code, session, run.stop)
    execution = None
    if not workers.is_free_for(request):
        execution = await prepare_execution()
        await execution.check_before_queueing()
    async with workers.hold(request):
        yield execution or await prepare_execution()


async def _prepare_script(services: Services, run: Run) -> Script:
    script = await prepare(run.plan.code, services.sandbox)
    if script.repairs:
        run.reply.notes.append(f"repaired: {', '.join(script.repairs)}")
    if script.code != run.plan.code:
        run.recorder.set_code(run.masker.text(script.code))
    return script


@dataclass
class _Execution:
    """The steps of a prepared script, once the run has its session."""

    services: Services
    control: RunControl
    run: Run
    context: RunContext
    script: Script
    session: Session | None

    async def check_before_queueing(self) -> None:
        """Raise `Refusal` for a script that is sure to be refused, since its worker might cost someone a session."""
        session_names: set[str] = set()
        if self.session:
            self._refuse_if_variables_are_lost(self.session)
            session_names = {ANY_NAME}  # What the session holds is certain only once it has its worker.
        # A listing may be out of date, so only a script that looks wrong waits here for its servers.
        if await preflight.check(self.script, self.context.catalog.visible, session_names):
            await self._preflight(session_names)

    async def execute(self) -> None:
        self.run.mark_running()
        if self.session:
            self._enter_session(self.session)
        await self._preflight(self.session.bound_names if self.session else set())
        try:
            if self.context.ledger.replay:
                await self._check_resume()
            await self._run_script()
        finally:
            if self.session:
                self._note_if_worker_stopped(self.session)

    def _enter_session(self, session: Session) -> None:
        self._refuse_if_variables_are_lost(session)
        if session.loss_reason:
            self.run.reply.notes.append(f"{self._take_loss(session)} and began again empty")
        # A secret that the session's earlier scripts spelled may still be in its variables.
        self.context.scripts.extend(session.scripts_with_secrets)
        if self.run.masker.text(self.script.code) != self.script.code:
            session.scripts_with_secrets.add(self.script.code)

    def _refuse_if_variables_are_lost(self, session: Session) -> None:
        """Refuse a script that needs a lost session's variables. For any other script, a note is enough."""
        if not session.loss_reason:
            return
        catalog = self.context.catalog.visible
        missing = sorted(name for name in self.script.free_names if not catalog.server(name))
        if missing:
            loss = self._take_loss(session)
            raise Refusal(f"Not run: {loss} and is now empty. Define {', '.join(missing[:10])} again.")

    def _take_loss(self, session: Session) -> str:
        """Describe the session's loss, which no later run is then told of."""
        loss = f"session {self.run.plan.owner.session!r} was lost ({session.loss_reason})"
        session.loss_reason = None
        return loss

    def _note_if_worker_stopped(self, session: Session) -> None:
        if session.interpreter and not session.interpreter.alive:
            session.lose(f"run {self.run.id} was stopped")
            self.run.reply.notes.append(f"session {self.run.plan.owner.session!r} is lost")

    async def _preflight(self, session_names: set[str]) -> None:
        """Check the script's calls against the catalog, which the run keeps from here on. Raises `Refusal`."""
        services = self.services
        catalog = self.context.catalog
        servers = preflight.servers_called(self.script, catalog.visible, session_names)
        await catalog.upstreams.connected(servers, min(PREFLIGHT_SECONDS, services.limits.run_seconds))
        await self.run.caller.shapes.load()
        catalog.renew()

        problems = await preflight.check(self.script, catalog.visible, session_names)
        if "save_script" in self.script.code:  # The script may call a tool that it is about to save.
            problems = [problem for problem in problems if not problem.is_about(services.saved.upstream.name)]
        if problems:
            problems = [await self._explain_if_denied(problem) for problem in problems]
            raise Refusal(preflight.explain(self.script, problems))

    async def _explain_if_denied(self, problem: preflight.PreflightProblem) -> preflight.PreflightProblem:
        """A denied tool looks unknown to pre-flight. Trying the call gives the true reason, and audits the attempt."""
        if not problem.unknown_tool:
            return problem
        tool = self.context.catalog.whole.find(problem.unknown_tool)
        if tool is None or self.context.policy.verdict(tool) != "deny":
            return problem
        try:
            await self.services.router.call(self.context, CallRequest(tool.server, tool.python_name, {}))
        except CallError as error:
            return preflight.PreflightProblem(problem.line, str(error))
        return problem

    async def _check_resume(self) -> None:
        """Check that the servers are the same, and that a dry run's list still holds. Raises `Refusal`."""
        # These checks count as waiting, so that a run which asks or rehearses for long can move to the background.
        self.run.clock.start()
        self.run.clock.set_waiting(True)
        await check_servers(self.run, self.context)
        listed = self.context.ledger.dry_run_plan
        if listed and listed.due and not self.run.plan.dry_run:
            await check_dry_run_list(self.run, self.context, listed, self._rehearse)

    async def _rehearse(self, context: RunContext) -> Failure | None:
        handler = RehearsalRequestHandler(self.services, context, self._new_discovery(context), self.control, self.run)
        # A rehearsal has the time that the run has left, but does not spend the script's time for computing.
        remaining = self.run.clock.remaining
        clock = Clock(remaining, computing_seconds=self.run.clock.computing_seconds or remaining)
        job = dataclasses.replace(self._new_job(context, handler), clock=clock, dry_run=True)
        try:
            outcome = await self._run_job(job)
        finally:
            await handler.close(hurried=True)
        self._check_session_restored(outcome)
        return outcome.failure

    async def _run_script(self) -> None:
        run = self.run
        handler = ScriptRequestHandler(
            self.services, self.context, self._new_discovery(self.context), self.control, run
        )
        job = self._new_job(self.context, handler)
        job.on_print = run.output.add
        if self.session and not job.dry_run:
            self.session.bound_names |= self.script.bound_names
        try:
            outcome = await self._run_job(job)
        finally:
            # The first two steps of the shutdown that run.py describes: stop calls, and wait for writes in flight.
            run.mark_finishing()
            await handler.close(hurried=run.state.stop_reason is not None)
        self._check_session_restored(outcome)
        self._fill_reply(outcome, handler)

    def _new_discovery(self, context: RunContext) -> Discovery:
        caller = self.run.caller
        clock = self.run.clock
        return Discovery(
            context.catalog,
            self.services.index,
            caller.discovery,
            observed=caller.shapes.observed,
            most_used=caller.shapes.usage.most_used,
            refresh_shapes=caller.shapes.refresh,
            seconds_left=lambda: clock.remaining,
            output_chars=self.services.limits.output_chars,
        )

    def _new_job(self, context: RunContext, handler: ScriptRequestHandler) -> Job:
        run = self.run
        return Job(
            self.script.code,
            handler,
            run.clock,
            max_calls=self.services.limits.max_calls,
            seed=run.seed,
            servers=context.catalog.named_in(self.script.code),
            resumed=context.ledger.replay is not None or run.plan.dry_run,  # Both may skip sleeps.
            dry_run=run.plan.dry_run,
            lineage=run.recorder.summary.lineage if self.session else None,
            on_wait=context.ledger.on_wait,
            throttle=context.throttle,
        )

    async def _run_job(self, job: Job) -> Outcome:
        if self.session and self.session.interpreter:
            return await self.session.interpreter.run(job)
        return await self.services.sandbox.run(job)

    def _check_session_restored(self, outcome: Outcome) -> None:
        """Raise `Refusal` if a resume could not put the session back as it was before the failed run."""
        if outcome.failure and outcome.failure.kind == "session":
            raise Refusal(f"Not run. {session_obstacle(self.run.plan.resumes, outcome.unrestorable or '')}")

    def _fill_reply(self, outcome: Outcome, handler: ScriptRequestHandler) -> None:
        reply = self.run.reply
        reply.shown = outcome.shown
        reply.media = outcome.media
        reply.notes += handler.notes
        if outcome.unrestorable:
            reply.obstacle = session_obstacle(self.run.id, outcome.unrestorable)
        if outcome.value:
            reply.value_json = self.run.masker.json(outcome.value.encode(errors="replace")).decode()

        failure = outcome.failure
        if failure is None:
            return
        if failure.kind == "held" and reply.dry_run:
            reply.dry_run.cut_at = self._place_of(failure)
        else:
            self._report_failure(failure, outcome.stderr, handler)

    def _place_of(self, failure: Failure) -> str:
        if not failure.frames:
            return "its end"
        number, source = failure.frames[-1]
        return f"line {number}: {self.run.masker.text(source)[:200]}"

    def _report_failure(self, failure: Failure, stderr: str, handler: ScriptRequestHandler) -> None:
        run = self.run
        hint = None
        tool = handler.miscalled_tool(failure)
        if tool:
            hint = f"call it like this\n{stub(tool.function(), 1000).text}"
        run.reply.error = failure_text(failure, stderr, hint)
        run.reply.failed_lines = [number for number, _ in failure.frames]
        if failure.kind != "time":
            return
        run.recorder.summary.unfinished = True
        # A script that ran out of time while it was waiting has nothing to fix.
        if run.clock.is_waiting and run.reply.calls:
            run.reply.advice = f"{run.advice_after_interruption()} A resume skips the sleeps that are already over."
