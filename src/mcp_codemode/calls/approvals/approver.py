"""Gets one run's questions to whoever may answer them.

Each question is stored, so that any process of the user can answer it. It is also put directly, where the client has a
form, a terminal or a callback, and on the team's console if there is one. The first answer wins. A question that needs
a second person goes to the team's console alone.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Literal, NoReturn

from msgspec.structs import replace

from mcp_codemode.calls.approvals.question import Ask, GivenAnswer, PendingCall, Question, is_refusal
from mcp_codemode.calls.approvals.service import ApprovalService
from mcp_codemode.calls.approvals.team_service import TeamApprovalService
from mcp_codemode.calls.policy import ApprovalMode
from mcp_codemode.common.callers import CONFIGURED_PREFIX, LOCAL, Identity
from mcp_codemode.common.errors import StoreError
from mcp_codemode.common.secrets import Masker

logger = logging.getLogger(__name__)

Place = Literal["direct", "page", "second person"]
"""Where an answer is expected: in the client that started the run, on the Approvals page, or from an approver."""
Origin = Literal["execute_code", "direct_tool", "run_command", "library"]
"""What started a run. The first two are a host's requests, and a prompt counts as a direct tool."""

UNSEEN_SECONDS = 45
"""How long a direct tool waits for a console tab. Only its reply can say why it waits, and hosts give up at 60."""

_Asking = Coroutine[None, None, GivenAnswer]


@dataclass
class Approver:
    """Knows where one run's questions can be asked, and asks them there."""

    service: ApprovalService
    team: TeamApprovalService | None
    """The team's console, if the gateway has one and the caller can use it."""
    masker: Masker
    caller: Identity
    ask_directly: Ask | None
    origin: Origin
    on_change: Callable[[], None]
    """Called when `waits_on` has changed."""
    waits_on: Place | None = None
    """Where the open question waits, if there is one."""

    @property
    def is_for_host(self) -> bool:
        """Whether a host started the run. If so, `ask_directly` shows the host's form."""
        return self.origin in ("execute_code", "direct_tool")

    def place(self, mode: ApprovalMode, *, needs_second_person: bool) -> Place | None:
        """Where to ask, or None if nobody can be asked."""
        if needs_second_person:
            return "second person" if self.team and self.team.has_approvers else None
        distrusts_form = mode == "page" and self.is_for_host
        if self.ask_directly and not distrusts_form:
            return "direct"
        if mode == "host":
            return None
        if mode == "default" and not self.is_for_host:
            return None
        return "page"

    def may_run_destructive_unasked(self, mode: ApprovalMode) -> bool:
        """Whether a destructive tool runs when nobody can be asked. With `run`, the user gave the script themselves."""
        return mode == "host" or self.origin == "run_command"

    async def always_allowed_by(self, tool: str, server: str) -> Identity | None:
        """Return who has allowed a tool for good, if anyone has."""
        if self.team and await self.team.is_always_allowed(self.caller.name, tool, server):
            return self.caller
        if await self.service.is_always_allowed(self.caller.name, tool, server):
            return Identity(LOCAL)
        return None

    def how_to_answer(self, run_id: str) -> str:
        """Tell the model how the open question can be answered."""
        if self.team is None:
            advice = self.service.how_to_answer(run_id)
        elif self.waits_on == "second person":
            advice = f"It needs a second person: ask the user to have an approver answer at {self.team.page_url}"
        elif self.caller.name.startswith(CONFIGURED_PREFIX):
            advice = f"Ask the user to have an admin answer at {self.team.page_url}"
        else:
            advice = f"Ask the user to answer at {self.team.page_url}"
        if self.waits_on == "direct":
            return f"If they see no question: {advice}"
        return advice

    def waiting_line(self, run_id: str) -> str:
        """Tell the user what a run waits for, when its question is not in their host."""
        if self.team is None:
            return f"Waiting for your approval, on the Approvals page or with `mcp-codemode runs {run_id} --approve`."
        whose = "a second person's approval" if self.waits_on == "second person" else "approval"
        return f"Waiting for {whose}, at {self.team.page_url}"

    async def ask(
        self,
        question: Question,
        mode: ApprovalMode,
        place: Place,
        seconds: float,
        interruption: Callable[[], Coroutine[None, None, NoReturn]] | None,
    ) -> GivenAnswer:
        """Raises `TimeoutError` after `seconds`, `QuestionUnseen`, or the error that asking failed with.

        If `interruption` raises first, the question is withdrawn, and that error is raised.
        """
        askers = [asyncio.ensure_future(asking) for asking in self._ways_to_ask(question, mode, place)]
        if interruption:
            askers.append(asyncio.ensure_future(interruption()))
        self._set_waits_on(place)
        try:
            return await _first_answer(askers, seconds)
        finally:
            self._set_waits_on(None)
            for asker in askers:
                asker.cancel()
            await asyncio.gather(*askers, return_exceptions=True)

    def _ways_to_ask(self, question: Question, mode: ApprovalMode, place: Place) -> list[_Asking]:
        """The first is the way that the user is pointed to. The question can do without the others."""
        masked = self._masked(question)
        unseen_seconds = math.inf
        if mode == "default" and place == "page" and self.origin == "direct_tool":
            unseen_seconds = UNSEEN_SECONDS

        ways = []
        if self.ask_directly and place == "direct":
            # The terminal and the library's callback are the user's own, so they see the real arguments.
            ways.append(self._ask_client(self.ask_directly, masked if self.is_for_host else question))
        if self.team:
            ways.append(self.team.ask(masked, self.caller, notifies=place != "direct", unseen_seconds=unseen_seconds))
            unseen_seconds = math.inf
        if place != "second person":
            ways.append(self._ask_locally(masked, place, unseen_seconds))
        return [ways[0], *(_ignoring_store_error(way, question.run_id) for way in ways[1:])]

    def _masked(self, question: Question) -> Question:
        masker = self.masker
        if question.needs_second_person and masker.parent:
            masker = masker.parent  # Or a caller could hide any text from the approver, by storing it as a secret.
        calls = [PendingCall(call.tool, masker.value(call.arguments)) for call in question.calls]
        return replace(question, calls=calls)

    def _set_waits_on(self, place: Place | None) -> None:
        self.waits_on = place
        self.on_change()

    async def _ask_client(self, ask: Ask, question: Question) -> GivenAnswer:
        return GivenAnswer(await ask(question), self.caller)

    async def _ask_locally(self, question: Question, place: Place, unseen_seconds: float) -> GivenAnswer:
        """Ask through the state folder, where only the user who runs the gateway can answer."""
        answer = await self.service.ask(question, open_page=place == "page", unseen_seconds=unseen_seconds)
        return GivenAnswer(answer, Identity(LOCAL))


async def _ignoring_store_error(asking: _Asking, run_id: str) -> GivenAnswer:
    try:
        return await asking
    except StoreError as error:
        logger.warning("The question of run %s cannot be answered from elsewhere: %s", run_id, error)
        return await asyncio.Future[GivenAnswer]()  # Never done: the first way can still bring an answer.


async def _first_answer(askers: list[asyncio.Task[GivenAnswer]], seconds: float) -> GivenAnswer:
    """If two answers arrive together, a refusal wins."""
    done, _ = await asyncio.wait(askers, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    if not done:
        raise TimeoutError
    answers = [asker.result() for asker in done]
    for given in answers:
        if is_refusal(given.answer):
            return given
    return answers[0]
