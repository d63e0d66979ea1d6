"""What the pages work with during one request to the team's console."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mcp_codemode.calls.approvals.question import Answer, Question
from mcp_codemode.common.errors import StoreError, UnconfirmedChange
from mcp_codemode.console.state import ConsoleState, ShownGateway, console_of
from mcp_codemode.console.team.approvals import ViewerApprovals
from mcp_codemode.console.team.runs import TeamRuns, ViewerRuns
from mcp_codemode.console.team.sessions import ConsoleSessions
from mcp_codemode.console.team.sign_in import STATIC_PATH, unconfirmed_page
from mcp_codemode.console.team.viewer import Viewer
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs.callers import CallerState
from mcp_codemode.server.control.overview import GatewayOverview
from mcp_codemode.server.http import CONSOLE_PATH


class _ThisGateway(GatewayOverview):
    """The one gateway on a team's Servers page."""

    def __init__(self, runtime: GatewayRuntime) -> None:
        super().__init__(runtime)
        self.pid = os.getpid()
        self.config = runtime.config.path or Path()
        self.started = psutil.Process().create_time()


class TeamConsoleState(ConsoleState):
    """The stores as one visitor may see them."""

    static_path = STATIC_PATH
    poll_seconds = 1  # Every open tab in the company polls.

    def __init__(
        self, runtime: GatewayRuntime, runs: TeamRuns, sessions: ConsoleSessions, viewer: Viewer, caller: CallerState
    ) -> None:
        assert runtime.team and runtime.team_approvals
        approvals = ViewerApprovals(runtime.team_approvals, viewer)
        super().__init__(CONSOLE_PATH, ViewerRuns(runs, runtime, viewer, caller), approvals)
        self.runtime = runtime
        self.team = runtime.team
        self.sessions = sessions
        self.viewer = viewer
        self.caller = caller

    def require_admin(self) -> None:
        if not self.viewer.is_admin:
            raise HTTPException(403, "This page is for the gateway's admins.")

    def gateways(self) -> Sequence[ShownGateway]:
        self.require_admin()
        return [_ThisGateway(self.runtime)]

    def answers_for(self, question: Question) -> Sequence[Answer]:
        return self.viewer.answers_for(question.caller, needs_second_person=question.needs_second_person)

    async def revoke(
        self, request: Request, change: Callable[[], Awaitable[None]], fields: dict[str, str], done_page: str
    ) -> Response:
        """The change is reported as done only once a failover of the store can no longer undo it."""
        try:
            async with self.team.store.confirming():
                await change()
        except UnconfirmedChange as error:
            return unconfirmed_page(request, error, request.scope["path"], fields)
        return self.redirect(done_page)

    async def _visitor_values(self) -> dict[str, Any]:
        names = {}
        if self.viewer.is_admin or self.viewer.is_approver:
            with suppress(StoreError):
                names = {name: person.display_name for name, person in (await self.team.people.all()).items()}
        names[self.viewer.name] = self.viewer.identity.display_name
        return {"viewer": self.viewer, "names": names}


def team_console_of(request: Request) -> TeamConsoleState:
    console = console_of(request)
    assert isinstance(console, TeamConsoleState)
    return console
