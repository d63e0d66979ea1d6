"""Answers what a running script asks of the gateway. Nothing in a request is trusted to have the right type."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

import msgspec

from codemode_sandbox import Failure, Reply
from mcp_codemode import jsonio
from mcp_codemode.broker.route import LIST_RESOURCES, READ_RESOURCE, Broker, Request, Scope
from mcp_codemode.budgets import count
from mcp_codemode.catalog import Catalog, Entry
from mcp_codemode.errors import BadArguments, CallError, CodemodeError, Refusal
from mcp_codemode.models import Json, Result
from mcp_codemode.runs import history
from mcp_codemode.search.discovery import Discovery
from mcp_codemode.secrets import Masker
from mcp_codemode.store.base import Store
from mcp_codemode.store.records import CallRecord

logger = logging.getLogger(__name__)

GRACE_SECONDS = 5
"""How long a finished script's writes in flight may take to answer, so that their outcome is known."""


class _Call(msgspec.Struct):
    server: str
    name: str
    kwargs: dict[str, Any] = {}
    args: list[Any] = []
    raw: bool = False
    media: bool = False
    line: int = 0


class _Resource(msgspec.Struct):
    server: str
    uri: Any = msgspec.UNSET
    line: int = 0


class _Search(msgspec.Struct):
    queries: list[str] = []
    limit: int = 5
    server: str | None = None


class ScriptHost:
    """One run's side of the sandbox's callback."""

    def __init__(self, broker: Broker, scope: Scope, discovery: Discovery, store: Store, masker: Masker) -> None:
        self._broker = broker
        self._scope = scope
        self._discovery = discovery
        self._store = store
        self._masker = masker
        self._tasks: dict[asyncio.Future[Reply], Request | None] = {}
        self._unread_media = 0
        self._bad_calls: dict[str, str] = {}

    def __call__(self, op: str, payload: Json) -> Reply | asyncio.Future[Reply]:
        try:
            request = _request(op, payload)
        except msgspec.ValidationError as error:
            return _error(f"Bad {op}: {error}")
        task = asyncio.get_running_loop().create_task(self._call(request) if request else self._look_up(op, payload))
        self._tasks[task] = request
        task.add_done_callback(self._tasks.pop)
        return task

    @property
    def notes(self) -> list[str]:
        unread = f"{count(self._unread_media, 'media block')} unread: call_tool(..., raw=True).blocks has them"
        return self._discovery.notes + [unread] * bool(self._unread_media)

    def miscalled_tool(self, failure: Failure) -> Entry | None:
        """The tool, if the script died of a call whose arguments were refused."""
        for message, tool in reversed(self._bad_calls.items()):
            if message[:500] in failure.message:
                return self._scope.snapshot.whole.find(tool)
        return None

    async def close(self, *, patient: bool) -> None:
        """Settle what the script left behind. No further call goes out."""
        writes = [task for task, r in self._tasks.items() if patient and r and r.sent and r.record and r.record.writes]
        for task in self._tasks.keys() - writes:
            task.cancel()
        try:
            if writes:
                await asyncio.wait(writes, timeout=min(GRACE_SECONDS, self._scope.clock.remaining))
        finally:
            for task in writes:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks)

    async def _call(self, request: Request) -> Reply:
        try:
            result = await self._broker.call(self._scope, request)
        except CallError as error:
            if isinstance(error, BadArguments):
                self._bad_calls[str(error)] = request.tool
            return _error(str(error), tool=request.tool, status=error.status, body=error.body)
        if request.raw:
            return Reply(_raw(result), media=result.has_media)
        self._unread_media += result.unread_media
        return Reply(result.value, media=result.has_media)

    async def _look_up(self, op: str, payload: Json) -> Reply:
        try:
            if op == "recall":
                return await self._recall(msgspec.convert(payload.get("run_id"), str))
            return Reply(self._masker.json(jsonio.dumps(await self._discover(op, payload))))
        except (CodemodeError, msgspec.ValidationError) as error:
            return _error(self._masker.text(str(error)))
        except Exception as error:
            logger.exception("Answering %r broke", op)
            return _error(self._masker.text(f"Gateway error: {error!r}"))

    def _discover(self, op: str, payload: Json) -> Coroutine[None, None, Any]:
        match op:
            case "search":
                search = msgspec.convert(payload, _Search)
                return self._discovery.search(search.queries, search.limit, search.server)
            case "describe":
                return self._discovery.describe(msgspec.convert(payload.get("paths", []), list[str]))
            case "names":
                return self._discovery.names(msgspec.convert(payload.get("server"), str | None))
        raise Refusal(f"Unknown request {op[:40]!r}.")

    async def _recall(self, run_id: str) -> Reply:
        scope = self._scope
        _, record = await history.load(self._store, scope.journal.head.caller, run_id)
        run = {
            "code": record.code,
            "output": record.output,
            "value": msgspec.Raw(record.value_json or "null"),
            "calls": [_recalled(call, scope.snapshot.whole, scope.snapshot.visible) for call in record.calls],
        }
        has_media = any(call.kept and call.kept.has_media for call in record.calls)
        return Reply(self._masker.json(jsonio.dumps(run)), media=has_media)


def _request(op: str, payload: Json) -> Request | None:
    if op == "call":
        call = msgspec.convert(payload, _Call)
        return Request(call.server, call.name, call.kwargs, call.args, call.raw, call.media, call.line % 2**31)
    if op == "resource":
        read = msgspec.convert(payload, _Resource)
        tool, kwargs = (LIST_RESOURCES, {}) if read.uri is msgspec.UNSET else (READ_RESOURCE, {"uri": read.uri})
        return Request(read.server, tool, kwargs, line=read.line % 2**31)
    return None


def _recalled(call: CallRecord, whole: Catalog, visible: Catalog) -> Json:
    denied_since = whole.find(call.tool) and not visible.find(call.tool)
    result = msgspec.Raw(call.kept.value) if call.kept and not denied_since else None
    return {"tool": call.tool, "arguments": msgspec.Raw(call.arguments_json), "result": result, "outcome": call.outcome}


def _raw(result: Result) -> bytes:
    value = msgspec.Raw(result.value)
    blocks = msgspec.Raw(result.blocks) if result.blocks else [value]  # A replayed call may not have been raw.
    headers = None if result.headers is None else dict(result.headers)
    return jsonio.dumps({"value": value, "blocks": blocks, "status": result.status, "headers": headers})


def _error(message: str, **details: Any) -> Reply:
    return Reply(jsonio.dumps({"message": message, **details}), error=True)
