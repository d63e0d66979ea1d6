"""The cost of tracing: `python -m benchmarks.speed.tracing [BEFORE]`. BEFORE is a checkout with its sandbox built."""

import argparse
import asyncio
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from benchmarks.speed import work
from benchmarks.speed.against import launch_checkout
from benchmarks.speed.harness import HERE, interleaved, ratio, scratch_config, scripted, spread
from benchmarks.tables import row
from tests.support import accepts, free_port, until

MAX_ON = 1.25
MAX_OFF = 1.02


@contextmanager
def collector(port: int) -> Iterator[None]:
    """Run rotel, which takes the spans and drops them."""
    package = find_spec("rotel")
    if package is None or package.origin is None:
        sys.exit("This needs rotel, which the `bench` extra installs on Linux.")
    command = [str(Path(package.origin).with_name("rotel-agent")), "start", "--exporter", "blackhole"]
    command += ["--otlp-http-endpoint", f"127.0.0.1:{port}", "--otlp-grpc-endpoint", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


async def time_chains(contestants: dict[str, tuple[Path, dict[str, str]]], rounds: int) -> dict[str, list[float]]:
    async with AsyncExitStack() as stack:
        trials = []
        for root, variables in contestants.values():
            config = stack.enter_context(scratch_config(search={"backend": "keyword"}))
            client = await stack.enter_async_context(launch_checkout(root, config, **variables))
            trials.append(scripted(client, work.CHAIN))
        return dict(zip(contestants, await interleaved(trials, rounds), strict=True))


async def measure(before: Path | None, rounds: int, launches: int) -> bool:
    port = free_port()
    here = HERE.parent.parent
    contestants = {"on": (here, {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}), "off": (here, {})}
    comparisons = [("on", "off", MAX_ON)]
    if before:
        contestants["before"] = (before.resolve(), {})
        comparisons += [("on", "before", MAX_ON), ("off", "before", MAX_OFF)]

    # Two launches of the same code can differ by more than the smaller target, so several are pooled.
    times: dict[str, list[float]] = {name: [] for name in contestants}
    with collector(port):
        await until(lambda: accepts(port))
        for _ in range(launches):
            for name, found in (await time_chains(contestants, rounds)).items():
                times[name] += found

    row("A against B", "A, ms", "B, ms", "Ratio of medians", "Ratio of means", "Target", header=True)
    has_held = True
    for a, b, target in comparisons:
        of_medians = ratio(times[a], times[b])
        of_means = statistics.mean(times[a]) / statistics.mean(times[b])  # A median can miss the exports.
        label = f"{a.capitalize()} against {b}"
        row(label, spread(times[a]), spread(times[b]), f"{of_medians:.3f}", f"{of_means:.3f}", target)
        if max(of_medians, of_means) > target:
            has_held = False
    return has_held


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Exits 1 if a target is missed.")
    parser.add_argument("before", type=Path, nargs="?")
    parser.add_argument("--rounds", type=int, default=30, help="timed runs after each launch")
    parser.add_argument("--launches", type=int, default=6)
    options = parser.parse_args()
    sys.exit(0 if asyncio.run(measure(options.before, options.rounds, options.launches)) else "A target was missed.")
