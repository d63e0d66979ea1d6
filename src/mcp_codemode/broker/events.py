"""What happens in a run. Its record, the audit log and its progress all follow these, and nothing else."""

from collections.abc import Callable
from dataclasses import dataclass

from mcp_codemode.store.records import CallRecord


@dataclass(frozen=True, slots=True)
class CallSent:
    """A call is about to leave."""

    call: CallRecord


@dataclass(frozen=True, slots=True)
class CallEnded:
    """A call has its outcome, whether or not it was sent."""

    call: CallRecord
    result_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Printed:
    """Output, with secrets masked."""

    text: str


Event = CallSent | CallEnded | Printed
Follower = Callable[[Event], None]
