"""The states of a run, and the flags by which other processes see them.

    phase:     QUEUED ──> RUNNING ──> FINISHING ──> DONE
    delivery:  ATTACHED ──> BACKGROUND ──> DELIVERED or UNDELIVERED

A run may skip RUNNING, and most skip BACKGROUND.
"""

from dataclasses import dataclass
from enum import Enum, auto

from mcp_codemode.store.records import RunStatus


class RunPhase(Enum):
    """How far a run has got with its work."""

    QUEUED = auto()
    """The run is waiting for one of its caller's slots, for its session, or for a worker."""
    RUNNING = auto()
    FINISHING = auto()
    """The script has ended and the run is shutting down. It can no longer be stopped."""
    DONE = auto()
    """The reply is final, and the run has left the supervisor's live runs."""


class Delivery(Enum):
    """Where a run's final reply stands."""

    ATTACHED = auto()
    """The request that started the run is waiting for the reply."""
    BACKGROUND = auto()
    """A request was answered with "Still running", and a later one is expected to fetch the reply."""
    DELIVERED = auto()
    """A request was waiting when the reply was ready."""
    UNDELIVERED = auto()
    """No request was waiting when the reply was ready, or the run was cut off."""


@dataclass(frozen=True)
class StopReason:
    """Why a run was ended from outside: the status for its record, and the error for its reply."""

    status: RunStatus
    message: str


CUT_OFF = StopReason("cancelled", "The run was cut off, because its host stopped waiting or the gateway is stopping.")
SHUTTING_DOWN = StopReason("failed", "The gateway is shutting down. Nothing ran; retry in a moment.")
STOPPED = StopReason(
    "stopped",
    "The run was stopped, by the user or by stop_run. This is its final reply. Resume it only if that is wanted.",
)


@dataclass
class RunState:
    """The state of one run. Only `Run` changes it."""

    is_resume: bool = False
    phase: RunPhase = RunPhase.QUEUED
    delivery: Delivery = Delivery.ATTACHED
    stop_reason: StopReason | None = None
    reply_was_promised: bool = False
    """Whether the delivery has ever been BACKGROUND."""

    @property
    def can_be_stopped(self) -> bool:
        return self.stop_reason is None and self.phase in (RunPhase.QUEUED, RunPhase.RUNNING)

    @property
    def is_cut_off(self) -> bool:
        """Whether the run lost its host or its gateway. Such a run has no final reply."""
        return self.stop_reason is CUT_OFF

    @property
    def is_detached(self) -> bool:
        """Whether the same code, sent again, refers to this run and does not start a second one."""
        return self.is_resume or self.reply_was_promised or self.stop_reason is not None

    def owes_reply(self, *, has_written: bool) -> bool:
        """Return whether the run ended unheard, and the next request for the same code must learn of it."""
        if self.delivery is not Delivery.UNDELIVERED:
            return False
        if has_written:
            return True  # Running the code again would repeat the writes.
        return self.reply_was_promised and not self.is_cut_off


@dataclass(frozen=True)
class StoredFlags:
    """A run's state as it is stored. `LeaseOwner` documents the first two fields, and `RunSummary` the third."""

    detached: bool
    watched: bool
    unreported: bool


def stored_flags(state: RunState, *, has_written: bool = False) -> StoredFlags:
    """Derive the stored flags from a run's state. `has_written` matters only once the reply is ready.

    A killed gateway never stores an ending. The lease therefore also sets `watched` with a run's first write, and the
    recorder sets `unreported`.
    """
    detached = state.is_detached
    match state.delivery:
        case Delivery.ATTACHED | Delivery.BACKGROUND:
            return StoredFlags(detached, watched=detached, unreported=False)
        case Delivery.DELIVERED:
            return StoredFlags(detached, watched=False, unreported=False)
        case Delivery.UNDELIVERED:
            return StoredFlags(detached, watched=state.owes_reply(has_written=has_written), unreported=has_written)
