"""The failures of an MCP request that the upstream acts on. Each is a `CallError`, so it can reach a script."""

from typing import Any

from mcp_codemode.common import jsonio
from mcp_codemode.common.budgets import TOOL_ERROR_CHARS, quoted
from mcp_codemode.common.errors import AccountRequired, CallError, CodemodeError, Outcome
from mcp_codemode.common.models import Fault
from mcp_codemode.upstreams.base import PROXY_STATUSES, ConnectionLost, ServerUnreachable

METHOD_NOT_FOUND = -32601

# A proxy in front of the real server reports its own timeout or lost connection with these codes and words.
_PROXY_FAILURE_CODES = (-32000, -32001)
_PROXY_FAILURE_WORDS = ("timed out", "connection closed")


class ServerUnresponsive(CallError):
    """The server never finished connecting, or asked for a long wait. Trying another route would only wait again."""


class LoginRequired(AccountRequired):
    """The server wants credentials that only the user can give."""


class TokenRefused(LoginRequired):
    """The server refused even a token that was just issued, so the fault may lie with the session instead."""


class RpcError(CallError):
    """A JSON-RPC error: one that the server answered with, or one to answer the server's own request with."""

    def __init__(self, error: Any, status: int | None = None, body: Any = None, headers: dict[str, str] | None = None):
        fields = error if isinstance(error, dict) else {"message": error}
        code = fields.get("code")
        self.code = code if isinstance(code, int) else 0
        self.data = fields.get("data")
        message = _describe(fields, status)
        outcome = _outcome_of(code, message, status)
        super().__init__(message, outcome, status=status, body=body or self.data, headers=headers)


def _describe(fields: dict[str, Any], status: int | None) -> str:
    message = str(fields.get("message") or f"the server answered with error {fields.get('code')}")
    data = fields.get("data")
    if data:
        details = data if isinstance(data, str) else jsonio.dumps(data).decode()
        message += f" ({quoted(details, TOOL_ERROR_CHARS)})"
    if status:
        message = f"the server answered HTTP {status}: {message}"
    return message


def _outcome_of(code: object, message: str, status: int | None) -> Outcome:
    if status and status >= 500:
        return "unknown"
    if code in _PROXY_FAILURE_CODES and any(words in message.lower() for words in _PROXY_FAILURE_WORDS):
        return "unknown"
    return "failed"


def fault_of(reason: CodemodeError, *, is_remote: bool) -> Fault:
    """Return where the fault lies for a failure to connect."""
    if not is_remote:
        # A process that started, and then exited or hung, may have been given a wrong secret.
        return "unknown" if isinstance(reason, CallError) else "server"
    if not isinstance(reason, CallError):
        return "unknown"
    if reason.status in (401, 403):
        return "account"
    if reason.status is not None:
        return "server" if reason.status in PROXY_STATUSES else "unknown"
    was_cut_off = isinstance(reason, ConnectionLost) and reason.delivered
    if was_cut_off or isinstance(reason, ServerUnreachable | ServerUnresponsive):
        return "server"
    return "unknown"


def would_fail_on_any_route(reason: CallError) -> bool:
    if isinstance(reason, ConnectionLost):
        return not reason.delivered
    return isinstance(reason, LoginRequired | ServerUnresponsive)
