"""The parts of the gateway that all runs share."""

from dataclasses import dataclass

from codemode_sandbox import Sandbox
from mcp_codemode.calls.approvals.service import ApprovalService
from mcp_codemode.calls.approvals.team_service import TeamApprovalService
from mcp_codemode.calls.audit import AuditLog
from mcp_codemode.calls.route import CallRouter
from mcp_codemode.catalog.search import SearchIndex
from mcp_codemode.common.callers import is_team_caller
from mcp_codemode.config.models import Limits, Records
from mcp_codemode.runs.history import History
from mcp_codemode.scripts.attachments.folders import AttachmentFolders
from mcp_codemode.scripts.saved.folder import SavedFolder
from mcp_codemode.telemetry.recorder import Telemetry
from mcp_codemode.upstreams.gateway_group import GatewayUpstreams


@dataclass(frozen=True)
class Services:
    """A reload makes a new instance. A run keeps the one that it started with."""

    limits: Limits
    retention: Records
    configs: list[str]
    """The identities of the config. Two gateways that share one of them count as having the same config."""
    upstreams: GatewayUpstreams
    router: CallRouter
    sandbox: Sandbox
    history: History
    audit: AuditLog | None
    index: SearchIndex
    folders: AttachmentFolders
    approvals: ApprovalService
    team_approvals: TeamApprovalService | None
    saved: SavedFolder
    telemetry: Telemetry

    def team_approvals_for(self, caller: str) -> TeamApprovalService | None:
        """The team's console is not for the user who runs the gateway, who has no identity there."""
        return self.team_approvals if is_team_caller(caller) else None
