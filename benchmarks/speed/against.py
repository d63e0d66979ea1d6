"""This checkout beside another: `python -m benchmarks.speed.against OTHER`. Both need their sandbox built."""

import argparse
import asyncio
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from mcp import Client

from benchmarks.speed import work
from benchmarks.speed.harness import HERE, interleaved, launch, ratio, scratch_config, scripted, spread
from benchmarks.tables import row

MAX_RATIO = 1.05
# With no pause, what a worker does between runs counts too.
CASES = [(work.ONE, 0.05), (work.ONE, 0), (work.CHAIN, 0.05), (work.LARGE, 0.05)]


def launch_checkout(root: Path, config: Path, **variables: str) -> Client:
    path = os.pathsep.join(str(root / part) for part in ("src", "sandbox", "stubgen"))
    command = (sys.executable, "-m", "mcp_codemode", "serve", "--config", config)
    return launch(*command, PYTHONPATH=path, MCP_CODEMODE_STATE_DIR=str(config.parent), **variables)


async def measure(other: Path, rounds: int) -> bool:
    async with AsyncExitStack() as stack:
        clients = []
        for root in (HERE.parent.parent, other.resolve()):
            config = stack.enter_context(scratch_config(search={"backend": "keyword"}))
            clients.append(await stack.enter_async_context(launch_checkout(root, config)))
        row("Work, ms", "This checkout", "The other", "Ratio", header=True)
        ratios = []
        for each, pause in CASES:
            ours, theirs = await interleaved([scripted(client, each) for client in clients], rounds, pause=pause)
            ratios.append(ratio(ours, theirs))
            row(
                each.name if pause else f"{each.name}, with no pause", spread(ours), spread(theirs), f"{ratios[-1]:.2f}"
            )
    return max(ratios) <= MAX_RATIO


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Exits 1 if this checkout is more than 5% slower at anything.")
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=101)
    options = parser.parse_args()
    sys.exit(0 if asyncio.run(measure(options.other, options.rounds)) else "A target was missed.")
