"""A gateway for many callers, and their ordinary work."""

import asyncio
import itertools
import json
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
import psutil
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from benchmarks.speed.harness import scratch_config

RUNS_PER_SECOND = 25
"""Far below what the gateway can do, so that the quiet figure has no queueing in it."""


class Load:
    """Each run has a number of its own, which must come back from the sandbox and from the upstream."""

    def __init__(self) -> None:
        self.errors: list[str] = []
        self.crossed: list[str] = []
        self.runs = 0
        self._numbers = itertools.count(0, 2)

    async def apply(self, clients: Sequence[Client], each: int) -> list[float]:
        """All the clients at once, each making its runs in turn. Gives every run's time in milliseconds."""

        async def caller(client: Client) -> list[float]:
            return [await self._run(client) for _ in range(each)]

        return [ms for times in await asyncio.gather(*map(caller, clients)) for ms in times]

    async def apply_during(self, clients: Sequence[Client], other_work: Awaitable[object]) -> list[float]:
        """The same while `other_work` lasts. Runs come on a schedule, so a stall delays all that fall in it."""
        ended = asyncio.ensure_future(other_work)
        runs = []
        for client in itertools.cycle(clients):
            runs.append(asyncio.create_task(self._run(client)))
            await asyncio.wait([ended], timeout=1 / RUNS_PER_SECOND)
            if ended.done():
                break
        await ended
        return await asyncio.gather(*runs)

    async def _run(self, client: Client) -> float:
        number, started = next(self._numbers), time.perf_counter()
        self.runs += 1
        try:
            result = await client.call_tool("execute_code", {"code": f"print({number})\ntools.up.step({number})['n']"})
        except MCPError as error:
            self.errors.append(str(error))
        else:
            text = "".join(block.text for block in result.content if block.type == "text")
            if result.is_error:
                self.errors.append(text)
            elif text.splitlines()[:-1] != [str(number), str(number + 1)]:
                self.crossed.append(f"run {number} got {text!r}")
        return (time.perf_counter() - started) * 1000


@contextmanager
def serving(tokens: Sequence[str]) -> Iterator[tuple[psutil.Process, str]]:
    callers = {f"caller{n}": {"token": token} for n, token in enumerate(tokens)}
    with scratch_config(http={"callers": callers}, search={"backend": "keyword"}) as config:
        unruly = {
            "command": sys.executable,
            "args": [str(Path(__file__).with_name("upstream.py"))],
            "env": {"API_KEY": secrets.token_urlsafe(24)},
            "callSeconds": 5,
        }
        data = json.loads(config.read_text())
        data["mcpServers"] |= {"heavy": unruly, "deaf": unruly | {"include": ["ping"]}}
        for server in data["mcpServers"].values():
            server["shared"] = True
        config.write_text(json.dumps(data))
        command = [sys.executable, "-m", "mcp_codemode", "serve", "--http", "--port", "0", "--config", str(config)]
        variables = {**os.environ, "MCP_CODEMODE_STATE_DIR": str(config.parent)}
        with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr
            try:
                while not (line := process.stderr.readline()).startswith("Serving"):
                    sys.stderr.write(line or sys.exit("The gateway did not start."))
                threading.Thread(target=sys.stderr.writelines, args=(process.stderr,), daemon=True).start()
                yield psutil.Process(process.pid), line.split()[-1]
            finally:
                process.terminate()


@asynccontextmanager
async def connected(url: str, tokens: Sequence[str]) -> AsyncIterator[list[Client]]:
    """A client for each token, every other one in the legacy era."""
    async with AsyncExitStack() as stack:
        clients = []
        for token, mode in zip(tokens, itertools.cycle(["auto", "legacy"])):
            http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=120)
            transport = streamable_http_client(url, http_client=await stack.enter_async_context(http))
            clients.append(await stack.enter_async_context(Client(transport, mode=mode)))
        yield clients
