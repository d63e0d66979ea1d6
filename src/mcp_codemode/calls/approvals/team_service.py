"""A gateway's side of a team's approvals: it posts a question for the console, tells the webhook, and waits."""

import asyncio
import logging
import time
from contextlib import suppress

import anyio

from mcp_codemode.calls.approvals.notification import notify
from mcp_codemode.calls.approvals.question import GivenAnswer, Question, QuestionUnseen
from mcp_codemode.calls.approvals.store import RENEW_SECONDS
from mcp_codemode.calls.approvals.team_store import TeamApprovalStore, TeamQuestion
from mcp_codemode.common.callers import Identity
from mcp_codemode.common.errors import StoreError
from mcp_codemode.config.models import Http
from mcp_codemode.config.team import can_ask_second_person

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2


class TeamApprovalService:
    """Asks on the team's console, for all of a gateway's runs."""

    def __init__(self, store: TeamApprovalStore, settings: Http, configs: list[str]) -> None:
        self.store = store
        self.page_url = f"{settings.public_url}/console/approvals"
        self._notifications: set[asyncio.Task[None]] = set()
        self.adopt(settings, configs)

    def adopt(self, settings: Http, configs: list[str]) -> None:
        self.configs = configs
        self.has_approvers = can_ask_second_person(settings)
        self._notify_url = settings.notify_url

    async def ask(self, question: Question, caller: Identity, *, notifies: bool, unseen_seconds: float) -> GivenAnswer:
        """Post a question and wait for its answer. Cancelling withdraws the question.

        Raises `QuestionUnseen` after `unseen_seconds`, or `StoreError` if it cannot be posted.
        """
        try:
            await self.store.post(question, self.configs)
            if notifies:
                self._notify(question, caller)
            given = await self._wait(question, show_by=time.time() + unseen_seconds)
            if given.answer == "always":
                for tool, server in question.servers.items():
                    await self.store.allow(question.caller, tool, server)
            return given
        finally:
            with anyio.CancelScope(shield=True), suppress(StoreError):
                await self.store.withdraw(question.id)

    async def is_always_allowed(self, caller: str, tool: str, server: str) -> bool:
        try:
            return await self.store.is_allowed(caller, tool, server)
        except StoreError as error:
            logger.warning("The tools that are always allowed cannot be read: %s", error)
            return False

    async def _wait(self, question: Question, show_by: float) -> GivenAnswer:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            state = await self._keep_open(question)
            if state and state.answer:
                return GivenAnswer(state.answer, Identity(state.answered_by, display_name=state.answered_by_name))
            if state and not state.is_shown and time.time() >= show_by:
                raise QuestionUnseen

    async def _keep_open(self, question: Question) -> TeamQuestion | None:
        """Return a question's state, or None while the store is away. One that a failover has lost is posted again."""
        with suppress(StoreError):
            state = await self.store.state(question.id)
            if state is None:
                await self.store.post(question, self.configs)
            elif abs(time.time() - state.renewed) >= RENEW_SECONDS:
                await self.store.renew(question.id)
            return state
        return None

    def _notify(self, question: Question, caller: Identity) -> None:
        if self._notify_url:
            link = f"{self.page_url}#question-{question.id}"
            task = asyncio.create_task(notify(self._notify_url, question, caller, link))
            self._notifications.add(task)
            task.add_done_callback(self._notifications.discard)
