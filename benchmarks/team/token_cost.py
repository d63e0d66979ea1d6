"""What a sign-in adds to a run: a JWT on a team's gateway, against a static token on a gateway with no team."""

import statistics
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from mcp import Client

from benchmarks.speed.harness import interleaved, spread
from benchmarks.tables import row
from benchmarks.team.gateway import deployed
from tests.lab import body, execute
from tests.redis_server import RedisServer
from tests.team.deployment import PROGRAM_TOKEN

MAX_ADDED_MS = 1
PAUSES = {"back to back": 0, "50 ms apart": 0.05}
NO_TEAM = {
    "publicUrl": None,
    "oidc": None,
    "encryptionKey": None,
    "groups": {},
    "callers": {"ci": {"token": PROGRAM_TOKEN}},
}


async def _run(host: Client) -> None:
    reply = await execute(host, "len((await tools.own.recall())['texts'])")
    assert body(reply) == "0", reply


async def _start(stack: AsyncExitStack, store: str, caller: str, http: dict[str, object]) -> Client:
    """Start a gateway with a store of its own, and connect a host to it."""
    settings = {}
    if store == "Redis":
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings["store"] = stack.enter_context(RedisServer(folder)).url
    deployment = stack.enter_context(deployed({}, http=http, **settings))
    deployment.issuer.set_groups("member", ["eng"])
    return await stack.enter_async_context(deployment.host(caller))


async def measure(rounds: int) -> bool:
    row("Store", "Runs", "Static token, ms", "JWT, ms", "Added, ms", f"Under {MAX_ADDED_MS} ms", header=True)
    verdicts = []
    for store in ("SQLite", "Redis"):
        async with AsyncExitStack() as stack:
            hosts = [await _start(stack, store, "ci", NO_TEAM), await _start(stack, store, "member", {})]
            trials = [partial(_run, host) for host in hosts]
            for name, pause in PAUSES.items():
                static, signed_in = await interleaved(trials, rounds, pause=pause, warm_up=20)
                added = statistics.median(signed_in) - statistics.median(static)
                holds = added < MAX_ADDED_MS
                verdicts.append(holds)
                row(store, name, spread(static), spread(signed_in), f"{added:.2f}", "yes" if holds else "NO")
    return all(verdicts)
