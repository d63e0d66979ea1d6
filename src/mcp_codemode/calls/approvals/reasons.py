"""Why a call was not approved, as the model reads it. Each reason completes a sentence that starts "Not sent:"."""

from mcp_codemode.calls.approvals.approver import Approver, Origin, Place

NO_SECOND_PERSON = (
    "it needs the approval of a second person (secondPerson in the gateway's policy), and there is none to ask. Only a "
    "named or signed-in caller of `serve --http` can ask one, and the config needs publicUrl and a group of approvers."
)
_UNSEEN = (
    "it needs the user's approval, and no Approvals page is open. Call it from execute_code, whose reply says how "
    "they can answer. Or ask them to open `mcp-codemode ui` on the gateway's machine, and then call it again."
)

_DECLINED = "the user declined this call. Do not retry it unless they ask."
_HOST_CANNOT_ASK = 'this host cannot ask. The user can set codemode.policy.approvals to "auto", to be asked on a page'
_CANNOT_ASK: dict[Origin, str] = {
    "execute_code": _HOST_CANNOT_ASK,
    "direct_tool": _HOST_CANNOT_ASK,
    "run_command": (
        "there is no terminal to ask in. The user can use a terminal, "
        'or set codemode.policy.approvals to "page", to be asked there'
    ),
    "library": (
        "this host cannot ask: its Gateway has no `approve` callback. The program can pass one, "
        'or set codemode.policy.approvals to "page", to have the user asked there'
    ),
}
_USE_HOSTS_PROMPT = (
    "take the tool out of codemode.policy.ask (and list it under codemode.direct, to get the host's own prompt)"
)


def unseen(approver: Approver) -> str:
    if approver.team is None:
        return _UNSEEN
    page = approver.team.page_url
    return f"it needs the user's approval, and no Approvals page is open. Ask them to open {page} and call it again."


def nobody_to_ask(approver: Approver) -> str:
    return f"{_cannot_ask(approver)}."


def nobody_to_ask_about_tool(approver: Approver, *, is_required: bool) -> str:
    """Also says how the user can exempt the tool from approval."""
    exemption = _USE_HOSTS_PROMPT if approver.is_for_host else _exemption(is_required)
    return f"{_cannot_ask(approver)}, or {exemption}."


def declined(approver: Approver, place: Place, *, is_required: bool) -> str:
    if place == "second person":
        return "it needs a second person's approval, and was declined. Do not retry it unless the user asks."
    if place == "page" or not approver.is_for_host:
        return _DECLINED
    return (
        f"{_DECLINED} If they saw no question, their host declined for them: "
        f'they can set codemode.policy.approvals to "page", or {_exemption(is_required)}.'
    )


def timed_out(approver: Approver, place: Place, seconds: float) -> str:
    who = "a second person" if place == "second person" else "the user"
    reason = f"{who} did not answer within {seconds:g}s (limits.approvalSeconds)."
    if place != "direct" and approver.team:
        reason += f" They can answer while a run waits, at {approver.team.page_url}"
    elif place == "page":
        reason += " They can answer in `mcp-codemode ui` while a run waits."
    return reason


def failed(error: Exception) -> str:
    return f"asking the user for approval failed ({error})."


def _cannot_ask(approver: Approver) -> str:
    return f"it needs the user's approval, and {_CANNOT_ASK[approver.origin]}"


def _exemption(is_required: bool) -> str:
    """How the user can have a tool run without a question."""
    if is_required:
        return "take the tool out of codemode.policy.ask (and add it to codemode.policy.trust, if it is destructive)"
    return "add the tool to codemode.policy.trust"
