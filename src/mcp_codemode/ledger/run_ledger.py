"""The ledger as one run's calls use it.

A call goes through these steps, in this order:

1. `enter`, once the call is valid.
2. `replay.answer`, in a resume. If that replays or refuses the call, it skips to step 7.
3. `check_dry_run`, for a write.
4. `replay.change_check.check`, for a write in a resume.
5. `prepare` and `claim`, just before a write is sent. If it must be retried, `withdraw` and then both again.
6. `replay.check_result`, for a read that a resume has sent.
7. `settle`, whatever the outcome.
"""

import asyncio
import time

from mcp_codemode.common.budgets import clip, count
from mcp_codemode.common.errors import CallError, HeldWrite, StoreError
from mcp_codemode.common.models import ServerIdentity
from mcp_codemode.ledger.call import LedgerCall
from mcp_codemode.ledger.claims import TICKS_PER_RUN, CallKey, Claim
from mcp_codemode.ledger.dry_run.plan import DryRunPlan
from mcp_codemode.ledger.dry_run.state import DryRunState
from mcp_codemode.ledger.lease import Lease
from mcp_codemode.ledger.resume.replay import Replay
from mcp_codemode.ledger.servers import LineageServers

_NO_MORE_WRITES = "This run can write no more. Check what it did with reads, and do the rest in a new run."


class RunLedger:
    """Keeps one run's tick, claims its writes, and passes each call's progress on to the replay and the dry run."""

    def __init__(
        self,
        leasing: asyncio.Future[Lease | None] | None,
        first_tick: int = TICKS_PER_RUN,
        replay: Replay | None = None,
        occurrences: dict[CallKey, int] | None = None,
        *,
        dry_run_plan: DryRunPlan | None = None,
        dry_run: bool = False,
        servers: LineageServers | None = None,
    ) -> None:
        """`leasing` is the pending request for the run's lease. Pass None if no write will be sent.

        If it resolves to None, the store was failing from the start. Writes then go out unclaimed, and the run cannot
        be resumed. `occurrences` has the highest occurrence of each write in the lineage's earlier runs.
        """
        self.replay = replay
        """Set if this run is a resume."""
        self.dry_run_plan = dry_run_plan
        """Set if this run descends from a dry run."""
        self.servers = servers or LineageServers({})
        self.dry_run_state = DryRunState() if dry_run else None
        """Set if this run is itself a dry run."""
        self._leasing = leasing
        self._lease: Lease | None = None
        self._tick = first_tick
        self._occurrences = occurrences or {}
        self._writes_in_progress = 0
        self._failed_claims = 0
        self._last_store_error = ""

    def check_server(self, name: str, identity: ServerIdentity) -> None:
        """Record a server's identity before a call to it. Raises `NotResumed` if earlier calls went elsewhere."""
        is_new = self.servers.check(name, identity)
        if is_new and self._lease:
            self._lease.renew_with_next_commit()

    def enter(self, ledger_call: LedgerCall) -> None:
        """Note that a call has begun. A read gets its tick now, and a write in `prepare`."""
        if ledger_call.record.writes:
            self._writes_in_progress += 1
        else:
            ledger_call.record.tick = self._tick

    def check_dry_run(self, ledger_call: LedgerCall) -> None:
        """Raise `HeldWrite` in a dry run, and `NotResumed` for a write that the preceding dry run did not list."""
        if self.dry_run_state:
            raise HeldWrite
        if self.dry_run_plan is None or ledger_call.listed or ledger_call.earlier_claim:
            return
        self.dry_run_plan.check_unlisted(ledger_call.record, in_task=bool(ledger_call.strand))

    def prepare(self, ledger_call: LedgerCall) -> Claim:
        """Give a write its occurrence and its tick, and return its claim, which is not yet committed."""
        call = ledger_call.record
        digest = call.arguments_digest
        if ledger_call.earlier_claim:
            occurrence = ledger_call.earlier_claim.occurrence
        else:
            key = (call.tool, digest)
            occurrence = self._occurrences.get(key, 0) + 1
            self._occurrences[key] = occurrence
        call.tick = self._next_tick()
        claim = Claim(call.tool, digest, occurrence, ledger_call.server, ledger_call.repeatable, call.tick)
        ledger_call.claim = claim
        if self.replay:
            self.replay.note_claim(ledger_call, claim)
        return claim

    async def claim(self, claim: Claim) -> None:
        """Commit a claim. If this raises `CallError`, the write must not be sent."""
        assert self._leasing
        if self._lease is None:
            # Other writes wait for the same lease, so cancelling this one must not cancel the request for it.
            self._lease = await asyncio.shield(self._leasing)
        if self._lease is None:
            return
        try:
            await self._lease.claim(claim, with_other_writes=self._writes_in_progress > 1)
        except StoreError as error:
            self._failed_claims += 1
            self._last_store_error = str(error)
            if self._lease.lost_reason:
                advice = _NO_MORE_WRITES
            else:
                advice = "Tell the user. Once the store works again, resume this run."
            raise CallError(f"Not sent: the gateway could not record this write first ({error}). {advice}") from None

    @property
    def write_obstacle(self) -> str | None:
        """Why no write of this run can ever be sent again, if its lease is lost. It completes "Not sent:"."""
        if self._leasing is None or not self._leasing.done():
            return None
        lease = self._leasing.result()
        if lease is None or not lease.lost_reason:
            return None
        return f"{lease.lost_reason}. {_NO_MORE_WRITES}"

    async def wait_for_write_obstacle(self) -> str:
        """Wait until there is a `write_obstacle`, which may be never, and return it."""
        lease = await asyncio.shield(self._leasing) if self._leasing else None
        if lease:
            await asyncio.shield(lease.over)
        return self.write_obstacle or await asyncio.Future[str]()

    def withdraw(self, ledger_call: LedgerCall) -> None:
        """End the claim of a write that the upstream turned away, and that will be retried under a new claim.

        The failure is saved at once, so that a kill while the write waits does not leave its outcome unknown.
        """
        claim = ledger_call.claim
        ledger_call.claim = None
        if claim and self._lease:
            claim.ended = self._next_tick()
            claim.outcome = "failed"
            claim.answered = time.time()
            self._lease.settle(claim)
            self._lease.save_outcomes()

    def settle(self, ledger_call: LedgerCall) -> None:
        """Note that a call has ended. Its record must already have the outcome."""
        call = ledger_call.record
        if call.writes:
            self._writes_in_progress -= 1
        if self.dry_run_state:
            self.dry_run_state.note_end(call)
        if call.replayed:
            return
        if call.outcome == "held":
            if self.replay:
                self.replay.note_held(ledger_call, self._tick)
            return

        if self.dry_run_plan and ledger_call.listed and _may_retry(ledger_call):
            self.dry_run_plan.allow_retry(ledger_call.listed)
        call.answered = time.time()
        claim = ledger_call.claim
        if claim:
            claim.ended = self._next_tick()
            claim.outcome = call.outcome
            claim.answered = call.answered
            if self._lease:
                self._lease.settle(claim)
        if self.replay:
            self.replay.note_ended(ledger_call)

    def on_wait(self, outstanding: int, next_timer: float | None) -> float:
        """Note that the script is blocked, and return how many seconds of its sleep to skip.

        It waits for `outstanding` calls, and for a timer that is due in `next_timer` seconds if it has one.
        """
        if not outstanding and self._lease:
            self._lease.save_outcomes()
        skipped = 0.0
        if self.replay:
            skipped = self.replay.on_wait(outstanding, next_timer)
        if self.dry_run_state and next_timer and not outstanding:
            is_needless = self.dry_run_state.note_sleep()
            if is_needless:
                return next_timer
        return skipped

    def notes(self, *, finished: bool) -> list[str]:
        """Return notes for the reply's last line. `finished` says whether the script ran to its end."""
        notes = []
        if self._failed_claims:
            writes = count(self._failed_claims, "write")
            notes.append(f"{writes} not sent, as the store failed: {clip(self._last_store_error, 150)}")
        if self.replay:
            notes += self.replay.notes(finished=finished)
        if self.dry_run_state:
            notes += self.dry_run_state.notes()
        elif self.dry_run_plan:
            notes += self.dry_run_plan.notes(finished=finished)
        return notes

    def _next_tick(self) -> int:
        self._tick += 1
        return self._tick


def _may_retry(ledger_call: LedgerCall) -> bool:
    """Return whether a write that has ended can safely be made again."""
    if ledger_call.record.outcome == "unknown":
        return ledger_call.repeatable
    return ledger_call.record.outcome == "failed"
