"""Answers the requests of a running script: its tool calls, and its lookups such as search, `attach` and `recall`."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

import msgspec

from codemode_sandbox import Failure, HostReply
from mcp_codemode.calls.call import CallRequest
from mcp_codemode.calls.context import RunContext
from mcp_codemode.calls.resolution import resolve_tool
from mcp_codemode.catalog.arguments.binding import bind
from mcp_codemode.catalog.search.discovery import Discovery
from mcp_codemode.catalog.tools import CatalogTool
from mcp_codemode.common import jsonio
from mcp_codemode.common.budgets import count
from mcp_codemode.common.errors import BadArguments, CallError, CodemodeError, Refusal
from mcp_codemode.common.models import Json, Result
from mcp_codemode.runs.history import UnknownRun
from mcp_codemode.runs.run import Run
from mcp_codemode.runs.script_api.messages import (
    CallMessage,
    ListRunsMessage,
    ResourceMessage,
    RunIdMessage,
    SaveScriptMessage,
    SearchMessage,
    error_reply,
    raw_reply,
)
from mcp_codemode.runs.script_api.pagination import RunPagination
from mcp_codemode.runs.script_api.recall import recall
from mcp_codemode.runs.script_api.save_script import save_script
from mcp_codemode.runs.script_api.unread_pages import unread_page_notes
from mcp_codemode.runs.services import Services
from mcp_codemode.scripts.attachments.run_attachments import RunAttachments
from mcp_codemode.scripts.charts.run_charts import RunCharts

logger = logging.getLogger(__name__)

GRACE_SECONDS = 5
"""How long a finished script's writes in flight may take to answer, so that their outcome is known."""
HURRIED_GRACE_SECONDS = 3
"""The same at a time limit or a stop, when a host is about to give up on the request or to kill the gateway."""

Deliver = Callable[[HostReply], None]
"""Sends a reply to the script at once, before the task that made it has ended."""


class RunControl(Protocol):
    """What a script may do to its caller's other runs. The supervisor does it, and imports this package."""

    async def list_runs(self, asker: Run, limit: int) -> list[Json]: ...

    async def stop_run(self, asker: Run, run_id: str) -> str: ...


class ScriptRequestHandler:
    """The callback that the sandbox calls with each request of one run's script."""

    def __init__(
        self, services: Services, context: RunContext, discovery: Discovery, control: RunControl, run: Run
    ) -> None:
        self._services = services
        self._router = services.router
        self._masker = run.masker
        self._context = context
        self._discovery = discovery
        self._control = control
        self._run = run
        self._tasks: set[asyncio.Task[HostReply | None]] = set()
        self._lookup_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tools_by_argument_error: dict[str, str] = {}
        self._unread_media = 0
        self._unread_texts = 0
        self._chart_notes: list[str] = []
        self._recall_notes: dict[str, None] = {}
        self._attachments = RunAttachments(services.folders, run.masker, run.recorder.summary, run.reply.files)
        self._pagination = RunPagination(services.router, context)
        self._charts = RunCharts(run.masker, self._chart_notes)

    def __call__(self, op: str, payload: Json, deliver: Deliver) -> HostReply | asyncio.Future[HostReply | None]:
        """Start on a request. The task gives the reply, or None if it has delivered the reply already."""
        try:
            if op == "call":
                message = msgspec.convert(payload, CallMessage)
                task = asyncio.Task(self._call(message.request(), message.walk, deliver))
            elif op == "resource":
                request = msgspec.convert(payload, ResourceMessage).request()
                task = asyncio.Task(self._call(request, 0, deliver))
            else:
                task = asyncio.Task(self._look_up(op, payload, deliver))
                task.add_done_callback(self._tasks.discard)
        except msgspec.ValidationError as error:
            return error_reply(f"Bad {op}: {error}")
        self._tasks.add(task)
        return task

    @property
    def notes(self) -> list[str]:
        """For the reply's last line."""
        notes = [
            *self._chart_notes,
            *self._context.pacing.notes,
            *self._recall_notes,
            *self._discovery.notes,
            *unread_page_notes(self._context, self._pagination.paginated_tools),
        ]
        if self._attachments.held:
            notes.append(f"{count(self._attachments.held, 'file')} held, not attached")
        if self._attachments.kept_as_text:
            notes.append("cells that look like formulas but are not in the script's source were written as text")
        reply = self._run.reply
        if self._charts.finished and not (reply.media or reply.files):
            notes.append("no chart was shown: return it, print it or attach it")
        if self._unread_media:
            notes.append(f"{count(self._unread_media, 'media block')} unread: call_tool(..., raw=True).blocks has them")
        if self._unread_texts:
            notes.append(f"{count(self._unread_texts, 'text block')} unread: call_tool(..., raw=True).blocks has them")
        return notes

    def miscalled_tool(self, failure: Failure) -> CatalogTool | None:
        """The tool whose refused arguments ended the script, if that is how it ended."""
        for message, tool in reversed(self._tools_by_argument_error.items()):
            if message[:500] in failure.message:
                return self._context.catalog.whole.find(tool)
        return None

    async def close(self, *, hurried: bool) -> None:
        """Cancel the requests that the script left unfinished. Writes that were sent first get a while to answer."""
        self._context.pacing.is_over = True
        sent_writes = {task for task in self._tasks if self._is_sent_write(task)}
        for task in self._tasks - sent_writes:
            task.cancel()
        if sent_writes:
            await asyncio.wait(sent_writes, timeout=self._grace_seconds(hurried))
        for task in sent_writes:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self._charts.close()

    def _is_sent_write(self, task: asyncio.Task[HostReply | None]) -> bool:
        write = self._context.writes_in_flight.get(task)
        return write is not None and write.sent

    def _grace_seconds(self, hurried: bool) -> float:
        if hurried:
            return HURRIED_GRACE_SECONDS
        return max(HURRIED_GRACE_SECONDS, min(GRACE_SECONDS, self._context.clock.remaining))

    async def _call(self, request: CallRequest, list_number: int, deliver: Deliver) -> HostReply | None:
        def deliver_result(result: Result) -> None:
            if request.raw:
                deliver(raw_reply(result))
                return
            self._unread_media += result.unread_media
            self._unread_texts += result.unread_texts
            deliver(HostReply(result.value, media=result.has_media))

        throttle = self._context.throttle
        work = self._make_call(request, list_number, deliver_result)
        try:
            if throttle.is_crowded:
                # A call never rests on its way, since it may be holding a slot at its server.
                return await throttle.metered(work, rests=False)
            return await work
        except CallError as error:
            return self._call_error_reply(error)
        finally:
            self._tasks.discard(asyncio.current_task())  # A done callback would cost each call a turn of the loop.

    async def _make_call(
        self, request: CallRequest, list_number: int, deliver_result: Callable[[Result], None]
    ) -> HostReply | None:
        if list_number:
            deliver_result(await self._pagination.next_page(list_number, request))
        elif request.server.startswith("saved"):  # The saved scripts are "saved", or "saved_scripts" if that is taken.
            result = await self._router.call(self._context, request)
            tool = await resolve_tool(self._context, request)
            if tool.tool.source:
                return self._saved_script_reply(tool, request)
            deliver_result(result)
        else:
            await self._router.call(self._context, request, deliver_result)
        return None

    def _saved_script_reply(self, tool: CatalogTool, request: CallRequest) -> HostReply:
        """A saved script runs inside the calling script's sandbox. The route has only allowed it to start."""
        source = self._masker.text(tool.tool.source)
        arguments, _ = bind(tool.parameters, request.args, request.kwargs)
        servers = self._context.catalog.named_in(source)
        # It travels as an error, since a result could be taken for an upstream's data.
        script = {"name": tool.tool.name, "source": source, "arguments": arguments, "servers": servers}
        return error_reply("", script=script)

    def _call_error_reply(self, error: CallError) -> HostReply:
        if error.outcome == "held":
            return error_reply("", held=True)
        if isinstance(error, BadArguments):
            self._tools_by_argument_error[str(error)] = error.tool
        return error_reply(str(error), tool=error.tool, status=error.status, body=error.body, headers=error.headers)

    async def _look_up(self, op: str, payload: Json, deliver: Deliver) -> HostReply | None:
        """Answer one lookup of each kind at a time, and only as fast as the script reads the answers."""
        throttle = self._context.throttle
        async with self._lookup_locks[op]:
            await throttle.has_room.wait()
            deliver(await throttle.metered(self._lookup_reply(op, payload), rests=True))
            await asyncio.sleep(0)  # A lookup may never await, and a burst of them would then block the event loop.
        return None

    async def _lookup_reply(self, op: str, payload: Json) -> HostReply:
        try:
            if op == "recall":
                return await self._recall(msgspec.convert(payload, RunIdMessage).run_id)
            value = await self._lookup_value(op, payload)
            return HostReply(self._masker.json(jsonio.dumps(value)))
        except (CodemodeError, msgspec.ValidationError) as error:
            return error_reply(self._masker.text(str(error)))
        except Exception as error:
            logger.exception("The request %r failed inside the gateway", op)
            return error_reply(self._masker.text(f"Gateway error: {error!r}"))

    def _lookup_value(self, op: str, payload: Json) -> Coroutine[None, None, Any]:
        match op:
            case "search":
                search = msgspec.convert(payload, SearchMessage)
                return self._discovery.search(search.queries, search.limit, search.server)
            case "describe":
                return self._discovery.describe(msgspec.convert(payload.get("paths", []), list[str]))
            case "names":
                return self._discovery.names(msgspec.convert(payload.get("server"), str | None))
            case "attach":
                return self._attachments.attach(payload)
            case "chart":
                return self._charts.draw(payload)
            case "save_script":
                message = msgspec.convert(payload, SaveScriptMessage)
                return save_script(self._services, self._context, self._run, message)
            case "list_runs":
                return self._control.list_runs(self._run, msgspec.convert(payload, ListRunsMessage).limit)
            case "stop_run":
                return self._control.stop_run(self._run, msgspec.convert(payload, RunIdMessage).run_id.strip())
        raise Refusal(f"Unknown request {op[:40]!r}.")

    async def _recall(self, run_id: str) -> HostReply:
        past = await self._services.history.load(run_id, self._run.caller.name)
        if past.pruned:
            raise UnknownRun(run_id)
        recalled = await recall(past, run_id, self._context, self._masker)
        self._recall_notes |= dict.fromkeys(recalled.notes)
        return recalled.reply


class RehearsalRequestHandler(ScriptRequestHandler):
    """The callback for a rehearsal of a dry run. It skips whatever the user would see."""

    def _lookup_value(self, op: str, payload: Json) -> Coroutine[None, None, Any]:
        if op in ("attach", "save_script", "stop_run"):
            return self._skip(payload)
        return super()._lookup_value(op, payload)

    async def _skip(self, payload: Json) -> str:
        """Give the file's name, as `attach` does in a dry run."""
        return str(payload.get("name", ""))
