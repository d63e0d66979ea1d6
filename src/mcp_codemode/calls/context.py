"""What the calls of one run share."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from codemode_sandbox import Clock, Throttle
from mcp_codemode.calls.approvals.run_approvals import RunApprovals
from mcp_codemode.calls.call_log import CallLog
from mcp_codemode.calls.pacing.run_pacing import RunPacing
from mcp_codemode.calls.policy import PolicyRules
from mcp_codemode.calls.telemetry import CallTelemetry
from mcp_codemode.catalog.arguments.validation import ValidationQueue
from mcp_codemode.catalog.run_catalog import RunCatalog
from mcp_codemode.catalog.tools import CatalogTool
from mcp_codemode.common.models import Result, UpstreamCall, UserChannel
from mcp_codemode.common.secrets import Masker
from mcp_codemode.ledger.call import LedgerCall
from mcp_codemode.ledger.claims import CallKey
from mcp_codemode.ledger.run_ledger import RunLedger
from mcp_codemode.store.records import CallRecord


@dataclass(frozen=True)
class RunContext:
    """Everything that the call route needs of a run. The route knows nothing else about runs."""

    catalog: RunCatalog
    masker: Masker
    policy: PolicyRules
    log: CallLog
    ledger: RunLedger
    approvals: RunApprovals
    clock: Clock
    user_channel: UserChannel
    learn_shape: Callable[[CatalogTool, Result], None]
    new_unrecorded_log: Callable[[float], CallLog]
    """Makes a log for the reads that check a resume. It takes the number of bytes of their results to keep."""
    approved_reads: Mapping[CallKey, CallRecord] = field(default_factory=dict)
    """The reads that the user approved in the lineage's earlier runs."""
    scripts: list[str] = field(default_factory=list)
    """The run's code, and its session's. A secret that the code itself spells out may be sent to any server."""
    is_resume_check: bool = False
    """Whether these calls only repeat the script's reads, to check a resume. Their earlier approval then holds."""
    on_held_write: Callable[[LedgerCall], Awaitable[object]] | None = None
    """Called with each write before a dry run holds it."""
    telemetry: CallTelemetry | None = None
    """None if the gateway keeps neither spans nor metrics."""
    offered_links: set[str] = field(default_factory=set)
    """The links to the Accounts page that the user has been asked to open."""
    pacing: RunPacing = field(default_factory=RunPacing)
    throttle: Throttle = field(default_factory=Throttle)
    validation: ValidationQueue = field(default_factory=ValidationQueue)
    writes_in_flight: dict[asyncio.Task[Any] | None, UpstreamCall] = field(default_factory=dict)
    """The writes that have been handed to their upstreams, by the task that waits for each."""
