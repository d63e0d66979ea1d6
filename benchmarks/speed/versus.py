"""Our time beside FastMCP's fastest code mode, and beside direct calls: one upstream, one client, all on stdio."""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from mcp import Client

from benchmarks.peer import QUIET, fastmcp_python
from benchmarks.speed import work
from benchmarks.speed.harness import (
    HERE,
    check,
    interleaved,
    launch,
    launch_ours,
    ratio,
    row,
    scratch_config,
    scripted,
    spread,
)

MARKS = {work.ONE: 1.0, work.CHAIN: 0.7, work.WAITS: 0.6, work.FAN_OUT: 0.5, work.LARGE: 0.7, work.LARGE_TEXT: 0.7}
LAUNCH_MARK = 0.7


async def measure(rounds: int, kind: str, charts: Path | None) -> bool:
    results: list[tuple[str, float | None, list[list[float]]]] = []

    def report(name: str, mark: float | None, times: list[list[float]]) -> None:
        results.append((name, mark, times))
        row(name, *map(spread, times), f"{ratio(times[0], times[1]):.2f}", mark or "")

    row("Work", "Ours, ms", "FastMCP, ms", "Direct, ms", "Ours / FastMCP", "Mark", header=True)
    with scratch_config(upstream=kind) as config:
        launchers = [
            partial(launch_ours, config),
            partial(launch, fastmcp_python(), HERE / "fastmcp_gateway.py", config, **QUIET),
            partial(launch, sys.executable, HERE / "upstream.py", kind),
        ]
        async with launchers[0]() as ours, launchers[1]() as theirs, launchers[2]() as upstream:

            async def direct(task: work.Work) -> None:
                check(task, await task.direct(upstream))

            for task, mark in MARKS.items():
                trials = [scripted(ours, task), scripted(theirs, task, peer=True), partial(direct, task)]
                report(task.name, mark, await interleaved(trials, rounds * (5 if task is work.ONE else 1)))
                if task is work.ONE:
                    times = [(await interleaved([trial], rounds * 5, pause=0))[0] for trial in trials]
                    report("One call, back to back", None, times)
        trials = [partial(_handshake, launcher) for launcher in launchers]
        report("Launch to handshake", LAUNCH_MARK, await interleaved(trials, max(3, rounds // 3), warm_up=1))

    if charts:
        from benchmarks.charts import bars

        shares = {
            name: [100 * statistics.median(times[n]) / statistics.median(times[1]) for _, _, times in results]
            for n, name in enumerate(("mcp-codemode", "FastMCP", "Direct calls"))
        }
        bars(charts / "speed.svg", "Median time, as a share of FastMCP's", [r[0] for r in results], shares, unit="%")
    return all(ratio(times[0], times[1]) <= mark for _, mark, times in results if mark)


async def _handshake(launcher: Callable[[], Client]) -> float:
    started = time.perf_counter()
    async with launcher():
        return time.perf_counter() - started
