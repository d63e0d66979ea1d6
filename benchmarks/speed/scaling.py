"""The gateway against itself: whether calls overlap, and what a large catalog and the safety features cost."""

import json
import sys
import time

from benchmarks.speed import work
from benchmarks.speed.harness import interleaved, launch, launch_ours, ratio, row, scratch_config, scripted, spread


async def measure(rounds: int) -> bool:
    held = []

    def report(name: str, times: list[list[float]], mark: float) -> None:
        held.append(ratio(*times) < mark)
        row(name, *map(spread, times), f"{ratio(*times):.2f}", mark)

    row("A against B", "A, ms", "B, ms", "A / B", "Mark", header=True)
    keyword = {"backend": "keyword"}  # Embedding 5,000 tools, once, would share the processors with the runs.
    with scratch_config(6, search=keyword) as small, scratch_config(4996, search=keyword) as large:
        small.write_text(small.read_text().replace('"maxConcurrency": 1000', '"maxConcurrency": 100'))
        async with launch_ours(small) as ours:
            trials = [scripted(ours, task) for task in (work.WAITS, work.gather("One wait", "wait", 1))]
            report("100 gathered calls of 50 ms against one", await interleaved(trials, rounds), 4)
            async with launch_ours(large) as crowded:
                trials = [scripted(client, work.ONE) for client in (crowded, ours)]
                report("One call with 5,000 tools against 10", await interleaved(trials, rounds * 5), 1.15)
            async with launch_ours(small, "benchmarks.speed.stripped") as stripped:
                for task in (work.CHAIN, work.LARGE, work.LARGE_TEXT):
                    times = await interleaved([scripted(ours, task), scripted(stripped, task)], rounds * 3)
                    report(f"{task.name}, with repair, pre-flight, learning and recording against without", times, 1.15)

        # An empty cache, so the sandbox must be compiled, and an upstream that takes five seconds to start.
        config = json.loads(small.read_text())
        config["mcpServers"]["up"]["args"][:0] = [
            "-c",
            "import runpy, sys, time; time.sleep(5); del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')",
        ]
        small.write_text(json.dumps(config))
        folders = dict.fromkeys(("MCP_CODEMODE_CACHE_DIR", "MCP_CODEMODE_STATE_DIR"), str(small.parent))
        started = time.perf_counter()
        async with launch(sys.executable, "-m", "mcp_codemode", "serve", "--config", small, **folders) as cold:
            handshake = time.perf_counter() - started
            await scripted(cold, work.ONE)()
            answer = time.perf_counter() - started
        held.append(handshake < 5)
        name = "First launch with a 5 s upstream: the handshake against the first answer"
        row(name, f"{handshake * 1000:,.0f}", f"{answer * 1000:,.0f}", f"{handshake / answer:.2f}", "A under 5 s")
    return all(held)
