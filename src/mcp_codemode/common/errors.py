"""Every error that the gateway raises on purpose.

CodemodeError
├── ConfigError      the config, or a host's file, cannot be used
├── UpstreamError    an upstream cannot be reached or loaded
├── StoreError       run records, or the ledger, cannot be read or written
│   ├── DamagedRecord        the store works, but one value in it cannot be decoded
│   └── UnconfirmedChange    a change was made, but a failover could undo it
├── Refusal          a script is not run, or its lookup is not answered
└── CallError        one call failed; the script sees it as `ToolError`
    ├── BadArguments     its arguments do not fit the tool, so it was not sent
    ├── AccountRequired  the user has yet to log in, or to give a secret
    ├── HeldWrite        a dry run has listed it, and not sent it
    └── NotResumed       a resumed run may not make it
"""

from typing import Any, Literal

Outcome = Literal["ok", "failed", "unknown", "denied", "held"]
"""How a call ended. "held" is for a write that a dry run listed and did not send."""
ResumeDecision = Literal["unlisted", "unmatched", "stale"]
"""Why a resumed run may not make a call. See `NotResumed`."""


class CodemodeError(Exception):
    """The base of this package's errors. The message says what happened, where, and what to do next."""


class ConfigError(CodemodeError):
    """A config cannot be used as written."""


class UpstreamError(CodemodeError):
    """An upstream cannot be reached or loaded."""


class StoreError(CodemodeError):
    """The store cannot be read or written."""


class DamagedRecord(StoreError):
    """One stored value cannot be decoded. The others are not affected."""


class UnconfirmedChange(StoreError):
    """A change was made, but the store's replicas have not confirmed it, so a failover could undo it."""


class Refusal(CodemodeError):
    """A script is not run, or its lookup is not answered. The message is for the model."""

    def __init__(self, message: str, run_id: str = "") -> None:
        super().__init__(message)
        self.run_id = run_id
        """The run that the next request should name, where the refusal is about one."""


class CallError(CodemodeError):
    """A call gave no result. `outcome` is "unknown" when the upstream may have acted on it all the same."""

    def __init__(
        self,
        message: str,
        outcome: Outcome = "failed",
        *,
        status: int | None = None,
        body: Any = None,
        headers: dict[str, str] | None = None,
        tool: str = "",
    ):
        super().__init__(message)
        self.tool = tool
        self.outcome = outcome
        self.status = status
        self.body = body
        self.headers = headers
        self.is_refusal = False
        """Whether the upstream's error tells something about its data, as a 404 does and a 503 does not."""


class BadArguments(CallError):
    """A call's arguments do not fit its tool, so it was not sent."""


class AccountRequired(CallError):
    """A server needs a login or a secret that only the user can give. The message says how."""


class HeldWrite(CallError):
    """A dry run has listed a write instead of sending it. The script gets a placeholder for the result, and goes on."""

    def __init__(self) -> None:
        super().__init__("", "held")


class NotResumed(CallError):
    """A resumed run may not make a call.

    `decision` says why:

    - "unlisted": the run's dry run did not list the call.
    - "unmatched": the call may be an earlier write with changed arguments.
    - "stale": the call depends on data that has changed, or is out of order with writes that were already sent.
    """

    def __init__(self, message: str, decision: ResumeDecision, outcome: Outcome = "denied") -> None:
        super().__init__(message, outcome)
        self.decision = decision
