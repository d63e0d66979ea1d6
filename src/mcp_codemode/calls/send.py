"""Step 8 of the route: sends a call to its upstream, and sends it again if the upstream asks us to slow down."""

import asyncio
import math
import time
from collections.abc import Awaitable
from functools import partial

from codemode_sandbox import Clock
from mcp_codemode.calls.call import ToolCall
from mcp_codemode.calls.pacing.server_pacing import ServerPacing
from mcp_codemode.common.errors import CallError
from mcp_codemode.common.models import Result
from mcp_codemode.upstreams.slowdown import asks_to_slow_down

HUNG_SECONDS = 30
"""A call that is cancelled after this long, or after half of its run's time, counts as one that got no answer."""


async def send(call: ToolCall, server_pacing: ServerPacing) -> Result:
    """An attempt waits for a slot, checks policy again, commits a write's claim, and transmits."""
    run = call.context.pacing
    pacing = server_pacing.for_tool(call.tool.tool.name)
    arrived_at = time.monotonic()
    deadline = arrived_at + (call.request.seconds or math.inf)
    seconds_left = partial(_seconds_left, call.context.clock, deadline)

    outages = call.context.catalog.upstreams.outages
    if call.context.telemetry:
        call.context.telemetry.before_send(call)

    refusal: CallError | None = None
    while True:
        try:
            attempt = await pacing.acquire(run, arrived_at, seconds_left, refusal)
        except CallError as error:
            outages.note_call(call.handle, call.upstream_call, error)
            raise
        try:
            call.upstream_call.recheck_policy()
            if call.tool.read_only:
                call.context.log.note_sent(call.record)
                result = await _transmit(call)
            else:
                result = await _claim_and_transmit(call)
        except CallError as error:
            is_slowdown = asks_to_slow_down(error, repeatable=call.tool.repeatable)
            if is_slowdown:
                pacing.note_refused(run, attempt, error)
            else:
                pacing.note_accepted(run, attempt)
            if refusal and refusal.outcome == "unknown":
                error.outcome = "unknown"  # The earlier attempt may have taken effect, whatever this one did.
            if not is_slowdown or pacing.has_given_up(run):
                outages.note_call(call.handle, call.upstream_call, error)
                raise
            refusal = error
            # While it waits, the call counts as not sent, unless the refused attempt may have taken effect.
            call.upstream_call.sent = error.outcome == "unknown"
        except BaseException:
            pacing.note_abandoned(attempt)
            if time.monotonic() - attempt.started >= min(HUNG_SECONDS, call.context.clock.seconds / 2):
                call.upstream_call.is_unanswered = True
                outages.note_call(call.handle, call.upstream_call, CallError("cancelled"))
            raise
        else:
            outages.note_call(call.handle, call.upstream_call, None)
            pacing.note_accepted(run, attempt, result.headers)
            return result
        finally:
            pacing.release()


async def _claim_and_transmit(call: ToolCall) -> Result:
    """A write leaves only after the ledger has stored that it is being sent."""
    context = call.context
    # Only an idempotent write is retried after an unknown outcome, and it goes under the claim that it has.
    if not call.may_have_taken_effect:
        claim = context.ledger.prepare(call.ledger_call)
        context.log.note_sent(call.record)
        await context.ledger.claim(claim)

    task = asyncio.current_task()
    context.writes_in_flight[task] = call.upstream_call
    try:
        return await _transmit(call)
    except CallError as error:
        if error.outcome == "unknown":
            call.may_have_taken_effect = True
        if not call.may_have_taken_effect and asks_to_slow_down(error, repeatable=call.tool.repeatable):
            context.ledger.withdraw(call.ledger_call)
        raise
    finally:
        del context.writes_in_flight[task]


def _transmit(call: ToolCall) -> Awaitable[Result]:
    """This is no coroutine, so that a call without a time limit of its own costs no extra frame."""
    limit = call.handle.server.call_seconds or call.request.seconds
    seconds = min(limit or math.inf, call.context.clock.remaining)
    call.upstream_call.deadline = asyncio.get_running_loop().time() + seconds
    if limit is None:
        return call.handle.upstream.request(call.upstream_call)
    return _transmit_within(call, limit)


async def _transmit_within(call: ToolCall, seconds: float) -> Result:
    try:
        async with asyncio.timeout(seconds):
            return await call.handle.upstream.request(call.upstream_call)
    except TimeoutError:
        call.upstream_call.is_unanswered = True
        message = f"Timed out: no answer within {seconds:g}s (the server's callSeconds)."
        raise CallError(message, "unknown" if call.is_sent else "failed") from None


def _seconds_left(clock: Clock, deadline: float) -> float:
    return min(clock.remaining, deadline - time.monotonic())
