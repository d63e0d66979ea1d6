"""One tool call: what was asked for, and its state on the route."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from mcp_codemode.calls.context import RunContext
from mcp_codemode.calls.policy import Verdict
from mcp_codemode.catalog.tools import CatalogTool
from mcp_codemode.common.errors import CallError, NotResumed
from mcp_codemode.common.models import Json, NextLink, Tool, UpstreamCall
from mcp_codemode.ledger.call import LedgerCall, Strand
from mcp_codemode.store.records import CallRecord, Decision
from mcp_codemode.upstreams.handle import UpstreamHandle

if TYPE_CHECKING:
    from mcp_codemode.telemetry.tracing import CallSpan


class CallRequest(msgspec.Struct, frozen=True):
    """A call as a script, or a host, asked for it."""

    server: str
    name: str | Tool
    """A tool's original or Python name. A prompt and the two resource tools have no listing, so they come whole."""
    kwargs: Json
    args: Sequence[Any] = ()
    raw: bool = False
    """Whether the content blocks, status and headers are wanted beside the value."""
    has_media: bool = False
    """Whether the arguments hold bytes or media."""
    line: int = 0
    """The script's line that made the call."""
    strand: Strand = ()
    """Which of the script's concurrent tasks made the call."""
    seconds: float | None = None
    """A time limit for all attempts together, and for each one if the server has no `callSeconds`."""
    link: NextLink | None = None
    """For a page that `paginate` asks for by its URL."""


class ToolCall:
    """The state of one call. Each step of the route fills in its part, so a call can be finished from any step."""

    # Set by "resolve" and "check policy".
    tool: CatalogTool
    verdict: Verdict
    handle: UpstreamHandle

    # Set by "validate". A dry run's list may replace the arguments.
    arguments: Json
    arguments_json: bytes
    """The arguments with secrets masked, as the record and the ledger know them."""
    has_masked_choice: bool
    """Whether an argument is one of the schema's own choices that holds a masked secret."""

    # The parts of the call that the store, the ledger and the upstream work on. All are set once `is_open`.
    record: CallRecord
    ledger_call: LedgerCall
    upstream_call: UpstreamCall

    # Set by "send", if the gateway traces.
    span: "CallSpan | None" = None

    def __init__(self, context: RunContext, request: CallRequest, name: str) -> None:
        self.context = context
        self.request = request
        self.name = name
        """`server.tool`: as it was asked for, and in original names once it is resolved."""
        self.started = time.time()
        self.listed: CallRecord | None = None
        """The same write in the dry run that this run resumes."""
        self.has_record = False
        self.is_open = False
        """Whether the call has passed its checks, and has been entered in the run's log and ledger."""
        self.approval: Literal["not asked", "awaited", "given"] = "not asked"
        self.may_have_taken_effect = False
        """Whether an earlier attempt at this write ended with an unknown outcome."""

    @property
    def is_sent(self) -> bool:
        return self.is_open and self.upstream_call.sent

    @property
    def is_replayed(self) -> bool:
        return self.is_open and self.record.replayed

    def decision(self, error: CallError | None = None) -> Decision:
        """What the gateway decided about the call, for its record and the audit log."""
        outcome = error.outcome if error else "ok"
        if outcome == "held":
            return "held"
        if self.is_replayed:
            return "replayed"
        if isinstance(error, NotResumed):
            return error.decision
        if self.approval == "awaited":
            return "unapproved"
        if outcome == "denied":
            return "denied"
        if self.approval == "given":
            return "approved"
        if self.is_open:
            return "allowed"
        return "invalid"
