"""Decides what a request means, given the previous run that it refers to. Nothing here does any I/O.

previous run    the same code again            resume="<id>"
------------    ---------------------------    --------------------------------------
none            start                          (the lookup refuses an unknown id)
LIVE            wait                           wait, or refuse other code
REPLY_READY     return the reply, once         return the reply, once
CUT_OFF         refuse, once
ENDED                                          resume, or refuse if that is not safe

A fresh request always starts.
"""

from dataclasses import dataclass, replace

from mcp_codemode.ledger.stores.base import Lineage
from mcp_codemode.runs.call_list import call_list
from mcp_codemode.runs.history import PastRun
from mcp_codemode.runs.previous import PreviousRun, PreviousState, ResumePoint
from mcp_codemode.runs.reply import Reply
from mcp_codemode.runs.request import RunRequest
from mcp_codemode.runs.resume_script import ResumeScript


@dataclass(frozen=True)
class StartRun:
    """Start a new run, in a new lineage."""


@dataclass(frozen=True)
class ResumeRun:
    """Take over the lineage's lease, and start a run that replays the lineage's calls."""

    lineage: Lineage
    script: ResumeScript
    is_first_real_run: bool = False
    """Whether this resume turns a dry run into real writes."""


@dataclass(frozen=True)
class WaitForRun:
    """Wait for a live run, in this process or another."""

    run_id: str


@dataclass(frozen=True)
class ReturnReply:
    """Return the previous run's reply, and mark it as delivered."""

    reply: Reply


@dataclass(frozen=True)
class RefuseRequest:
    """Run nothing, and say why."""

    message: str
    run_id: str = ""
    """The run that the next request should name."""
    only_once: bool = False
    """Whether to mark the previous run as delivered, so that the same request is let through next time."""


RequestAction = StartRun | ResumeRun | WaitForRun | ReturnReply | RefuseRequest


def is_repeat_of(request: RunRequest, previous: PreviousRun) -> bool:
    """Return whether a request without `resume` refers to a previous run of the same code, caller and config."""
    if previous.state is PreviousState.CUT_OFF:
        # A dry run repeats no write, so it must not use up the one warning.
        return not request.dry_run
    if request.dry_run != previous.dry_run:
        return False
    if request.session and request.session != previous.session:
        return False
    if previous.state is PreviousState.LIVE:
        # If the first request is still waiting, the caller wants two runs. But a caller stays with one replica for as
        # long as it can, so a run on another machine has lost its request.
        return previous.is_detached or previous.is_on_other_machine
    return True


def decide(request: RunRequest, previous: PreviousRun | None) -> RequestAction:
    """Return what to do with a request. `previous` is what `find_previous` found for it."""
    if previous is None or request.is_fresh:
        return StartRun()
    match previous.state:
        case PreviousState.LIVE:
            return _decide_for_live_run(request, previous)
        case PreviousState.REPLY_READY:
            assert previous.reply
            return _return_reply(request, previous.reply)
        case PreviousState.CUT_OFF:
            assert previous.reply
            return _refuse_blind_retry(request, previous.run_id, previous.reply)
        case PreviousState.ENDED:
            assert previous.resume_point
            return _decide_resume(request, previous.resume_point)


def _decide_for_live_run(request: RunRequest, live: PreviousRun) -> WaitForRun | RefuseRequest:
    run_id = live.run_id
    if request.is_from_command:
        to_wait = f"To wait for it, pass --resume {run_id} and no script."
        stop = f"`mcp-codemode runs {run_id} --stop`"
        stop_first = stop
        dry_run = "--dry-run"
    else:
        to_wait = f'To wait for it, pass resume="{run_id}" and code="".'
        stop = f'stop_run("{run_id}")'
        stop_first = f"{stop} without resume"
        dry_run = "dry_run"

    if not request.resume and not live.is_detached:
        return RefuseRequest(f"Not run: this same code is running as run {run_id}, on another replica. {to_wait}")
    if live.runs_other_code:
        return RefuseRequest(
            f"Not run: run {run_id} is still running, with other code. {to_wait} To change it, first run {stop_first}.",
            run_id,
        )
    # A real run's reply must not be taken for a dry run's. The opposite is harmless.
    if request.dry_run and not live.dry_run:
        return RefuseRequest(
            f"Not run: run {run_id} is still running, and is not a dry run, so it may be writing. "
            f"To wait for it, leave out {dry_run}. To stop it, run {stop}.",
            run_id,
        )
    return WaitForRun(run_id)


def _return_reply(request: RunRequest, reply: Reply) -> ReturnReply:
    if request.resume:
        return ReturnReply(reply)
    how = "pass --fresh" if request.is_from_command else "send the code again"
    note = f"this is that earlier run's reply; to start a new run, {how}"
    return ReturnReply(replace(reply, notes=[*reply.notes, note]))


def _refuse_blind_retry(request: RunRequest, run_id: str, reply: Reply) -> RefuseRequest:
    """The model never saw the reply of the run that was cut off, so it does not know what has been written."""
    if not reply.resumable:
        advice = "It cannot be resumed, because the store may have lost some of the writes that it sent."
    elif request.is_from_command:
        advice = f"To go on without repeating them, add --resume {run_id}."
    elif reply.recorded:
        advice = f'To go on without repeating them, pass resume="{run_id}" and code="".'
    else:
        advice = f'To go on without repeating them, pass resume="{run_id}" and the same code.'

    lines = [f"Not run: this same code ran as run {run_id}, which was cut off after it had written."]
    calls = call_list(reply.calls, partial=reply.partial)
    if calls:
        lines.append(calls)
    if request.is_from_command:
        lines.append(f"{advice} To run it anyway, add --fresh. This warning is given only once.")
    else:
        lines.append(f"{advice} To run it anyway, send it again as it is.")
    return RefuseRequest("\n".join(lines), run_id, only_once=True)


def _decide_resume(request: RunRequest, point: ResumePoint) -> ResumeRun | RefuseRequest:
    named_run = replace(point.named_run, lineage=point.lineage)
    run_id = named_run.summary.id
    if point.lineage is None or not named_run.resumable:
        return _refuse_incomplete_ledger(named_run)
    if point.script.refusal:
        return RefuseRequest(point.script.refusal, run_id)

    sends_dry_run_list = named_run.summary.dry_run and not request.dry_run
    if not sends_dry_run_list:
        return ResumeRun(point.lineage, point.script)
    if not named_run.has_final_reply:
        how = "add --dry-run" if request.is_from_command else f'pass resume="{run_id}", code="" and dry_run=true'
        return RefuseRequest(
            f"Not run: dry run {run_id} was cut off before it gave its list. To finish it, {how}.", run_id
        )
    latest_run = point.lineage.owner
    return ResumeRun(point.lineage, point.script, is_first_real_run=latest_run.dry_run)


def _refuse_incomplete_ledger(past: PastRun) -> RefuseRequest:
    run_id = past.summary.id
    calls = call_list(past.record.calls, partial=True)
    return RefuseRequest(
        f"Not run: run {run_id} cannot be resumed, because the store's list of its writes is incomplete: the store "
        "failed, or restarted and may have lost data, or the run's gateway was killed as it began. Check with reads "
        "what is done, and do the rest in a run without resume. "
        f"recall({run_id!r}).calls has the calls known to have been sent:\n{calls}",
        run_id,
    )
