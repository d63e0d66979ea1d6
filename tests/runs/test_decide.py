"""What a request means, for every kind of previous run."""

from dataclasses import replace

import pytest

from mcp_codemode.ledger.stores.base import LeaseOwner, Lineage
from mcp_codemode.runs.decide import RefuseRequest, ResumeRun, ReturnReply, StartRun, WaitForRun, decide, is_repeat_of
from mcp_codemode.runs.history import PastRun
from mcp_codemode.runs.previous import PreviousRun, PreviousState, ResumePoint
from mcp_codemode.runs.reply import Reply
from mcp_codemode.runs.request import RunRequest
from mcp_codemode.runs.resume_script import ResumeScript
from mcp_codemode.store.records import CallRecord, RunRecord, RunSummary

SAME_CODE = RunRequest("s.w(1)", "digest")
SAME_CODE_DRY = replace(SAME_CODE, dry_run=True)
SAME_CODE_IN_A = replace(SAME_CODE, session="a")
FRESH = replace(SAME_CODE, is_fresh=True)
RESUME = RunRequest("", "", resume="named")
RESUME_DRY = replace(RESUME, dry_run=True)

WRITE = CallRecord(0, "s.w", b'{"x":1}', "ok", writes=True)
REPLY = Reply("old", [WRITE], notes=["a note"])
SCRIPT = ResumeScript("s.w(1)", "digest")
FAILED_EDITS = ResumeScript(refusal="Nothing matched.")


def live(**fields):
    return PreviousRun(PreviousState.LIVE, "old", **fields)


def reply_ready(**fields):
    return PreviousRun(PreviousState.REPLY_READY, "old", reply=REPLY, **fields)


def cut_off(*, session="", dry_run=False, **reply_fields):
    reply = replace(REPLY, **reply_fields)
    return PreviousRun(PreviousState.CUT_OFF, "old", session=session, dry_run=dry_run, reply=reply)


def lineage(*, dry_run=False, is_intact=True, renewals=1):
    owner = LeaseOwner(run_id="latest", caller="local", digest="digest", configs=[], machine="", dry_run=dry_run)
    return Lineage("named", owner, held=False, renewals=renewals, quiet_seconds=0, watched=False, is_intact=is_intact)


REAL_LINEAGE = lineage()
DRY_LINEAGE = lineage(dry_run=True)


def ended(lineage=REAL_LINEAGE, *, status="failed", dry_run=False, script=SCRIPT):
    head = RunSummary(version=2, id="named", caller="local", digest="digest", started=0, status=status, dry_run=dry_run)
    named_run = PastRun(head, RunRecord(calls=[WRITE]), lineage=None, partial=False)
    return PreviousRun(PreviousState.ENDED, "latest", resume_point=ResumePoint(named_run, lineage, script))


def blind_retry(advice, calls='Completed: s.w x1 {"x":1}\n'):
    return RefuseRequest(
        "Not run: this same code ran as run old, which was cut off after it had written.\n"
        f"{calls}{advice} To run it anyway, send it again as it is.",
        "old",
        only_once=True,
    )


RESUME_AS_IT_IS = 'To go on without repeating them, pass resume="old" and code="".'
ON_ANOTHER_REPLICA = RefuseRequest(
    'Not run: this same code is running as run old, on another replica. To wait for it, pass resume="old" and code="".'
)
RUNS_OTHER_CODE = RefuseRequest(
    'Not run: run old is still running, with other code. To wait for it, pass resume="old" and code="". '
    'To change it, first run stop_run("old") without resume.',
    "old",
)
NOT_A_DRY_RUN = RefuseRequest(
    "Not run: run old is still running, and is not a dry run, so it may be writing. "
    'To wait for it, leave out dry_run. To stop it, run stop_run("old").',
    "old",
)
NO_LIST_YET = RefuseRequest(
    "Not run: dry run named was cut off before it gave its list. "
    'To finish it, pass resume="named", code="" and dry_run=true.',
    "named",
)
INCOMPLETE_LEDGER = RefuseRequest(
    "Not run: run named cannot be resumed, because the store's list of its writes is incomplete: the store failed, "
    "or restarted and may have lost data, or the run's gateway was killed as it began. Check with reads what is done, "
    "and do the rest in a run without resume. recall('named').calls has the calls known to have been sent:\n"
    'Completed: s.w x1 {"x":1}\n'
    "This list may be partial: part of the run's record is lost, so more calls may have been sent.",
    "named",
)

DECISIONS = {
    "new code": (SAME_CODE, None, StartRun()),
    "new dry run": (SAME_CODE_DRY, None, StartRun()),
    "same code, detached": (SAME_CODE, live(is_detached=True), WaitForRun("old")),
    "same dry run, detached": (SAME_CODE_DRY, live(is_detached=True, dry_run=True), WaitForRun("old")),
    "same code, detached elsewhere": (SAME_CODE, live(is_detached=True, is_on_other_machine=True), WaitForRun("old")),
    "same code, attached elsewhere": (SAME_CODE, live(is_on_other_machine=True), ON_ANOTHER_REPLICA),
    "same code, reply ready": (
        SAME_CODE,
        reply_ready(),
        ReturnReply(
            replace(
                REPLY, notes=["a note", "this is that earlier run's reply; to start a new run, send the code again"]
            )
        ),
    ),
    "same code, cut off": (SAME_CODE, cut_off(), blind_retry(RESUME_AS_IT_IS)),
    "same code, cut off with no calls of its own": (SAME_CODE, cut_off(calls=[]), blind_retry(RESUME_AS_IT_IS, "")),
    "same code, cut off and not recorded": (
        SAME_CODE,
        cut_off(recorded=False),
        blind_retry('To go on without repeating them, pass resume="old" and the same code.'),
    ),
    "same code, cut off and not resumable": (
        SAME_CODE,
        cut_off(resumable=False),
        blind_retry("It cannot be resumed, because the store may have lost some of the writes that it sent."),
    ),
    "same code from the command, cut off": (
        replace(SAME_CODE, is_from_command=True),
        cut_off(calls=[]),
        RefuseRequest(
            "Not run: this same code ran as run old, which was cut off after it had written.\n"
            "To go on without repeating them, add --resume old. To run it anyway, add --fresh. "
            "This warning is given only once.",
            "old",
            only_once=True,
        ),
    ),
    "fresh, cut off": (FRESH, cut_off(), StartRun()),
    "fresh, reply ready": (FRESH, reply_ready(), StartRun()),
    "fresh, detached": (FRESH, live(is_detached=True), StartRun()),
    "resume, attached": (RESUME, live(), WaitForRun("old")),
    "resume, detached": (RESUME, live(is_detached=True), WaitForRun("old")),
    "resume, running other code": (RESUME, live(runs_other_code=True), RUNS_OTHER_CODE),
    "dry resume, running other code": (RESUME_DRY, live(runs_other_code=True), RUNS_OTHER_CODE),
    "dry resume, real run live": (RESUME_DRY, live(), NOT_A_DRY_RUN),
    "dry resume, dry run live": (RESUME_DRY, live(dry_run=True), WaitForRun("old")),
    "real resume, dry run live": (RESUME, live(dry_run=True), WaitForRun("old")),
    "resume, reply ready": (RESUME, reply_ready(), ReturnReply(REPLY)),
    "real resume, dry run's list ready": (RESUME, reply_ready(dry_run=True), ReturnReply(REPLY)),
    "resume, failed": (RESUME, ended(), ResumeRun(REAL_LINEAGE, SCRIPT)),
    "resume, cut off": (RESUME, ended(status="cancelled"), ResumeRun(REAL_LINEAGE, SCRIPT)),
    "resume, killed": (RESUME, ended(status="running"), ResumeRun(REAL_LINEAGE, SCRIPT)),
    "dry resume, failed": (RESUME_DRY, ended(), ResumeRun(REAL_LINEAGE, SCRIPT)),
    "resume, not in the ledger": (RESUME, ended(None), INCOMPLETE_LEDGER),
    "resume, claims lost": (RESUME, ended(lineage(is_intact=False)), INCOMPLETE_LEDGER),
    "resume, killed as it began": (RESUME, ended(lineage(renewals=0)), INCOMPLETE_LEDGER),
    "resume, edits failed": (RESUME, ended(script=FAILED_EDITS), RefuseRequest("Nothing matched.", "named")),
    "resume, edits failed and not in the ledger": (RESUME, ended(None, script=FAILED_EDITS), INCOMPLETE_LEDGER),
    "real resume, dry run done": (
        RESUME,
        ended(DRY_LINEAGE, status="ok", dry_run=True),
        ResumeRun(DRY_LINEAGE, SCRIPT, is_first_real_run=True),
    ),
    "real resume, dry run sent before": (RESUME, ended(status="ok", dry_run=True), ResumeRun(REAL_LINEAGE, SCRIPT)),
    "real resume, dry run cut off": (RESUME, ended(DRY_LINEAGE, status="cancelled", dry_run=True), NO_LIST_YET),
    "dry resume, dry run cut off": (
        RESUME_DRY,
        ended(DRY_LINEAGE, status="cancelled", dry_run=True),
        ResumeRun(DRY_LINEAGE, SCRIPT),
    ),
}

REPEATS = {
    "attached": (SAME_CODE, live(), False),
    "detached": (SAME_CODE, live(is_detached=True), True),
    "attached on another machine": (SAME_CODE, live(is_on_other_machine=True), True),
    "dry request, real run live": (SAME_CODE_DRY, live(is_detached=True), False),
    "real request, dry run live": (SAME_CODE, live(is_detached=True, dry_run=True), False),
    "live in the same session": (SAME_CODE_IN_A, live(is_detached=True, session="a"), True),
    "live in another session": (SAME_CODE_IN_A, live(is_detached=True, session="b"), False),
    "live in no session": (SAME_CODE_IN_A, live(is_detached=True), False),
    "live, and the request names no session": (SAME_CODE, live(is_detached=True, session="b"), True),
    "reply ready": (SAME_CODE, reply_ready(), True),
    "dry request, real reply": (SAME_CODE_DRY, reply_ready(), False),
    "real request, dry reply": (SAME_CODE, reply_ready(dry_run=True), False),
    "dry request, dry reply": (SAME_CODE_DRY, reply_ready(dry_run=True), True),
    "reply from another session": (SAME_CODE_IN_A, reply_ready(session="b"), False),
    "cut off": (SAME_CODE, cut_off(), True),
    "cut off in another session": (SAME_CODE_IN_A, cut_off(session="b"), True),
    "cut off as a dry resume": (SAME_CODE, cut_off(dry_run=True), True),
    "dry request, cut off": (SAME_CODE_DRY, cut_off(), False),
}


@pytest.mark.parametrize(("run_request", "previous", "action"), DECISIONS.values(), ids=DECISIONS)
def test_a_request_and_its_previous_run_give_one_action(run_request, previous, action):
    assert decide(run_request, previous) == action


@pytest.mark.parametrize(("run_request", "previous", "expected"), REPEATS.values(), ids=REPEATS)
def test_which_previous_runs_the_same_code_refers_to(run_request, previous, expected):
    assert is_repeat_of(run_request, previous) == expected
