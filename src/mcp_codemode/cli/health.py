"""The checks that `warm` and `doctor` both report. The dataclasses' fields are keys that `doctor --json` prints."""

from dataclasses import dataclass

from codemode_sandbox import SandboxError
from mcp_codemode.common.budgets import clip
from mcp_codemode.config.models import Config
from mcp_codemode.gateway import GatewayRuntime

MAX_SHOWN_TOOLS = 30


@dataclass(frozen=True)
class ServerHealth:
    """The state of one upstream."""

    name: str
    state: str
    tools: int
    connect_seconds: float | None
    cause: str


@dataclass(frozen=True)
class SandboxHealth:
    """The result of the sandbox's self-test."""

    ok: bool
    detail: str


def check_servers(runtime: GatewayRuntime) -> list[ServerHealth]:
    servers = []
    for server in runtime.catalog.current.servers:
        status = server.status
        seconds = None if status.connect_seconds is None else round(status.connect_seconds, 2)
        cause = status.cause
        if not cause and status.state == "connecting":
            cause = "no answer yet"
        state = status.state
        if state == "needs login" and runtime.upstreams.supervisors[server.name].plan.lists_only:
            state = "idle"
            cause = "it lists its tools to each caller, once they have connected their account"
        servers.append(ServerHealth(server.name, state, len(server.tools), seconds, cause))
    return servers


async def check_sandbox(runtime: GatewayRuntime) -> SandboxHealth:
    try:
        mode = await runtime.sandbox.ready()
    except SandboxError as error:
        return SandboxHealth(ok=False, detail=f"failed. {error}")
    return SandboxHealth(ok=True, detail=f"passed its self-test ({mode})")


def is_healthy(servers: list[ServerHealth], sandbox: SandboxHealth) -> bool:
    return sandbox.ok and all(server.state in ("ready", "idle") for server in servers)


def destructive_tools(runtime: GatewayRuntime) -> list[str]:
    """Return the tools that need approval only because they are marked as destructive."""
    rules = runtime.caller().policy
    return [tool.key for tool in runtime.catalog.current if rules.verdict(tool) == "confirm"]


def print_destructive_tools(tools: list[str], config: Config) -> None:
    if not tools:
        return
    shown = ", ".join(clip(tool, 200) for tool in tools[:MAX_SHOWN_TOOLS])
    if len(tools) > MAX_SHOWN_TOOLS:
        shown += f" and {len(tools) - MAX_SHOWN_TOOLS} more (doctor --json lists all)"
    if config.codemode.policy.approvals == "host":
        who_asks = "A host that can ask will; in any other they run unasked"
    else:
        who_asks = "You are asked before a model's call to one"
    print(f"Marked destructive: {shown}.\n  {who_asks}. Many risky tools carry no mark: see codemode.policy.")
