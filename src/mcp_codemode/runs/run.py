"""One run, from the request to the reply. The record is complete before the reply exists."""

import asyncio
import hashlib
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import anyio

from codemode_sandbox import MAX_SCRIPT_BYTES, Clock, Job, Media, Sandbox, SandboxError
from codemode_stubgen import stub
from mcp_codemode import jsonio
from mcp_codemode.broker.approval import Approvals
from mcp_codemode.broker.route import Broker, Request, Scope
from mcp_codemode.catalog import Entry, LiveCatalog, Snapshot
from mcp_codemode.config.models import Settings
from mcp_codemode.errors import CallError, Refusal
from mcp_codemode.ledger.replay import Replay
from mcp_codemode.models import Json, Peer, Result
from mcp_codemode.runs import history
from mcp_codemode.runs.callers import Caller, Channel
from mcp_codemode.runs.reply import Report, failure_text
from mcp_codemode.runs.requests import ScriptHost
from mcp_codemode.runs.sessions import Session
from mcp_codemode.script import edits, preflight
from mcp_codemode.script.preparation import Script, prepare
from mcp_codemode.search import SearchIndex
from mcp_codemode.search.discovery import Discovery
from mcp_codemode.secrets import Masker
from mcp_codemode.store.base import Store
from mcp_codemode.store.journal import Journal
from mcp_codemode.store.records import CallRecord, Head, RunRecord

PREFLIGHT_SECONDS = 10
"""How long a script waits for the servers that it calls to connect, so that it can be checked first."""
_ID_LETTERS = "abcdefghijkmnpqrstuvwxyz23456789"


@dataclass(frozen=True)
class RunResult:
    """What became of a script."""

    ok: bool
    text: str
    """The reply, as the model reads it."""
    run_id: str
    calls: Sequence[CallRecord] = field(default=(), repr=False)
    """Each has `.tool`, `.arguments`, `.result` and `.outcome`."""
    media: Sequence[Media] = field(default=(), repr=False)
    """What the script printed or returned of images and audio. Each has `.mime_type` and base64 `.data`."""
    _value_json: str | None = field(default=None, repr=False)

    @cached_property
    def value(self) -> Any:
        """The script's last expression or `return` value, as plain JSON values."""
        return jsonio.loads(self._value_json or "null")


@dataclass(frozen=True)
class Services:
    """What all runs share."""

    settings: Settings
    catalog: LiveCatalog
    broker: Broker
    sandbox: Sandbox
    store: Store
    masker: Masker
    index: SearchIndex


class Run:
    def __init__(self, services: Services, caller: Caller, channel: Channel) -> None:
        limits = services.settings.limits
        self._services = services
        self._caller = caller
        self._channel = channel
        self._clock = Clock(limits.run_seconds)
        self._report = Report("".join(_ID_LETTERS[byte % 32] for byte in secrets.token_bytes(8)))
        self._printed: list[str] = []
        self._media: Sequence[Media] = ()
        self._value_json: str | None = None
        self._scope: Scope | None = None

    async def execute(self, code: str, session: str, resume: str) -> RunResult:
        cancelled = True
        try:
            try:
                async with self._caller.turns.take():
                    await self._execute(jsonio.clean(code), jsonio.clean(session), resume.strip())
            except Refusal as refusal:
                self._report.error = str(refusal)
            except SandboxError as error:
                self._report.error = f"The sandbox is unavailable: {error}\nThe user can run `mcp-codemode doctor`."
            cancelled = False
        finally:
            with anyio.CancelScope(shield=True):
                text = await self._finish(cancelled=cancelled)
        report = self._report
        return RunResult(not report.error, text, report.run_id, report.calls, self._media, self._value_json)

    async def call_directly(self, entry: Entry, arguments: Json) -> Result:
        """One call with no script around it. Raises `CallError`."""
        scope = self._open(f"call_tool({entry.server!r}, {entry.tool.name!r}, {arguments!r})", digest="")
        request = Request(entry.server, entry.python_name, arguments, raw=True, seconds=self._clock.seconds)
        cancelled = False
        try:
            async with self._caller.turns.take():
                self._clock.start()
                await self._caller.shapes.load()
                result = await self._services.broker.call(scope, request)
            self._report.shown = result.value.decode()
            return result
        except (Refusal, CallError) as error:
            self._report.error = str(error)
            raise CallError(str(error)) from None
        except asyncio.CancelledError:
            cancelled = True
            raise
        finally:
            with anyio.CancelScope(shield=True):
                await self._finish(cancelled=cancelled)

    async def _execute(self, code: str, session_name: str, resume: str) -> None:
        store, caller = self._services.store, self._caller
        _check_size(code)
        digest = hashlib.sha256(f"{resume} {code.strip()}".encode(errors="replace")).hexdigest()[:32]
        if abandoned := await history.take_abandoned(store, caller.name, digest):
            head, record = abandoned
            if head.status != "running":
                self._open(record.code, digest, head.id, record)  # So that resuming this refusal is safe too.
            raise Refusal(history.abandoned_text(head, record))

        earlier = await history.load_to_resume(store, caller.name, resume, by=self._report.run_id) if resume else None
        edited = edits.is_edit(code) or (earlier is not None and not code.strip())
        scope = self._open(earlier.code if earlier and edited else code, digest, resume, earlier)
        if edited:
            if earlier is None:
                raise Refusal('These are edit blocks, so they need resume="<run id>". Nothing ran.')
            _check_size(code := edits.apply(earlier.code, code) if code.strip() else earlier.code)
        if not code.strip():
            raise Refusal("`code` is empty. Send a Python script, such as print(describe_tool()).")

        script = await prepare(code, self._services.sandbox)
        scope.journal.set_code(self._services.masker.text(script.code))
        if script.repairs:
            self._report.notes.append(f"repaired: {', '.join(script.repairs)}")
        async with caller.sessions.use(session_name) if session_name else nullcontext() as session:
            if session and session.lost:
                self._report_loss(session, session_name, script)
            await self._check(script, scope, session.names if session else set())
            try:
                await self._run(script, scope, session)
            finally:
                if session and session.interpreter and not session.interpreter.alive:
                    session.lose(f"run {self._report.run_id} was stopped")
                    self._report.notes.append(f"session {session_name!r} is lost")

    def _open(self, code: str, digest: str, resume: str = "", earlier: RunRecord | None = None) -> Scope:
        """Start the record. A run that is refused before this has none."""
        services, caller, limits = self._services, self._caller, self._services.settings.limits
        now = time.time()
        due = now + PREFLIGHT_SECONDS + limits.run_seconds + limits.approval_seconds
        head = Head(id=self._report.run_id, caller=caller.name, digest=digest, started=now, due=due)
        seed = earlier.seed if earlier else secrets.randbits(63)
        journal = Journal(services.store, head, seed, room=services.settings.records.max_mb * 1e6 / 4)
        journal.set_code(services.masker.text(code))
        approvals = Approvals(self._channel.ask, caller.approved, self._clock, limits.approval_seconds)
        peer = Peer(self._channel.progress, self._channel.elicit and self._elicit)
        replay = Replay(resume, earlier) if earlier else None
        self._report.calls = journal.calls
        self._scope = Scope(
            Snapshot(services.catalog, caller.rules.view),
            caller.rules,
            journal,
            approvals,
            self._clock,
            peer,
            caller.shapes.learn,
            replay,
        )
        return self._scope

    async def _elicit(self, question: Json) -> Json:
        assert self._channel.elicit
        with self._clock.paused(), anyio.move_on_after(self._services.settings.limits.approval_seconds):
            return await self._channel.elicit(self._services.masker.copy(question))
        return {"action": "cancel"}

    def _report_loss(self, session: Session, name: str, script: Script) -> None:
        text = f"session {name!r} was lost ({session.lost})"
        view = self._caller.rules.view(self._services.catalog.current)
        session.lost = ""
        if needed := sorted(n for n in script.free_names if not view.section(n)):
            raise Refusal(f"Not run: {text} and is now empty. Define {', '.join(needed[:10])} again.")
        self._report.notes.append(f"{text} and began again empty")

    async def _check(self, script: Script, scope: Scope, rebound: set[str]) -> None:
        catalog = self._services.catalog
        needed = preflight.servers_called(script, scope.snapshot.visible, rebound)
        await catalog.upstreams.connected(needed, min(PREFLIGHT_SECONDS, self._clock.seconds))
        await self._caller.shapes.load()
        scope.snapshot = Snapshot(catalog, scope.rules.view)
        if problems := preflight.check(script, scope.snapshot.visible, rebound):
            for index, problem in enumerate(problems):
                # A denied tool is not in the view. Through the broker, the attempt reaches the audit log.
                entry = scope.snapshot.whole.find(problem.unknown_tool) if problem.unknown_tool else None
                if entry and scope.rules.verdict(entry) == "deny":
                    try:
                        await self._services.broker.call(scope, Request(entry.server, entry.python_name, {}))
                    except CallError as error:
                        problems[index] = preflight.Problem(problem.line, str(error))
            raise Refusal(preflight.explain(script, problems))

    async def _run(self, script: Script, scope: Scope, session: Session | None) -> None:
        services, report = self._services, self._report
        discovery = Discovery(
            scope.snapshot,
            services.index,
            self._caller.discovery,
            observed=self._caller.shapes.observed,
            refresh_shapes=self._caller.shapes.refresh,
            seconds_left=lambda: self._clock.remaining,
            output_chars=services.settings.limits.output_chars,
        )
        host = ScriptHost(services.broker, scope, discovery, services.store, services.masker)
        view = scope.snapshot.visible
        job = Job(
            script.code,
            host,
            self._clock,
            max_calls=services.settings.limits.max_calls,
            seed=scope.journal.seed,
            servers=[word for word in set(re.findall(r"\w+", script.code)) if view.section(word)],
            on_wait=scope.replay.on_wait if scope.replay else None,
            printed=self._printed,
        )
        outcome = None
        try:
            if session and session.interpreter:
                session.names |= script.bound_names
                outcome = await session.interpreter.run(job)
            else:
                outcome = await services.sandbox.run(job)
        finally:
            with anyio.CancelScope(shield=True):
                await host.close(patient=outcome is not None)
        report.notes += host.notes
        report.shown = outcome.shown
        self._printed, self._media = [outcome.output], outcome.media
        self._value_json = outcome.value and services.masker.json(outcome.value.encode(errors="replace")).decode()
        if outcome.failure:
            report.error = failure_text(
                outcome.failure, outcome.stderr, _stub_hint(host.miscalled_tool(outcome.failure))
            )

    async def _finish(self, *, cancelled: bool) -> str:
        report, scope, mask = self._report, self._scope, self._services.masker.text
        output_chars = self._services.settings.limits.output_chars
        report.seconds = self._clock.elapsed
        if cancelled:
            report.error = "The run was cut off, because its host gave up on it or the gateway is stopping."
        report.output, report.error = mask("".join(self._printed)), mask(report.error)
        report.shown = report.shown and mask(report.shown)
        text = self._channel.reply = report.text(output_chars)
        if scope is None:
            return text
        scope.approvals.close()
        head = scope.journal.head
        head.status = "cancelled" if cancelled else "failed" if report.error else "ok"
        head.seconds, head.reply_bytes = report.seconds, len(text.encode())
        head.unreported = (cancelled or self._channel.away) and any(call.wrote for call in report.calls)
        carried = scope.replay.leftovers() if scope.replay else []
        ending = RunRecord(carried=carried, output=report.output, value_json=self._value_json, error=report.error)
        await scope.journal.finish(ending)
        await self._caller.shapes.save()
        if scope.journal.recorded:
            return text
        report.recorded = False
        report.notes.append("not recorded, so no recall or resume")
        return report.text(output_chars)


def _check_size(code: str) -> None:
    if (size := len(code.encode())) > MAX_SCRIPT_BYTES:
        raise Refusal(f"The script is {size:,} bytes, and the limit is {MAX_SCRIPT_BYTES:,}. Nothing ran.")


def _stub_hint(entry: Entry | None) -> str:
    return f"call it like this\n{stub(entry.function(), 1000).text}" if entry else ""
