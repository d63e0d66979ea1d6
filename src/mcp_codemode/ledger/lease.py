"""One run's lease on its lineage. A write may be sent only after `Lease.claim` has returned.

The store commits a claim only for the run that holds the lease, and only if it still has that run's previous entry.
So the log that a run read when it took the lease, plus its own claims since, covers all that the lineage has ever sent.

    held ──release──> releasing ──> over       releasing lasts for as long as the store is down
      └──taken or lost────────────> over       every later claim is refused
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from mcp_codemode.common.errors import StoreError
from mcp_codemode.ledger.claims import Claim, StoredEntry
from mcp_codemode.ledger.stores.base import CommitStatus, LeaseOwner, LedgerStore, LedgerUpdate
from mcp_codemode.store.records import encode

logger = logging.getLogger(__name__)

T = TypeVar("T")

RENEW_SECONDS = 0.5
"""How often a lease is renewed. It is also how soon a run learns that another process wants it stopped."""
LEASE_SECONDS = 5.0
"""A run that has not renewed for this long is presumed dead, and its lease may be taken over."""
STORE_RETRY_SECONDS = 3.0
"""How long a failing store is retried before its errors are raised."""
RELEASE_SECONDS = 3600
"""How long an ended run keeps trying to commit its last outcomes."""

_RETRY_INTERVAL_SECONDS = 0.05
_LOST = "the store has lost this run's list of writes"
_TAKEN = "another run has resumed this one"


class UnsavedRecord(Protocol):
    """The part of a run's record that the record store does not have yet. The recorder in `runs/` implements this.

    A spare copy of that part is committed with the claims, so that a killed gateway loses no result.
    """

    is_too_long: bool
    """Whether the unsaved part is too large for a spare copy."""

    async def shorten(self) -> None:
        """Write the unsaved part to the record store."""

    def spare(self) -> bytes:
        """Return a chunk with what is new since the last spare."""

    def spare_was_lost(self) -> None:
        """Note that the last spare may not have been committed, so that the next one includes it."""


class StoreRetry:
    """Retries a store operation through a short outage. All runs share one, so a long outage is waited for once."""

    def __init__(self) -> None:
        self._failing_since: float | None = None

    async def __call__(self, operation: Callable[..., Awaitable[T]], *arguments: object) -> T:
        started = time.monotonic()
        while True:
            try:
                result = await operation(*arguments)
            except StoreError:
                if self._failing_since is None:
                    self._failing_since = started
                # Other operations may succeed meanwhile, as reads do in a full store. That must not prolong this one.
                if time.monotonic() - min(started, self._failing_since) >= STORE_RETRY_SECONDS:
                    raise
                await asyncio.sleep(_RETRY_INTERVAL_SECONDS)
            else:
                self._failing_since = None
                return result


class Lease:
    """Commits one run's claims and outcomes in batches, and renews the lease in the background."""

    def __init__(self, store: LedgerStore, retry: StoreRetry, lineage: str, owner: LeaseOwner) -> None:
        """The store must already have given the lease to `owner`."""
        self.lineage = lineage
        """The lineage's id."""
        self.owner = owner
        self.lost_reason = ""
        """Why the lease was lost. It is empty while the lease is held, and after a release."""
        self.was_taken = False
        """Whether another run presumed this one dead, and resumed it."""
        self.unsaved_record: UnsavedRecord | None = None
        self.on_stop: Callable[[str], None] | None = None
        """Called with the reason when the run should stop. An empty reason means that someone asked it to."""

        self._store = store
        self._retry = retry
        self._loop = asyncio.get_running_loop()
        self._commit_lock = asyncio.Lock()
        self._background_commits: set[asyncio.Task[None]] = set()

        # What the next commit will carry.
        self._unsaved_claims: dict[int, Claim] = {}
        self._must_renew = False
        self._drop_spares = False
        self._releasing_until: float | None = None

        # The numbers of the last entry that was sent to the store, and of the last that it acknowledged.
        self._last_sent = 0
        self._last_acknowledged = 0

        self._renewal_timer = self._loop.call_later(RENEW_SECONDS, self._renew)
        self.over: asyncio.Future[None] = self._loop.create_future()
        """Resolved once the lease is released, lost or abandoned."""

    @property
    def is_releasing(self) -> bool:
        return self._releasing_until is not None and not self.over.done()

    async def claim(self, claim: Claim, *, with_other_writes: bool) -> None:
        """Commit a claim. If this raises `StoreError`, the write must not be sent.

        `with_other_writes` says whether the run has other writes in progress.
        """
        if self.unsaved_record and self.unsaved_record.is_too_long:
            await self.unsaved_record.shorten()
        self._unsaved_claims[claim.sent] = claim
        if not self._last_acknowledged:
            # From its first write on, a blind retry of the same script must find this run.
            self.owner.watched = True
            self._must_renew = True
        if with_other_writes:
            await asyncio.sleep(0)  # Let the other writes of a gather add their claims, so that all share one commit.
        # Another write's commit may be carrying this claim right now. That commit may yet fail, so wait for it.
        if claim.sent in self._unsaved_claims or self._commit_lock.locked():
            await self._retry(self.commit, claim)
        if self.over.done():
            raise StoreError(self.lost_reason or "the run has ended")

    def settle(self, claim: Claim) -> None:
        """Add a claim that now has its outcome to the next commit."""
        self._unsaved_claims[claim.sent] = claim

    def save_outcomes(self) -> None:
        """Commit the settled claims in the background, for when no new claim is about to carry them.

        If the gateway is killed before they are committed, their outcomes may stay unknown.
        """
        if self._unsaved_claims:
            self._commit_in_background()

    def renew_with_next_commit(self) -> None:
        """Store a change to `owner` no later than the next claim."""
        self._must_renew = True

    def renew_now(self) -> None:
        """Store a change to `owner` that other processes should see at once."""
        self._must_renew = True
        self._commit_in_background()

    async def release(self, *, watched: bool, drop_spares: bool) -> None:
        """Commit what is left, and give the lease up. If the store is down, keep trying in the background."""
        self.owner.watched = watched
        self._drop_spares = drop_spares
        self._releasing_until = time.monotonic() + RELEASE_SECONDS
        await self._try_to_commit()

    def abandon(self) -> None:
        """Stop using the lease without telling the store. It then expires by itself."""
        self._end()
        for task in self._background_commits:
            task.cancel()

    async def commit(self, needed: Claim | None = None) -> None:
        """Commit all that is unsaved, or raise `StoreError`. Do nothing if another commit has saved `needed`."""
        async with self._commit_lock:
            if self.over.done():
                return
            if needed and needed.sent not in self._unsaved_claims:
                return
            update = self._next_update()
            if update.entry is None and update.owner is None:
                return

            claims = self._unsaved_claims
            self._unsaved_claims = {}
            self._must_renew = False
            try:
                status = await self._store.commit(update)
            except BaseException:
                # The update may or may not have arrived. Committing a claim twice does no harm, so send it all again.
                self._unsaved_claims = claims | self._unsaved_claims
                self._must_renew = True
                if update.entry and self.unsaved_record:
                    self.unsaved_record.spare_was_lost()
                raise
            self._handle_status(update, status)

    def _next_update(self) -> LedgerUpdate:
        entry = None
        is_first_write = False
        if self._unsaved_claims:
            self._last_sent += 1
            spare = self.unsaved_record.spare() if self.unsaved_record else b""
            entry = StoredEntry(self.owner.run_id, self._last_sent, encode([*self._unsaved_claims.values()]), spare)
            # A lineage is named after its first run.
            is_first_write = not self._last_acknowledged and self.lineage == self.owner.run_id
        release = self._releasing_until is not None
        return LedgerUpdate(
            lineage=self.lineage,
            run_id=self.owner.run_id,
            after=self._last_acknowledged,
            entry=entry,
            owner=self.owner if release or self._must_renew else None,
            release=release,
            drop_spares=self._drop_spares,
            is_first_write=is_first_write,
        )

    def _handle_status(self, update: LedgerUpdate, status: CommitStatus) -> None:
        if update.entry:
            self._last_acknowledged = update.entry.number
        if status == "lost":
            self._note_loss(_LOST)
            self._end()
        elif status == "taken":
            # A release that arrives twice also finds the lease gone, and that is no loss.
            if not self.is_releasing:
                self.was_taken = True
                self._note_loss(_TAKEN)
            self._end()
            if self.on_stop:
                self.on_stop(_TAKEN)
        elif update.release:
            self._end()
        elif status == "stop" and self.on_stop:
            self.on_stop("")

    def _note_loss(self, reason: str) -> None:
        self.lost_reason = reason
        logger.warning("Run %s can send no more writes: %s", self.owner.run_id, reason)

    def _renew(self) -> None:
        """Renew the lease on a timer. The same timer retries a release that the store has not yet acknowledged."""
        self._renewal_timer = self._loop.call_later(RENEW_SECONDS, self._renew)
        self._must_renew = True
        if self._releasing_until and time.monotonic() > self._releasing_until:
            self._end()
        elif not self._background_commits:
            self._commit_in_background()

    def _commit_in_background(self) -> None:
        task = asyncio.create_task(self._try_to_commit())
        self._background_commits.add(task)
        task.add_done_callback(self._background_commits.discard)

    async def _try_to_commit(self) -> None:
        with suppress(StoreError):  # The next renewal tries again.
            await self.commit()

    def _end(self) -> None:
        self._renewal_timer.cancel()
        if not self.over.done():
            self.over.set_result(None)
