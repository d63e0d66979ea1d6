"""The `warm` command: start everything once, so that the caches are filled."""

import sys
import time
from pathlib import Path

import anyio
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from mcp_codemode.cli import health
from mcp_codemode.cli.lifetime import CONNECT_SECONDS, open_runtime, run_until_signalled
from mcp_codemode.common.budgets import count
from mcp_codemode.common.terminal import unguarded
from mcp_codemode.gateway import GatewayRuntime


def warm(config: Path | None) -> int:
    async def work() -> int:
        async with open_runtime(config, for_http=True) as runtime:
            sandbox = await _warm_with_progress_bars(runtime)
            servers = health.check_servers(runtime)
            for server in servers:
                print(_server_line(server))
            print(f"Sandbox: {sandbox.detail}\nSearch: {runtime.index.status}")
            health.print_destructive_tools(health.destructive_tools(runtime), runtime.config)
        return 0 if health.is_healthy(servers, sandbox) else 1

    return run_until_signalled(work())


async def _warm_with_progress_bars(runtime: GatewayRuntime) -> health.SandboxHealth:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(file=unguarded(sys.stderr)), redirect_stdout=False) as progress:
        bars = {"Sandbox": progress.add_task("Sandbox", total=None)}

        def report(step: str, done: int, total: int | None) -> None:
            if step not in bars:
                bars[step] = progress.add_task(step)
            progress.update(bars[step], completed=done, total=total)

        async def connect_and_index() -> None:
            deadline = time.monotonic() + CONNECT_SECONDS
            names = runtime.upstreams.names
            for done, name in enumerate(names):
                report("Servers", done, len(names))
                await runtime.upstreams.connected([name], deadline - time.monotonic())
                report("Servers", done + 1, len(names))
            await runtime.index.warm(runtime.catalog.current, report)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(connect_and_index)
            sandbox = await health.check_sandbox(runtime)
            report("Sandbox", 1, 1)
    return sandbox


def _server_line(server: health.ServerHealth) -> str:
    state = count(server.tools, "tool") if server.tools or server.state == "ready" else server.state
    if server.cause:
        return f"{server.name}: {state}: {server.cause}"
    return f"{server.name}: {state}"
