"""Takes a call from its name to its result. Whatever happens to it, it ends up in the record and the audit log."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from codemode_sandbox import Clock
from mcp_codemode import jsonio
from mcp_codemode.broker.approval import Approvals, PendingCall
from mcp_codemode.broker.arguments import bind, with_binary
from mcp_codemode.broker.audit import AuditLog
from mcp_codemode.broker.policy import Rules
from mcp_codemode.broker.validation import violations
from mcp_codemode.budgets import TOOL_ERROR_CHARS
from mcp_codemode.catalog import Entry, LiveCatalog, Section, Snapshot
from mcp_codemode.errors import BadArguments, CallError
from mcp_codemode.ledger.replay import Replay
from mcp_codemode.models import Call, Json, Peer, Result, Schemas, Tool
from mcp_codemode.secrets import MASK, Masker
from mcp_codemode.store.journal import Journal
from mcp_codemode.store.records import CallRecord

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 30
"""How long a call waits for a server that has never listed its tools."""

_URI = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}
READ_RESOURCE = Tool("read_resource", "", lambda: Schemas(_URI))
LIST_RESOURCES = Tool("list_resources", "", lambda: Schemas({"type": "object"}))


@dataclass(slots=True)
class Request:
    """A call as a script, or a host, asked for it."""

    server: str
    name: str | Tool
    """A tool's original or Python name, or one of the two resource tools above."""
    kwargs: Json
    args: Sequence[Any] = ()
    raw: bool = False
    has_media: bool = False
    line: int = 0
    seconds: float | None = None
    """A time limit for a server without `callSeconds`."""

    # Filled in on the way.
    tool: str = ""
    decision: str = "invalid"
    record: CallRecord | None = None
    call: Call | None = None

    @property
    def sent(self) -> bool:
        return self.call is not None and self.call.sent


@dataclass
class Scope:
    """What the calls of one run share."""

    snapshot: Snapshot
    rules: Rules
    journal: Journal
    approvals: Approvals
    clock: Clock
    peer: Peer
    learn: Callable[[Entry, Result], None]
    replay: Replay | None = None
    slots: dict[str, asyncio.Semaphore] = field(default_factory=dict)


class Broker:
    def __init__(self, catalog: LiveCatalog, masker: Masker, audit: AuditLog | None) -> None:
        self._upstreams = catalog.upstreams
        self._masker = masker
        self._audit = audit
        self._slots = {name: asyncio.Semaphore(s.max_concurrency) for name, s in self._upstreams.servers.items()}

    async def call(self, scope: Scope, request: Request) -> Result:
        """Raises `CallError`, with secrets masked, when there is no result."""
        started = time.monotonic()
        request.tool = f"{request.server}.{request.name if isinstance(request.name, str) else request.name.name}"[:300]
        try:
            result = await self._route(scope, request)
        except asyncio.CancelledError:
            message = "Cancelled before it answered." if request.sent else "Not sent: cancelled."
            self._settle(scope, request, started, CallError(message, "unknown" if request.sent else "failed"))
            raise
        except CallError as error:
            raise self._settle(scope, request, started, error) from None
        except Exception as error:
            logger.exception("The call to %s broke", request.tool)
            broken = CallError(f"Gateway error: {error!r}", "unknown" if request.sent else "failed")
            raise self._settle(scope, request, started, broken) from None
        assert request.record
        scope.journal.settle(request.record, "ok", result)
        if self._audit:
            self._audit.write(scope.journal.head, request.record, request.decision, time.monotonic() - started)
        return result

    def _settle(self, scope: Scope, request: Request, started: float, error: CallError) -> CallError:
        message = self._masker.text(str(error))
        if len(message) > TOOL_ERROR_CHARS:
            message = f"{message[:TOOL_ERROR_CHARS]}… [{len(message) - TOOL_ERROR_CHARS:,} characters cut]"
        record = request.record or scope.journal.open(
            request.tool, self._masker.json(jsonio.dumps(request.kwargs, sort_keys=True)), request.line, writes=False
        )
        scope.journal.settle(record, error.outcome, error=message[:500])
        if self._audit:
            self._audit.write(scope.journal.head, record, request.decision, time.monotonic() - started)
        if error.outcome == "unknown" and not record.replayed:
            message = f"{message.rstrip('. ')}. Outcome unknown: the call may have taken effect."
        body = error.body and self._masker.copy(error.body)
        kind = BadArguments if isinstance(error, BadArguments) else CallError
        return kind(message, error.outcome, status=error.status, body=body)

    async def _route(self, scope: Scope, request: Request) -> Result:
        entry = await self._resolve(scope, request)
        request.tool = entry.key
        # Policy is heard before the schema, whose complaints would describe a tool that the caller may not see.
        verdict = scope.rules.verdict(entry)
        if verdict == "deny":
            request.decision = "denied"
            raise CallError("Not sent: the gateway's policy denies this call.", "denied")

        arguments, arguments_json = self._check(entry, request)
        record = request.record = scope.journal.open(
            entry.key, arguments_json, request.line, writes=not entry.read_only
        )
        request.decision = "allowed"
        if scope.replay:
            earlier = scope.replay.take(entry, arguments_json)
            if earlier and (earlier.kept or not entry.repeatable):
                request.decision, record.replayed = "replayed", True
                if earlier.kept:
                    return self._masker.result(earlier.kept)
                raise scope.replay.refusal(earlier)
            if record.writes and not earlier:
                await scope.replay.admit_write(entry, arguments_json)

        if verdict != "allow":
            request.decision = "unapproved"
            approved = await scope.approvals.require(
                PendingCall(entry.key, _plain(arguments)), or_fail=verdict == "ask"
            )
            request.decision = "approved" if approved else "allowed"

        request.call = Call(entry.tool, arguments, scope.peer, request.raw, entry.repeatable)
        server = self._upstreams.servers[entry.server]
        if entry.server not in scope.slots:
            scope.slots[entry.server] = asyncio.Semaphore(server.max_concurrency)
        # The run's own slots come first, so that its backlog never stands in front of another run's call.
        async with scope.slots[entry.server], self._slots[entry.server]:
            if record.writes:
                await scope.journal.announce(record)
            result = await self._dispatch(entry, request.call, server.call_seconds or request.seconds, scope.clock)
        result = self._masker.result(result)
        scope.learn(entry, result)
        return result

    async def _resolve(self, scope: Scope, request: Request) -> Entry:
        section = scope.snapshot.whole.section(request.server)
        if section and section.listing is None and scope.snapshot.visible.section(section.name):
            section = await self._await_listing(scope, section)
        if isinstance(request.name, Tool):
            if section:
                return section.read_only_entry(request.name)
        elif section and (entry := section.find(request.name)):
            return entry
        name = request.name if isinstance(request.name, str) else None
        raise CallError(scope.snapshot.visible.unknown(request.server, name).text)

    async def _await_listing(self, scope: Scope, section: Section) -> Section:
        """Fill the one gap that a run's snapshot may have: a server that was not there yet."""
        seconds = self._upstreams.servers[section.name].call_seconds or CONNECT_SECONDS
        await scope.snapshot.fill([section.name], min(seconds, scope.clock.remaining * 0.9))
        section = scope.snapshot.whole.section(section.name) or section
        if section.listing is None:
            raise CallError(f"Not sent: {section.state_text}")
        return section

    def _check(self, entry: Entry, request: Request) -> tuple[Json, bytes]:
        """The arguments to send, and the same as the record keeps them."""
        kwargs, args = request.kwargs, list(request.args)
        binaries: list[bytes] = []
        if request.has_media:
            args, *values = with_binary([args, *kwargs.values()], binaries)
            kwargs = dict(zip(kwargs, values, strict=True))
        arguments, problems = bind(entry.parameters, args, kwargs)
        if problems := problems or violations(entry, _plain(arguments) if request.has_media else arguments):
            raise BadArguments(f"Bad arguments, not sent: {'; '.join(problems[:10])}.")
        arguments_json = jsonio.dumps(arguments, sort_keys=True)
        if any(MASK.encode() in data for data in (arguments_json, *binaries)):
            raise CallError(
                f"Not sent: the arguments hold {MASK}, which stands in for a secret and would overwrite it. "
                "Send only the parts that need to change."
            )
        return arguments, self._masker.json(arguments_json)

    async def _dispatch(self, entry: Entry, call: Call, seconds: float | None, clock: Clock) -> Result:
        upstream = self._upstreams.members[entry.server]
        call.deadline = asyncio.get_running_loop().time() + min(seconds or clock.remaining, clock.remaining)
        if call.tool is READ_RESOURCE:
            work = upstream.read_resource(call.arguments["uri"])
        elif call.tool is LIST_RESOURCES:
            work = upstream.list_resources()
        else:
            work = upstream.call(call)
        if seconds is None:
            return await work
        try:
            async with asyncio.timeout(seconds):
                return await work
        except TimeoutError:
            text = f"Timed out: no answer within {seconds:g}s (the server's callSeconds)."
            raise CallError(text, "unknown" if call.sent else "failed") from None


def _plain(arguments: Json) -> Json:
    """A copy in which binary values are ordinary base64 strings."""
    copy: Json = jsonio.loads(jsonio.dumps(arguments))
    return copy
