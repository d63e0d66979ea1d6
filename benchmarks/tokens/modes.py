"""Does tasks three ways over real MCP connections: JSON calls to the upstreams, scripts, and `direct` tools."""

import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters

from benchmarks.tokens.conversation import Call, Conversation, Cost, Count, ExperimentError, Host
from benchmarks.tokens.tasks import Task

_ROOT = Path(__file__).parents[2]
_EXECUTE = "execute_code"

Server = dict[str, Any]
Solver = Callable[[Conversation, Task], Awaitable[object]]


@dataclass(frozen=True)
class Setup:
    servers: dict[str, Server]
    """The MCP servers that JSON calling connects to. The gateway gets the same, unless `openapi` is set."""
    openapi: dict[str, Server] | None = None
    """The APIs that those servers bridge to, which the gateway reaches by itself."""
    try_direct: bool = True


@dataclass(frozen=True)
class Costs:
    json: Cost
    code: Cost
    direct: Cost | None
    """JSON calls through the gateway, with the task's tools under `direct`."""


def upstream(*arguments: object) -> Server:
    """The config entry of one of the servers in upstreams.py."""
    args = ["-m", "benchmarks.tokens.upstreams", *map(str, arguments)]
    return {"command": sys.executable, "args": args, "cwd": str(_ROOT)}


async def measure(setup: Setup, tasks: Sequence[Task], count: Count) -> list[Costs]:
    async def costs(connection: Any, solve: Solver) -> list[Cost]:
        async with connection as host:
            return [(await converse(host, task, solve)).cost(count) for task in tasks]

    used = sorted({name for task in tasks for name in task.tools})
    plain = await costs(_upstreams(setup), by_calls)
    code = await costs(_gateway(setup, direct=[]), by_scripts)
    direct = await costs(_gateway(setup, direct=used), by_calls) if setup.try_direct else [None] * len(tasks)
    return [Costs(*three) for three in zip(plain, code, direct, strict=True)]


async def converse(host: Host, task: Task, solve: Solver) -> Conversation:
    conversation = Conversation(host, task.question)
    answer = str(await solve(conversation, task))
    if answer != task.answer:
        raise ExperimentError(f"{task.question!r} was answered {answer[:200]!r}, not {task.answer!r}.")
    conversation.answer(answer)
    return conversation


async def by_calls(conversation: Conversation, task: Task) -> object:
    def listed(name: str) -> str:
        """The gateway lengthens a direct tool's name where hosts would refuse the original."""
        names = conversation.host.clients
        return name if name in names else next(other for other in names if name in other)

    async def turn(*calls: Call) -> list[Any]:
        return await conversation.turn(*((listed(name), arguments) for name, arguments in calls))

    return await task.by_calls(turn)


async def by_scripts(conversation: Conversation, task: Task) -> str:
    for names, discovery in [(task.tools, task.search), (task.fields, task.inspect)]:
        if discovery and not all(map(conversation.has_shown, names)):
            await conversation.turn((_EXECUTE, {"code": discovery}))
        if unseen := [name for name in names if not conversation.has_shown(name)]:
            raise ExperimentError(f"The script for {task.question!r} uses {unseen}, which the model was never shown.")
    for script in task.scripts:
        [reply] = await conversation.turn((_EXECUTE, {"code": script}))
    return reply.rpartition("\n")[0].strip()


@asynccontextmanager
async def _upstreams(setup: Setup) -> AsyncIterator[Host]:
    async with AsyncExitStack() as stack:
        clients = [Client(StdioServerParameters(**server)) for server in setup.servers.values()]
        yield await Host.of([await stack.enter_async_context(client) for client in clients])


@asynccontextmanager
async def _gateway(setup: Setup, direct: list[str]) -> AsyncIterator[Host]:
    """A `serve` process with a state folder of its own, so that it has learned no result's shape beforehand."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        config = Path(folder, "config.json")
        upstreams = {"openapi": setup.openapi} if setup.openapi else {"mcpServers": setup.servers}
        config.write_text(json.dumps({**upstreams, "codemode": {"direct": direct, "search": {"backend": "keyword"}}}))
        env = {"MCP_CODEMODE_CACHE_DIR": str(_ROOT / ".tools/cache"), **os.environ, "MCP_CODEMODE_STATE_DIR": folder}
        args = ["-m", "mcp_codemode", "serve", "--config", str(config)]
        async with Client(StdioServerParameters(command=sys.executable, args=args, env=env)) as client:
            # Uncounted. It waits for every listing, so that a slow start cannot shorten the description.
            wait = "\n".join(f"assert dir(tools.{name})" for name in setup.openapi or setup.servers)
            if (waited := await client.call_tool(_EXECUTE, {"code": wait})).is_error:
                raise ExperimentError(f"An upstream did not start: {waited.content}")
            yield await Host.of([client])
