"""Many callers on one `serve --http`: no error, no answer crossed, flat memory, and nobody starved.

Run it as `python -m benchmarks.callers`. It exits 1 if a check fails.
"""

import argparse
import asyncio
import itertools
import os
import secrets
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress

import httpx2
import psutil
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from benchmarks.speed.harness import row, scratch_config
from mcp_codemode.config.models import Http

FLAT = 1.1
"""Memory at rest after all the runs, over that after a fifth of them."""
STARVED = 5
"""Latency beside the endless loops, over that without them."""
REST_SECONDS = 12
"""Spare workers retire in this time."""
LOOPS = Http().max_runs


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


def workers(gateway: psutil.Process) -> list[psutil.Process]:
    found = []
    for child in gateway.children(recursive=True):
        with suppress(psutil.Error):
            if "codemode_sandbox" in " ".join(child.cmdline()):
                found.append(child)
    return found


def megabytes(processes: Sequence[psutil.Process]) -> float:
    """PSS where the system has it, since the workers share the sandbox's image; otherwise RSS."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total / 1e6


async def at_rest(gateway: psutil.Process) -> tuple[float, float]:
    await asyncio.sleep(REST_SECONDS)
    return megabytes([gateway]), megabytes(workers(gateway))


@asynccontextmanager
async def endless_loops(client: Client, gateway: psutil.Process) -> AsyncIterator[None]:
    """Keep all of one caller's turns spinning, with as many more in its queue."""

    async def spin() -> None:
        while True:
            result = await client.call_tool("execute_code", {"code": "while True: pass"})
            if "limits.runSeconds" not in str(result.content):
                raise RuntimeError(f"An endless loop ended otherwise than by its time limit: {result.content}")

    def processor_seconds() -> dict[int, float]:
        with suppress(psutil.NoSuchProcess):
            return {worker.pid: worker.cpu_times().user for worker in workers(gateway)}
        return {}

    async with asyncio.TaskGroup() as group:
        loops = [group.create_task(spin()) for _ in range(LOOPS * 2)]
        async with asyncio.timeout(60):
            spinning = 0
            while spinning < LOOPS:
                before = processor_seconds()
                await asyncio.sleep(0.5)
                spinning = sum(seconds > before.get(pid, seconds) for pid, seconds in processor_seconds().items())
        yield
        for loop in loops:
            loop.cancel()


async def measure(callers: int, runs: int) -> bool:
    tokens, load, each = [secrets.token_urlsafe(24) for _ in range(callers)], Load(), runs // callers
    with serving(tokens) as (gateway, url):
        async with connected(url, tokens) as clients:
            await load.apply(clients, each // 5)
            early_runs, early = load.runs, await at_rest(gateway)
            await load.apply(clients, each - each // 5)
            late_runs, late = load.runs, await at_rest(gateway)

            greedy, *others = clients
            alone, beside = [], []
            for _ in range(2):  # In turns, so that a noisy moment falls on both alike.
                alone += await load.apply(others, max(1, each // 20))
                async with endless_loops(greedy, gateway):
                    beside += await load.apply(others, max(1, each // 20))

    checks = [
        (f"Errors in {load.runs:,} runs by {callers} callers", len(load.errors), 0, not load.errors),
        ("Answers crossed", len(load.crossed), 0, not load.crossed),
    ]
    unit = f"after {early_runs:,} and {late_runs:,} runs, MB {'PSS' if psutil.LINUX else 'RSS'}"
    pairs = [(f"Gateway {unit}", early[0], late[0], FLAT), (f"Workers {unit}", early[1], late[1], FLAT)]
    for name, which in (("Median", 9), ("95th percentile", 18)):
        without, beside_loops = (statistics.quantiles(times, n=20)[which] for times in (alone, beside))
        pairs.append((f"{name} run without and with {LOOPS} endless loops, ms", without, beside_loops, STARVED))
    checks += [(name, f"{a:,.0f}, {b:,.0f}: {b / a:.2f}x", f"{most}x", b <= a * most) for name, a, b, most in pairs]

    row("Check", "Measured", "At most", "Holds", header=True)
    for *cells, holds in checks:
        row(*cells, "yes" if holds else "NO")
    for problem in [*load.errors[:3], *load.crossed[:3]]:
        print(problem, file=sys.stderr)
    return all(holds for *_, holds in checks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, default=50)
    parser.add_argument("--runs", type=int, default=5000)
    options = parser.parse_args()
    if options.callers < 2 or options.runs < options.callers * 5:
        parser.error("it needs at least two callers, and five runs for each")
    sys.exit(0 if asyncio.run(measure(options.callers, options.runs)) else 1)
