"""One signed-in caller, who checks that every answer is their own."""

import asyncio
import itertools
import random
import secrets
import time
from dataclasses import dataclass, field

from mcp import Client, MCPError

from tests.team.deployment import Deployment, value_of
from tests.team.stdio_server import sha256

ACTIVE_PAUSE_SECONDS = 1
QUIET_PAUSE_SECONDS = 30

# A caller's own secret is masked in results, so the server gives its digest.
_ACTIVE_SCRIPT = """
texts = (await tools.own.remember(text={mark!r}))["texts"]
server = await tools.own.whoami()
authors = sorted({{text.partition(":")[0] for text in texts}})
[texts[-1], authors, server["sha256"], server["pid"]]
"""
_QUIET_SCRIPT = """
try:
    answer = await tools.own.whoami()
except ToolError as error:
    answer = str(error)
[{mark!r}, answer]
"""


@dataclass
class Findings:
    """What all the callers have seen."""

    runs: int = 0
    errors: list[str] = field(default_factory=list)
    crossed: list[str] = field(default_factory=list)
    owners: dict[int, str] = field(default_factory=dict)
    """The first caller that each server process answered, by its process ID."""


class Person:
    """An active person has entered a secret, and so has a server. A quiet one's calls must be refused unsent."""

    def __init__(self, deployment: Deployment, name: str, findings: Findings) -> None:
        self.name = name
        self._deployment = deployment
        self._findings = findings
        self._secret: str | None = None
        self._numbers = itertools.count()
        deployment.issuer.set_groups(name, ["eng"])

    async def enter_secret(self) -> None:
        """Sign in to the console at the issuer, and fill in the Accounts page."""
        self._secret = secrets.token_urlsafe(24)
        async with self._deployment.visitor(self.name) as visitor:
            await visitor.store("own", "TOKEN", self._secret)

    async def work(self, host: Client, seconds: float) -> None:
        """Run at least once. The first wait is random, so that the callers are not in step."""
        deadline = time.monotonic() + seconds
        pause = ACTIVE_PAUSE_SECONDS if self._secret else QUIET_PAUSE_SECONDS
        await asyncio.sleep(random.uniform(0, min(pause, seconds)))
        await self.run(host)
        while time.monotonic() + pause < deadline:
            await asyncio.sleep(pause)
            await self.run(host)

    async def run(self, host: Client) -> None:
        mark = f"{self.name}:{next(self._numbers)}"
        script = _ACTIVE_SCRIPT if self._secret else _QUIET_SCRIPT
        self._findings.runs += 1
        try:
            result = await host.call_tool("execute_code", {"code": script.format(mark=mark)})
        except MCPError as error:
            self._findings.errors.append(f"{mark}: {error}")
            return
        reply = result.content[0].text
        if result.is_error:
            self._findings.errors.append(f"{mark}: {reply}")
        elif not self._is_own(value_of(reply), mark):
            self._findings.crossed.append(f"{mark} got {reply}")

    def _is_own(self, value: list, mark: str) -> bool:
        if self._secret is None:
            own_link = f"for={self._deployment.person_id(self.name)}"
            return value[0] == mark and own_link in value[1]
        *answers, pid = value
        owner = self._findings.owners.setdefault(pid, self.name)
        return owner == self.name and answers == [mark, [self.name], sha256(self._secret)]
