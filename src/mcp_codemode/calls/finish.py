"""Step 9 of the route, which every call takes: records the call, emits its event, and settles its claim."""

from mcp_codemode.calls.call import ToolCall
from mcp_codemode.common import jsonio
from mcp_codemode.common.budgets import TOOL_ERROR_CHARS
from mcp_codemode.common.errors import BadArguments, CallError
from mcp_codemode.common.models import Prompt, Result
from mcp_codemode.store.records import CallRecord

RECORDED_ERROR_CHARS = 500


def finish_with_result(call: ToolCall, result: Result) -> None:
    context = call.context
    record = record_of(call)
    record.decision = call.decision()
    context.log.end(record, "ok", result)
    if call.is_open:  # Otherwise it is one of the gateway's own actions.
        context.ledger.settle(call.ledger_call)
        if not record.replayed and not isinstance(call.tool.tool, Prompt):
            context.learn_shape(call.tool, result)
    if context.telemetry:
        context.telemetry.on_end(call, result.status)


def finish_with_error(call: ToolCall, error: CallError) -> CallError:
    """Return the error as the script may see it, with secrets masked."""
    context = call.context
    masker = context.masker
    # The message may quote the script's arguments, whole or in part.
    message = masker.excerpts(masker.shortened(str(error), TOOL_ERROR_CHARS))
    body = error.body
    headers = error.headers
    if call.is_replayed:  # It may have been recorded before a secret was known.
        body = masker.value(body)
        headers = masker.value(headers)

    record = record_of(call)
    record.decision = call.decision(error)
    is_upstreams_answer = call.is_sent or call.is_replayed
    if error.outcome == "failed" and is_upstreams_answer:
        context.log.keep_error_response(record, error.status, body, headers)
    context.log.end(record, error.outcome, error=message[:RECORDED_ERROR_CHARS])
    if call.is_open:
        context.ledger.settle(call.ledger_call)
    if context.telemetry:
        context.telemetry.on_end(call, error.status)

    if error.outcome == "unknown" and not record.replayed:
        message = f"{message.rstrip('. ')}. Outcome unknown: the call may have taken effect."
    error_class = BadArguments if isinstance(error, BadArguments) else CallError
    masked = error_class(message, error.outcome, status=error.status, body=body, headers=headers, tool=call.name)
    masked.is_refusal = record.refusal is not None
    return masked


def record_of(call: ToolCall) -> CallRecord:
    """The call's record. A call that has none yet is recorded now, with its arguments as the script wrote them."""
    if not call.has_record:
        arguments_json = call.context.masker.json(jsonio.dumps(call.request.kwargs, sort_keys=True))
        call.record = call.context.log.open(call.name, arguments_json, call.request.line, call.started, writes=False)
        call.has_record = True
    return call.record
