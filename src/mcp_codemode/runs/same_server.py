"""Checks, before a resume, that each server is still the one that received the lineage's calls."""

from mcp_codemode.calls.approvals.question import PendingCall
from mcp_codemode.calls.approvals.run_approvals import ApprovalRequest, Denied
from mcp_codemode.calls.context import RunContext
from mcp_codemode.common.errors import CallError, Refusal
from mcp_codemode.config.models import McpServer
from mcp_codemode.ledger.messages import REMAINING_WORK
from mcp_codemode.runs.run import Run

CONNECT_SECONDS = 10
"""How long to wait for a server whose identity is known only once it has connected."""
OTHER_CREDENTIALS = "resume_with_other_credentials"
"""Stands in for a tool's name in the stored question about changed credentials. The console knows it by this."""


async def check_servers(run: Run, context: RunContext) -> None:
    """Raises `Refusal`. A server that is not up yet is checked at the run's first call to it instead."""
    upstreams = context.catalog.upstreams
    servers = context.ledger.servers
    for name, earlier_identity in list(servers.bound.items()):
        if upstreams.find(name) is None:
            _check_not_renamed(run, context, name)
            continue
        try:
            handle = context.catalog.acquire(name)
        except CallError:
            continue  # The run's first call to it says what is missing.
        if handle.server_identity() is None:
            await upstreams.connected([name], CONNECT_SECONDS)
        identity = handle.server_identity()
        if identity is None or identity == earlier_identity:
            continue
        if identity.place != earlier_identity.place:
            cause = "Its command, arguments, folder, URL or variables have changed"
            if isinstance(handle.server, McpServer) and handle.server.caller_dir:
                cause += ", or that run was on a replica that keeps the caller's folder elsewhere"
            raise Refusal(
                f"Not run: {name!r} is no longer the server that run {run.plan.resumes} called. {cause}. "
                f"{_options(run)}"
            )
        await _confirm_same_account(run, context, name)
        servers.accept(name, identity)


def _check_not_renamed(run: Run, context: RunContext, old_name: str) -> None:
    """Under another name, a server's completed writes would look new and be sent again."""
    called_servers = context.ledger.servers.bound
    for handle in context.catalog.upstreams.handles:
        identity = handle.server_identity()
        if identity is None or handle.name in called_servers:
            continue
        if identity.place == called_servers[old_name].place:
            raise Refusal(
                f"Not run: the server that run {run.plan.resumes} called as {old_name!r} is now named {handle.name!r}, "
                "so its calls cannot be matched. The user can give it its old name back, and then this can be resumed. "
                f"Or {_remaining_work(run)}."
            )


async def _confirm_same_account(run: Run, context: RunContext, name: str) -> None:
    """Ask the user whether a server's new credentials are for the same account. Raises `Refusal` if not."""
    question = (
        f"The credentials, login or inherited variables of {name} have changed since run {run.plan.resumes}. Is it "
        "still the same account? If you say yes, what that run did counts as done, and the rest is sent."
    )
    call = PendingCall(f"{name}.{OTHER_CREDENTIALS}", {"question": question})
    request = ApprovalRequest(call, context.policy.approvals, is_required=True)
    result = await context.approvals.approve_once(request, "changed_credentials")
    if isinstance(result, Denied):
        raise Refusal(
            f"Not run: the credentials, login or inherited variables of {name!r} have changed since run "
            f"{run.plan.resumes}, so it may be another account. Resuming there was refused: {result.reason} "
            f"{_options(run)}"
        )


def _options(run: Run) -> str:
    return (
        f'To finish the job where it began, the user can put that back, and then resume="{run.id}" works. To do the '
        "job on this other server or account instead, send the whole script without resume. If it is the same one "
        f"after all, {_remaining_work(run)}."
    )


def _remaining_work(run: Run) -> str:
    return f"{REMAINING_WORK} (recall({run.plan.resumes!r}).calls has them)"
