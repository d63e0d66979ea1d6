"""Checks a dry run's list of writes before a resume sends it: gets it approved, and confirms that it still holds.

A rehearsal is a dry run that leaves no record. The first rehearsal makes the script's reads again. If they give other
results, a second one replays the old results, which tells what the new data changed from what differs anyway. If the
script no longer makes a listed write, or the subject of one has changed, nothing is sent.

The real run then replays the dry run's reads, so it sends the list and nothing else.
"""

import dataclasses
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from codemode_sandbox import Failure, Throttle
from mcp_codemode.calls.approvals.call_summary import summary
from mcp_codemode.calls.approvals.question import PendingCall
from mcp_codemode.calls.approvals.run_approvals import ApprovalRequest
from mcp_codemode.calls.context import RunContext
from mcp_codemode.calls.pacing.run_pacing import RunPacing
from mcp_codemode.catalog.arguments.validation import ValidationQueue
from mcp_codemode.common.budgets import clip, count
from mcp_codemode.common.errors import CallError, Refusal
from mcp_codemode.common.secrets import MASK
from mcp_codemode.ledger.claims import key_of
from mcp_codemode.ledger.dry_run.plan import DryRunPlan
from mcp_codemode.ledger.messages import REMAINING_WORK
from mcp_codemode.ledger.pairing.differences import differences
from mcp_codemode.ledger.resume.change_check import Change
from mcp_codemode.ledger.resume.replay import Replay
from mcp_codemode.ledger.resume.write_history import recorded_write
from mcp_codemode.ledger.run_ledger import RunLedger
from mcp_codemode.runs.resume_advice import resume_arguments
from mcp_codemode.runs.run import Run
from mcp_codemode.store.records import CallRecord

LIVE_SHARE = 0.5
"""The share of the run's time that may go on live reads. Later reads are replayed, and checked before their writes."""
CHANGES_SHOWN = 5
MAX_COMPARED = 20
"""With how many writes of the same subject a missing write is compared."""

_UUID = re.compile(rb"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")

RunScript = Callable[[RunContext], Awaitable[Failure | None]]
"""Runs the script as a dry run, with no output."""


@dataclass(frozen=True)
class _Rehearsal:
    """The outcome of one rehearsal."""

    replay: Replay
    calls: list[CallRecord]
    missing: dict[int, CallRecord]
    """The listed writes that the script did not make, by their numbers."""
    error: str | None
    """The script's error. Ending at a held write's result is not one."""

    @property
    def held(self) -> list[CallRecord]:
        return [call for call in self.calls if call.outcome == "held"]


async def check_dry_run_list(run: Run, context: RunContext, listed: DryRunPlan, run_script: RunScript) -> None:
    """Raise `Refusal` if the list must not be sent."""
    declined = await context.approvals.approve_listed(_approval_requests(context, listed))
    if listed.due.keys() <= declined or not listed.reads:
        return
    live = await _rehearse(run, context, run_script, live_calls=None)
    if _reads_are_unchanged(live, listed):
        return

    replayed = await _rehearse(run, context, run_script, live_calls=live.calls)
    change_check = replayed.replay.change_check
    dropped = _dropped_writes(live, replayed)
    if change_check.changes or dropped:
        run.outdated_reads = change_check.outdated_reads()
        lines = _describe_changes(listed, change_check.changes, dropped, live.error)
        lines += _advice(run, listed, replayed.replay)
        raise Refusal("\n".join(lines))
    if len(live.held) > len(replayed.held):
        run.reply.notes.append(_note_on_extra_writes(live, replayed))


def _approval_requests(context: RunContext, listed: DryRunPlan) -> dict[int, ApprovalRequest]:
    """Return a request for each listed write that needs approval, by the write's number."""
    requests = {}
    find_tool = cache(context.catalog.whole.find)
    for number, call in listed.due.items():
        tool = find_tool(call.tool)
        if tool is None or not call.has_arguments:
            continue
        verdict = context.policy.verdict(tool)
        if verdict in ("allow", "deny"):
            continue
        if verdict == "second person" and MASK.encode() in call.arguments_json:
            continue  # The record cannot tell whose secret that was. The call is judged when it is made.
        with suppress(CallError):  # The server has been removed.
            # The run holds the server from now on, so that no reload can send an approved call elsewhere.
            server = context.catalog.acquire(tool.server).identity
            pending = PendingCall(call.tool, call.arguments)
            requests[number] = ApprovalRequest(
                pending,
                context.policy.approvals,
                is_required=verdict != "confirm",
                is_write=True,
                server=server,
                needs_second_person=verdict == "second person",
            )
    return requests


async def _rehearse(
    run: Run, context: RunContext, run_script: RunScript, *, live_calls: list[CallRecord] | None
) -> _Rehearsal:
    """Rehearse on live reads or, given that rehearsal's calls, on replayed reads that are compared with those."""
    history = await run.load_replay_history(reads_anew=live_calls is None)
    replay = Replay(run.plan.resumes, history, run.clock.seconds, is_rehearsal=True)
    if live_calls is None:
        replay.reads_anew_until = time.monotonic() + run.clock.remaining * LIVE_SHARE
        on_held_write = None
    else:
        replay.reads_anew_until = 0
        replay.change_check.use_results([call for call in live_calls if not call.writes and not call.replayed])
        on_held_write = replay.change_check.find_change

    servers = context.ledger.servers
    log = context.new_unrecorded_log(run.max_record_bytes)
    rehearsal_context = dataclasses.replace(
        context,
        log=log,
        ledger=RunLedger(
            None, run.first_tick, replay, dry_run_plan=history.dry_run_plan, dry_run=True, servers=servers
        ),
        is_resume_check=True,
        on_held_write=on_held_write,
        pacing=RunPacing(),
        throttle=Throttle(),
        validation=ValidationQueue(),
    )
    failure = await run_script(rehearsal_context)
    missing = history.dry_run_plan.due if history.dry_run_plan else {}
    error = failure.message if failure and failure.kind != "held" else None
    return _Rehearsal(replay, log.calls, missing, error)


def _reads_are_unchanged(live: _Rehearsal, listed: DryRunPlan) -> bool:
    """Return whether every read was made again, and gave what it gave the dry run."""
    reads = [call for call in live.calls if not call.writes]
    if live.error is not None or any(call.replayed for call in reads):
        return False
    return set(map(_read_and_answer, reads)) == set(map(_read_and_answer, listed.reads))


def _read_and_answer(read: CallRecord) -> object:
    if read.kept:
        return key_of(read), read.kept.value
    if read.refusal:
        return key_of(read), read.refusal
    return id(read)  # An answer that was not kept equals no other.


def _dropped_writes(live: _Rehearsal, replayed: _Rehearsal) -> list[CallRecord]:
    """Return the listed writes that the script no longer makes because its reads give other results."""
    # An edit, or a value that differs each time, also loses listed writes. Those are missing from both rehearsals.
    dropped = [call for number, call in live.missing.items() if number not in replayed.missing]
    held = live.held
    dropped = [call for call in dropped if not _is_made_with_shifted_uuids(call, held)]
    if not dropped:
        return []

    held_by_subject: dict[object, list[CallRecord]] = {}
    for call in held:
        held_by_subject.setdefault(_subject_of(call), []).append(call)
    return [call for call in dropped if not _is_made_with_other_times(call, held_by_subject.get(_subject_of(call), []))]


def _is_made_with_shifted_uuids(call: CallRecord, held: list[CallRecord]) -> bool:
    """A new row takes the UUID that the next row had, and so on down. The real run does not see the new row."""
    uuids = _UUID.findall(call.arguments_json)
    if not uuids:
        return False
    rest = _UUID.split(call.arguments_json)
    if not any(other.tool == call.tool and _UUID.split(other.arguments_json) == rest for other in held):
        return False
    return all(any(uuid in other.arguments_json for other in held) for uuid in uuids)


def _is_made_with_other_times(call: CallRecord, same_subject: list[CallRecord]) -> bool:
    """A script that writes a whole row back passes on its timestamps, which may have moved by themselves."""
    for other in same_subject[:MAX_COMPARED]:
        if all(difference.is_clock for difference in differences(call.arguments, other.arguments)):
            return True
    return False


def _subject_of(call: CallRecord) -> object:
    return call.tool, recorded_write("", call.tool, call).identity


def _note_on_extra_writes(live: _Rehearsal, replayed: _Rehearsal) -> str:
    extra_count = len(live.held) - len(replayed.held)
    note = f"the script would now make {count(extra_count, 'more write')}, not listed and so not sent"
    known = {key_of(call) for call in replayed.held}
    new_writes = [(call.tool, call.arguments) for call in live.held if key_of(call) not in known]
    if len(new_writes) != extra_count:  # Others differ too, by a time or a random value, so the extra ones are unclear.
        return note
    return f"{note}: {clip(summary(new_writes, 250), 250)}"


def _describe_changes(
    listed: DryRunPlan, changes: list[Change], dropped: list[CallRecord], live_error: str | None
) -> list[str]:
    lines = [f"Nothing was sent: the data has changed since dry run {listed.run_id} made its list."]
    distinct = list(dict.fromkeys(map(str, changes)))
    lines += [f"Changed: {change}" for change in distinct[:CHANGES_SHOWN]]
    if len(distinct) > CHANGES_SHOWN:
        lines.append(f"… and {count(len(distinct) - CHANGES_SHOWN, 'more change')}")
    if not dropped:
        return lines

    lines.append(f"The script would now skip or change {count(len(dropped), 'listed write')}:")
    lines.append(summary([(call.tool, call.arguments) for call in dropped], 1000, rows=CHANGES_SHOWN))
    if live_error is not None:  # The failure, and not a change, may be why the writes are missing.
        lines[0] = f"Nothing was sent: the list of dry run {listed.run_id} could not be confirmed."
        lines.append(f"On live reads it fails: {clip(live_error, 400)}")
    return lines


def _advice(run: Run, listed: DryRunPlan, replay: Replay) -> list[str]:
    """Return the lines that say how to go on, and note in the reply whether a new dry run is enough."""
    resume = resume_arguments(run.id, run.plan.owner.session)
    change_check = replay.change_check
    if all(change_check.can_be_read_anew(change) for change in change_check.changes):
        run.reply.is_list_outdated = True
        lines = [f'To list what it would write now, pass {resume}, code="" and dry_run=true. Then resume that run.']
    else:
        lines = [
            "To go on, edit the script. For each changed item, either skip the write, or add the "
            f"same read again before it and use that result. Pass the script with {resume} and dry_run=true, "
            "and then resume that run."
        ]
    if listed.follows_a_list:
        lines.append(
            f"If this data changes constantly, every dry run will be outdated. In that case, {REMAINING_WORK}, "
            "and without dry_run."
        )
    return lines
