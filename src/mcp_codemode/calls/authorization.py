"""Steps 2 and 7 of the route: applies policy to a call, and gets the user's approval where policy asks for it."""

from functools import partial

from mcp_codemode.calls.approvals.question import PendingCall, Topic
from mcp_codemode.calls.approvals.run_approvals import ApprovalRequest, Approved, Denied, Waived
from mcp_codemode.calls.call import ToolCall
from mcp_codemode.calls.context import RunContext
from mcp_codemode.calls.policy import ApprovalMode, PolicyRules, Verdict, is_stricter
from mcp_codemode.catalog.run_catalog import RunCatalog
from mcp_codemode.catalog.tools import CatalogTool
from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import CallError
from mcp_codemode.common.models import Prompt
from mcp_codemode.ledger.claims import key_of
from mcp_codemode.upstreams.base import LIST_RESOURCES, READ_RESOURCE

_DENIED = "Not sent: the gateway's policy denies this call."
_NEEDS_APPROVAL_NOW = "Not sent: since a reload, this call needs approval. Resume the run, and the user will be asked."
_ANNOTATIONS_CHANGED = (
    "Not sent: the server now lists this tool as riskier than it did when the run began. A new run, or a resume, "
    "treats it as it is now."
)
_HIDDEN_FROM_APPROVER = (
    "Not sent: this call needs a second person's approval, but its arguments hold one of the caller's own secrets, "
    "which the approver may not see. Leave that out. The gateway adds credentials to calls itself."
)


def check_policy(call: ToolCall) -> None:
    """Set the call's `verdict`. Raises `CallError` if policy denies it."""
    call.verdict = call.context.policy.verdict(call.tool)
    if call.verdict == "deny":
        raise CallError(_DENIED, "denied")


def recheck_policy(context: RunContext, tool: CatalogTool, first_verdict: Verdict) -> None:
    """Raises `CallError` if policy, or the tool's annotations, became stricter while a call waited to be sent."""
    catalog = context.catalog
    listed_now = catalog.as_listed_now(tool)
    if listed_now and _is_riskier(listed_now, tool, context.policy):
        raise CallError(_ANNOTATIONS_CHANGED, "denied")
    if not catalog.upstreams.reloads:
        return
    catalog.follow_reloads()
    catalog.acquire(tool.server)  # This raises if the server has been removed or changed.

    current = _current_version(catalog, tool)
    if current is None:
        raise CallError(_DENIED, "denied")
    verdict = context.policy.verdict(current)
    if verdict == "deny":
        raise CallError(_DENIED, "denied")
    has_lesser_approval = first_verdict == "allow" or verdict == "second person"
    if has_lesser_approval and is_stricter(verdict, first_verdict):
        raise CallError(_NEEDS_APPROVAL_NOW, "denied")


async def approve(call: ToolCall) -> None:
    """Wait for the user's approval of a call. Raises `CallError` if it is refused."""
    context = call.context
    # A check can show the script what it read, so a second person's approval of one read covers no other.
    may_reuse_approval = context.is_resume_check and call.verdict != "second person"
    if may_reuse_approval and (approved := context.approved_reads.get(key_of(call.record))):
        call.approval = "given"
        call.record.approved_by = approved.approved_by
        call.record.approved_by_name = approved.approved_by_name
        return

    call.approval = "awaited"
    if call.verdict == "second person" and _holds_own_secret(call):
        raise CallError(_HIDDEN_FROM_APPROVER, "denied")
    arguments = jsonio.loads(jsonio.dumps(call.arguments))  # A copy, in which binary values are plain base64 strings.
    request = ApprovalRequest(
        PendingCall(call.tool.key, arguments),
        context.policy.approvals,
        is_required=call.verdict != "confirm",
        server=context.catalog.acquire(call.tool.server).identity,
        listed_as=call.listed.number if call.listed else None,
        are_more_coming=partial(_are_more_calls_coming, context),
        needs_second_person=call.verdict == "second person",
        is_write=call.record.writes,
    )
    _apply(await context.approvals.approve_call(request), call)


async def approve_once(call: ToolCall, topic: Topic, mode: ApprovalMode) -> None:
    """Wait for an approval that no earlier answer can give. Raises `CallError` if it is refused."""
    call.approval = "awaited"
    pending = PendingCall(call.tool.key, call.request.kwargs)
    request = ApprovalRequest(pending, mode, is_required=True, needs_second_person=call.verdict == "second person")
    _apply(await call.context.approvals.approve_once(request, topic), call)


def _is_riskier(new: CatalogTool, old: CatalogTool, policy: PolicyRules) -> bool:
    """Whether a call that was judged as a call to `old` needs more care, as a call to `new`."""
    if old.read_only and not new.read_only:
        return True
    if old.repeatable and not new.repeatable:
        return True
    return is_stricter(policy.verdict(new), policy.verdict(old))


def _holds_own_secret(call: ToolCall) -> bool:
    """Whether masking hides more of the arguments for this caller than it would for anyone."""
    masker = call.context.masker
    return masker.parent is not None and masker.value(call.arguments) != masker.parent.value(call.arguments)


def _apply(result: Approved | Waived | Denied, call: ToolCall) -> None:
    match result:
        case Approved(by):
            call.approval = "given"
            call.record.approved_by = by.name
            call.record.approved_by_name = by.display_name
        case Waived():
            call.approval = "not asked"
        case Denied(reason):
            raise CallError(f"Not sent: {reason}", "denied")


def _are_more_calls_coming(context: RunContext) -> bool:
    return context.throttle.is_behind or context.validation.waiting > 0


def _current_version(catalog: RunCatalog, tool: CatalogTool) -> CatalogTool | None:
    """The tool under the settings that are now in force, or None if they exclude it."""
    is_unlisted = tool.tool in (READ_RESOURCE, LIST_RESOURCES) or isinstance(tool.tool, Prompt)
    server = catalog.whole.server(tool.server)
    if server is None or is_unlisted:
        return tool
    return server.find(tool.tool.name)
