"""What the console's pages work with. All that a page shows or changes goes through this, which knows the visitor."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, get_args

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from mcp_codemode.calls.approvals.question import Answer, Question
from mcp_codemode.calls.approvals.store import Allowance
from mcp_codemode.common.errors import StoreError
from mcp_codemode.common.models import Json
from mcp_codemode.console.rendering import templates
from mcp_codemode.console.run_index import RunIndex
from mcp_codemode.server.control.client import running_gateways


class ConsoleApprovals(Protocol):
    """The questions and allowances that a visitor may see. `ApprovalStore` explains the methods."""

    async def waiting_runs(self) -> dict[str, str]: ...

    async def open_questions(self) -> list[Question]: ...

    async def answer(self, question_id: str, digest: str, answer: Answer) -> bool: ...

    async def allowances(self) -> list[Allowance]: ...

    async def take_back(self, config: str, caller: str, tool: str) -> None: ...

    async def note_open_tab(self) -> None: ...

    async def sweep(self) -> None: ...


class ShownGateway(Protocol):
    """A gateway on the Servers page. `RunningGateway` explains the methods."""

    @property
    def pid(self) -> int: ...

    @property
    def config(self) -> Path: ...

    @property
    def started(self) -> float: ...

    async def servers(self) -> list[Json]: ...

    async def search(self, query: str) -> str: ...


class ConsoleState:
    """The stores that the pages read, and what is known of the tabs. This class is for the local user, who sees all."""

    static_path = "/static"
    poll_seconds = 0.2
    """How often a tab's long poll looks for new questions."""

    def __init__(self, home: str, runs: RunIndex, approvals: ConsoleApprovals) -> None:
        self.home = home
        """The path under which all pages lie."""
        self.runs = runs
        self.approvals = approvals
        self.is_closing = False
        self.tab_seen: float | None = None
        """When a tab last polled for questions."""
        self.last_used = time.monotonic()
        """When the user last went to a page, or a question last waited."""

    def gateways(self) -> Sequence[ShownGateway]:
        return running_gateways()

    def answers_for(self, question: Question) -> Sequence[Answer]:
        """Return the answers that the visitor may give."""
        return get_args(Answer)

    async def waiting_runs(self) -> list[str]:
        """The run id of each open question. If their store fails, only the Approvals page shows an error."""
        with suppress(StoreError):
            return list((await self.approvals.waiting_runs()).values())
        return []

    async def render(self, request: Request, template: str, status_code: int = 200, **values: Any) -> Response:
        if request.headers.get("sec-fetch-mode") != "cors":  # A page's automatic refreshes do not count as use.
            self.last_used = time.monotonic()
        shared = {"home": self.home, "static": self.static_path, "waiting": await self.waiting_runs()}
        return templates.TemplateResponse(
            request, template, shared | await self._visitor_values() | values, status_code
        )

    def redirect(self, page: str) -> Response:
        return RedirectResponse(f"{self.home}/{page}", 303)

    async def revoke(
        self, request: Request, change: Callable[[], Awaitable[None]], fields: dict[str, str], done_page: str
    ) -> Response:
        """Make a change that takes access away, and go to `done_page`. Posting `fields` again must repeat it."""
        await change()
        return self.redirect(done_page)

    async def _visitor_values(self) -> dict[str, Any]:
        """`viewer` is who has signed in to a team's console, and `names` has the names to show for callers."""
        return {"viewer": None, "names": {}}


def console_of(request: Request) -> ConsoleState:
    console: ConsoleState = request.scope["console"]
    return console
