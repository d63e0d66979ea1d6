"""Takes every call from its name to its result. The order of the steps in `CallRouter._route` is the guarantee."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable
from functools import partial

from mcp_codemode.calls.accounts import with_account_link
from mcp_codemode.calls.approvals.question import Topic
from mcp_codemode.calls.authorization import approve, approve_once, check_policy, recheck_policy
from mcp_codemode.calls.call import CallRequest, ToolCall
from mcp_codemode.calls.context import RunContext
from mcp_codemode.calls.finish import finish_with_error, finish_with_result, record_of
from mcp_codemode.calls.pacing.server_pacing import ServerPacing
from mcp_codemode.calls.policy import ApprovalMode
from mcp_codemode.calls.resolution import check_server_identity, resolve_tool, take_connection
from mcp_codemode.calls.send import send
from mcp_codemode.calls.validation import validate
from mcp_codemode.catalog.schemas.processes import ValidatorProcesses
from mcp_codemode.common.budgets import clip
from mcp_codemode.common.errors import CallError
from mcp_codemode.common.models import Result, UpstreamCall
from mcp_codemode.common.secrets import Masker
from mcp_codemode.ledger.call import LedgerCall
from mcp_codemode.ledger.run_ledger import RunLedger
from mcp_codemode.upstreams.base import UpstreamKey
from mcp_codemode.upstreams.handle import UpstreamHandle

logger = logging.getLogger(__name__)

MAX_NAME_CHARS = 300
"""A script can ask for any name, and the record keeps it."""


class CallRouter:
    """The one way from a run to the upstreams. All of a gateway's runs share it."""

    def __init__(self) -> None:
        self._pacing: dict[UpstreamKey, ServerPacing] = {}
        self._validators = ValidatorProcesses()

    async def close(self) -> None:
        await self._validators.close()

    def forget(self, account: str) -> None:
        """Drop what has been learned of the rate limits of one account."""
        self._pacing = {key: pacing for key, pacing in self._pacing.items() if key.account != account}

    async def call(
        self, context: RunContext, request: CallRequest, on_result: Callable[[Result], None] | None = None
    ) -> Result:
        """Make a call. Raises `CallError`, with secrets masked, when there is no result.

        `on_result` gets the result before the call is recorded, so that the script can work on in the meantime.
        """
        call = ToolCall(context, request, _requested_name(request, context.masker))
        try:
            try:
                result = await self._route(call)
            except CallError as error:
                raise await with_account_link(context, request.server, error) from None
            if on_result:
                on_result(result)
        except (Exception, asyncio.CancelledError) as error:
            raise _finish_failed(call, error) from None
        # 9. Finish, here or above: record the call, emit its event, and settle its claim.
        finish_with_result(call, result)
        return result

    async def _route(self, call: ToolCall) -> Result:
        context = call.context
        ledger = context.ledger
        replay = ledger.replay  # Only a resumed run has one.

        # 1. Resolve the tool.
        call.tool = await resolve_tool(context, call.request)
        call.name = call.tool.key

        # 2. Check policy. It comes before validation, whose errors would describe a tool that the caller may not see.
        check_policy(call)
        # Take the server's connection for the rest of the run. A resume may call only the server that it called before.
        call.handle = take_connection(call)
        await check_server_identity(call)

        # 3. Validate the arguments.
        await validate(call, self._validators, context.masker)

        # 4. Match a dry run's list. That may replace the arguments, so it comes before the ledger digests them.
        _match_dry_run_list(call)
        _enter_in_log_and_ledger(call)

        # 5. In a resume, replay the call if an earlier run made it, or refuse it if it may repeat a write.
        if replay:
            replayed = await replay.answer(call.ledger_call, partial(self._repeat_read, context, call.request))
            if replayed:
                return await context.masker.result(replayed)  # It may have been recorded before a secret was known.

        # 6. Hold a write in a dry run. After a dry run, refuse a write that it did not list.
        if call.record.writes:
            if context.on_held_write:
                await context.on_held_write(call.ledger_call)
            ledger.check_dry_run(call.ledger_call)

        # 7. Get the user's approval, if policy asks for it.
        if call.verdict != "allow":
            await approve(call)
        call.record.decision = call.decision()  # The record is stored while the call is in flight.

        # 8. Send. A resume checks first that a write overwrites nobody's change, and afterwards that a read is in step.
        if replay and call.record.writes:
            await replay.change_check.check(call.ledger_call)
        result = await send(call, self._pacing_for(call.handle))
        if call.handle.may_have_login:
            ledger.servers.bind(call.tool.server)
        if replay and not call.record.writes:
            await replay.check_result(call.ledger_call, result)
        return result

    async def call_builtin(
        self, call: ToolCall, topic: Topic, mode: ApprovalMode, action: Callable[[], Result]
    ) -> None:
        """Do one of the gateway's own actions as a call that always needs approval. Raises `CallError`.

        The call comes with its tool, and takes steps 2, 7 and 9. It has no upstream, and the ledger has no part in it.
        """
        record_of(call)  # The reply lists the call while it waits for approval.
        try:
            check_policy(call)
            await approve_once(call, topic, mode)
            check_policy(call)  # There may have been a reload during the wait.
            result = action()
        except (Exception, asyncio.CancelledError) as error:
            raise _finish_failed(call, error) from None
        finish_with_result(call, result)

    def _pacing_for(self, handle: UpstreamHandle) -> ServerPacing:
        """A server gets new pacing at its first call, and when its `maxConcurrency` has changed."""
        pacing = self._pacing.get(handle.key)
        if pacing is None or pacing.slots.count != handle.server.max_concurrency:
            pacing = ServerPacing(handle.name, handle.server.max_concurrency)
            self._pacing[handle.key] = pacing
        return pacing

    async def _repeat_read(self, context: RunContext, request: CallRequest) -> Result:
        """Send a replayed read again, to check a resume. It is audited, but is not one of the script's calls."""
        log = context.new_unrecorded_log(0)
        unrecorded = dataclasses.replace(context, log=log, ledger=RunLedger(None), is_resume_check=True)
        return await self.call(unrecorded, request)


def _requested_name(request: CallRequest, masker: Masker) -> str:
    tool = request.name if isinstance(request.name, str) else request.name.name
    return clip(masker.shortened(f"{request.server}.{tool}", MAX_NAME_CHARS), MAX_NAME_CHARS)


def _finish_failed(call: ToolCall, cause: BaseException) -> BaseException:
    """Finish a call that raised `cause`, and return the exception to raise in its place."""
    if isinstance(cause, CallError):
        return finish_with_error(call, cause)

    if isinstance(cause, asyncio.CancelledError):
        if call.is_sent:
            error = CallError("Cancelled before it answered.", "unknown")
        else:
            error = CallError("Not sent: cancelled.")
        finish_with_error(call, error)
        return cause

    logger.error("The call to %s failed inside the gateway", call.name, exc_info=cause)
    error = CallError(f"Gateway error: {cause!r}", "unknown" if call.is_sent else "failed")
    return finish_with_error(call, error)


def _match_dry_run_list(call: ToolCall) -> None:
    """Find a write in the list of the dry run that this run resumes. The arguments that were listed are then sent."""
    plan = call.context.ledger.dry_run_plan
    if plan is None or call.tool.read_only:
        return
    # The list holds media and a page's link in another form than the one that is sent, so those must match exactly.
    may_retime = not (call.request.has_media or call.request.link)
    call.listed = plan.take(call.tool.key, call.arguments_json, may_retime=may_retime)
    if call.listed and call.listed.has_arguments and call.listed.arguments_json != call.arguments_json:
        call.arguments = call.listed.arguments
        call.arguments_json = call.listed.arguments_json


def _enter_in_log_and_ledger(call: ToolCall) -> None:
    """The arguments are now final, so make the parts of the call that the store, the ledger and the upstream use."""
    context = call.context
    request = call.request
    tool = call.tool

    record = context.log.open(tool.key, call.arguments_json, request.line, call.started, writes=not tool.read_only)
    record.starts_script = bool(tool.tool.source)
    record.destructive = tool.destructive
    if tool.python_key != tool.key:
        record.python_tool = tool.python_key

    call.record = record
    call.has_record = True
    call.ledger_call = LedgerCall(
        record, tool.server, tool.tool, call.arguments, tool.repeatable, request.strand, listed=call.listed
    )
    call.upstream_call = UpstreamCall(
        tool.tool,
        call.arguments,
        user_channel=context.user_channel,
        raw=request.raw,
        repeatable=tool.repeatable,
        link=request.link,
        recheck_policy=partial(recheck_policy, context, tool, call.verdict),
        has_mask=call.has_masked_choice,
    )
    call.is_open = True
    context.ledger.enter(call.ledger_call)
