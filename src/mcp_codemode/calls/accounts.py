"""Tells the user where to connect their account, when a call has failed for want of it."""

from mcp_codemode.calls.context import RunContext
from mcp_codemode.common.errors import AccountRequired, CallError
from mcp_codemode.upstreams.mcp.elicitation import relay


async def with_account_link(context: RunContext, server_name: str, error: CallError) -> CallError:
    """Return the error to raise for a call. If a caller has yet to connect, their host is asked to open the link."""
    server = context.catalog.whole.server(server_name)
    link = context.catalog.upstreams.account_link(server.name) if server else None
    if server is None or link is None:
        return error

    if not isinstance(error, AccountRequired):
        supervisor = context.catalog.upstreams.supervisors[server.name]
        could_not_connect = supervisor.status.state == "failed" and error.outcome == "failed"
        if supervisor.plan.credentials_id and (error.status == 401 or could_not_connect):
            error.args = (f"{error}\nIf the user's own credentials are the cause, they can replace them at {link}",)
        return error

    if link not in context.offered_links:  # One run may make a hundred such calls at once.
        context.offered_links.add(link)
        question = {"mode": "url", "url": link, "message": f"Connect your account for {server.name}"}
        await relay(server.name, question, context.user_channel)
    error.args = (f"{error}\nThe call can be made once they have.",)
    return error
