"""Many signed-in callers at once, and the gateway's memory before, during and after their work."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psutil

from benchmarks.callers.load import connected
from benchmarks.memory import megabytes
from benchmarks.tables import row
from benchmarks.team.gateway import deployed
from benchmarks.team.person import Findings, Person
from mcp_codemode.runs.caller_registry import FORGET_SECONDS, SWEEP_SECONDS
from tests.team.deployment import Deployment

MAX_GROWTH = 1.1
"""Memory once the callers are idle, over that at the start."""
IDLE_SECONDS = 10
"""The server's `idleSeconds`."""
REST_SECONDS = IDLE_SECONDS + FORGET_SECONDS + 2 * SWEEP_SECONDS
"""In this time the callers' servers stop, and the callers are dropped."""
STARTUP_SECONDS = 15
"""In this time the gateway lists the server's tools, and starts its spare workers."""
SECOND_ROUND = 0.1
"""How long a second set of callers works, as a share of the first's time."""


def _show_memory(moment: str, deployment: Deployment) -> float:
    """Print and return the memory of the gateway with all its children."""
    gateway = psutil.Process(deployment.process.pid)
    children = gateway.children(recursive=True)
    own = megabytes([gateway], proportional=True)
    others = megabytes(children, proportional=True)
    resident = megabytes([gateway, *children])
    row(moment, 1 + len(children), *(f"{size:,.0f}" for size in (own, others, own + others, resident)))
    return own + others


async def _warm_up(deployment: Deployment, findings: Findings) -> None:
    """One caller does each thing once, so that the gateway has imported its console and loaded its sandbox."""
    person = Person(deployment, "warm-up", findings)
    async with connected(deployment.url, [deployment.token(person.name)] * 2) as hosts:
        await person.run(hosts[0])
        await person.enter_secret()
        await person.run(hosts[1])


@asynccontextmanager
async def _after_work(deployment: Deployment, people: list[Person], active: int, seconds: float) -> AsyncIterator[None]:
    """Sign these people in, and have them work. Their hosts stay connected inside the block."""
    for person in people[:active]:
        await person.enter_secret()
    tokens = [deployment.issuer.signed_in_token(person.name, deployment.url) for person in people]
    async with connected(deployment.url, tokens) as hosts:
        await asyncio.gather(*(person.work(host, seconds) for person, host in zip(people, hosts, strict=True)))
        yield


async def measure(callers: int, active: int, seconds: float) -> bool:
    findings = Findings()
    unit = "MB PSS" if psutil.LINUX else "MB RSS"
    row("When", "Processes", f"Gateway, {unit}", "Its children", "In all", "In all, MB RSS", header=True)
    with deployed({"env": {"TOKEN": "${caller:TOKEN}"}, "idleSeconds": IDLE_SECONDS}) as deployment:
        await asyncio.sleep(STARTUP_SECONDS)
        cold = _show_memory("Cold", deployment)
        await _warm_up(deployment, findings)
        await asyncio.sleep(REST_SECONDS)
        start = _show_memory("Start", deployment)

        people = [Person(deployment, f"person-{number}", findings) for number in range(2 * callers)]
        async with _after_work(deployment, people[:callers], active, seconds):
            _show_memory("Busy", deployment)
            await asyncio.sleep(REST_SECONDS)
            idle = _show_memory("Idle", deployment)
        await asyncio.sleep(REST_SECONDS)
        _show_memory("Disconnected", deployment)

        async with _after_work(deployment, people[callers:], active, seconds * SECOND_ROUND):
            await asyncio.sleep(REST_SECONDS)
            _show_memory("Idle again", deployment)

    served = len(set(findings.owners.values()) - {"warm-up"})
    checks = [
        (f"Errors in {findings.runs:,} runs", len(findings.errors), 0, not findings.errors),
        ("Answers or credentials crossed", len(findings.crossed), 0, not findings.crossed),
        ("Callers with a process of their own, in both rounds", served, 2 * active, served == 2 * active),
        ("Memory when idle, over the start", f"{idle / start:.2f}x", f"{MAX_GROWTH}x", idle <= start * MAX_GROWTH),
    ]
    print()
    row("Check", "Measured", "Target", "Holds", header=True)
    for *cells, holds in checks:
        row(*cells, "yes" if holds else "NO")
    row("Memory when idle, over the cold figure", f"{idle / cold:.2f}x", "", "")
    for problem in [*findings.errors[:3], *findings.crossed[:3]]:
        print(problem, file=sys.stderr)
    return all(holds for *_, holds in checks)
