"""Holds back the calls that policy asks about, and remembers what the user has answered in one run."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from codemode_sandbox import Clock
from mcp_codemode.calls.approvals import reasons
from mcp_codemode.calls.approvals.approver import Approver, Place
from mcp_codemode.calls.approvals.question import (
    Answer,
    PendingCall,
    Question,
    QuestionUnseen,
    Suggestion,
    Topic,
    is_refusal,
)
from mcp_codemode.calls.policy import ApprovalMode
from mcp_codemode.common.callers import Identity
from mcp_codemode.ledger.run_ledger import RunLedger

logger = logging.getLogger(__name__)

BATCH_SECONDS = 0.03
"""How long a question waits for other calls to join it."""
MAX_BATCH_WAITS = 100
"""The wait is repeated up to this many times, while calls that the script has already made are on their way."""
YESES_BEFORE_SUGGESTION = 2
"""After this many in a row for one tool, the form suggests allowing it for the rest of the run."""
NOES_BEFORE_SUGGESTION = 3
"""After this many in a row, the form suggests refusing the rest."""
ANSWERS_BETWEEN_SUGGESTIONS = 10


class _ServerTool(NamedTuple):
    """What an "always" allows. It does not hold for another server that takes the same name."""

    tool: str
    server: str


@dataclass(frozen=True)
class ApprovalRequest:
    """One call that needs approval."""

    call: PendingCall
    mode: ApprovalMode
    """`policy.approvals`, as it stands at the time of the call."""
    is_required: bool
    """True under `policy.ask`. False for a tool that is only marked destructive."""
    server: str = ""
    """The identity of the tool's server."""
    listed_as: int | None = None
    """The call's number in the dry run that this run resumes."""
    are_more_coming: Callable[[], bool] = lambda: False
    """Whether the script has made other calls that have not yet reached approval."""
    needs_second_person: bool = False
    is_write: bool = False
    """Whether the call can be sent only with a claim in the ledger."""

    @property
    def server_tool(self) -> _ServerTool:
        return _ServerTool(self.call.tool, self.server)


@dataclass(frozen=True)
class Approved:
    """The user has approved the call, now or by an earlier answer."""

    by: Identity
    is_by_second_person: bool = False


@dataclass(frozen=True)
class Waived:
    """Nobody can be asked, and policy lets the call go without approval."""


@dataclass(frozen=True)
class Denied:
    """The call may not be sent."""

    reason: str


class _WritesImpossible(Exception):
    """The run lost its lease while a question about a write was open. The message says why."""


class RunApprovals:
    """One run's questions, which are asked one at a time. The run's clock is paused while a call waits."""

    def __init__(self, run_id: str, approver: Approver, ledger: RunLedger, clock: Clock, seconds: float) -> None:
        """`seconds` is how long the user has for each answer."""
        self._run_id = run_id
        self._approver = approver
        self._ledger = ledger
        self._clock = clock
        self._seconds = seconds
        self._by_tool: dict[str, Approved | Denied] = {}
        """The answers that hold for the rest of the run."""
        self._by_listed_number: dict[int, Approved | Denied] = {}
        """The answers for a dry run's listed calls, which are asked about before they are made."""
        self._yeses_in_a_row: Counter[str] = Counter()
        self._noes_in_a_row: Counter[str] = Counter()
        self._waiting: dict[asyncio.Future[Approved | Denied], ApprovalRequest] = {}
        self._asker: asyncio.Task[None] | None = None

    async def approve_call(self, request: ApprovalRequest) -> Approved | Waived | Denied:
        """Wait for the user's answer on a call. Calls that arrive together share one question."""
        known = self._take_known_answer(request)
        if known:
            return known
        if not self._can_ask(request):
            return await self._decide_without_asking(request)

        answered: asyncio.Future[Approved | Denied] = asyncio.get_running_loop().create_future()
        self._waiting[answered] = request
        if self._asker is None or self._asker.done():
            self._asker = asyncio.create_task(self._ask_about_waiting_calls())
        with self._clock.paused():
            return await answered

    async def approve_once(self, request: ApprovalRequest, topic: Topic) -> Approved | Denied:
        """Ask about something that no earlier answer covers, such as a script's source. A yes covers nothing else."""
        if not self._can_ask(request):
            if request.needs_second_person:
                return Denied(reasons.NO_SECOND_PERSON)
            return Denied(reasons.nobody_to_ask(self._approver))
        with self._clock.paused():
            if self._asker:
                await asyncio.wait([self._asker])
            return await self._ask([request], topic)

    async def approve_listed(self, listed: Mapping[int, ApprovalRequest]) -> set[int]:
        """Ask about a dry run's listed calls, before any is made. Return the numbers of those denied.

        There is one question for the user, and then one for a second person if some calls need that.
        """
        allowed = await self._always_allowed(listed.values())
        denied: set[int] = set()
        for needs_second_person in (False, True):
            asked = {}
            for number, request in listed.items():
                is_covered = request.server_tool in allowed and not request.needs_second_person
                if request.needs_second_person == needs_second_person and not is_covered and self._can_ask(request):
                    asked[number] = request
            if not asked:
                continue
            with self._clock.paused():
                result = await self._ask(list(asked.values()), "calls")
            self._by_listed_number |= dict.fromkeys(asked, result)
            if isinstance(result, Denied):
                denied.update(asked)
        return denied

    async def close(self) -> None:
        """Withdraw the question that is open."""
        if self._asker:
            self._asker.cancel()
            await asyncio.wait([self._asker])

    def _place(self, request: ApprovalRequest) -> Place | None:
        return self._approver.place(request.mode, needs_second_person=request.needs_second_person)

    def _can_ask(self, request: ApprovalRequest) -> bool:
        return self._place(request) is not None

    def _take_known_answer(self, request: ApprovalRequest) -> Approved | Denied | None:
        """An answer for a listed call is used up by that call."""
        obstacle = self._obstacle_to([request])
        if obstacle:
            return Denied(obstacle)
        known = self._by_tool.get(request.call.tool)
        if request.listed_as in self._by_listed_number:
            known = self._by_listed_number.pop(request.listed_as)
        if isinstance(known, Approved) and request.needs_second_person and not known.is_by_second_person:
            return None  # A reload has made policy stricter since that answer.
        return known

    def _obstacle_to(self, requests: Iterable[ApprovalRequest]) -> str | None:
        """Return why one of these calls could not be sent even if it were approved."""
        if any(request.is_write for request in requests):
            return self._ledger.write_obstacle
        return None

    async def _raise_once_writes_are_impossible(self) -> NoReturn:
        raise _WritesImpossible(await self._ledger.wait_for_write_obstacle())

    async def _decide_without_asking(self, request: ApprovalRequest) -> Approved | Waived | Denied:
        approver = self._approver
        if request.needs_second_person:
            return Denied(reasons.NO_SECOND_PERSON)
        if not request.is_required and approver.may_run_destructive_unasked(request.mode):
            return Waived()
        allowed_by = await approver.always_allowed_by(*request.server_tool)
        if allowed_by:
            return Approved(allowed_by)
        return Denied(reasons.nobody_to_ask_about_tool(approver, is_required=request.is_required))

    async def _ask_about_waiting_calls(self) -> None:
        while self._waiting:
            await self._release_answered_calls()
            if not self._waiting:
                return
            await _wait_for_more_calls(next(iter(self._waiting.values())))
            await self._release_answered_calls()
            if not self._waiting:
                return

            batch = self._take_batch()
            result = await self._ask(list(batch.values()), "calls")
            obstacle = self._obstacle_to(batch.values())
            if obstacle and result == Denied(obstacle):
                self._waiting = batch | self._waiting  # The writes are refused next, and any reads asked about again.
                continue
            for answered in batch:
                if not answered.done():
                    answered.set_result(result)

    def _take_batch(self) -> dict[asyncio.Future[Approved | Denied], ApprovalRequest]:
        """Take out the waiting calls that are for the same person as the one that has waited longest."""
        first = next(iter(self._waiting.values()))
        batch = {}
        for answered, request in list(self._waiting.items()):
            if request.needs_second_person == first.needs_second_person:
                batch[answered] = self._waiting.pop(answered)
        return batch

    async def _release_answered_calls(self) -> None:
        """Take out the waiting calls that need no question: those that were cancelled, or that an answer covers."""
        allowed = await self._always_allowed(self._waiting.values())
        for answered, request in list(self._waiting.items()):
            if answered.done():
                del self._waiting[answered]
                continue
            result = self._take_known_answer(request)
            if result is None and request.server_tool in allowed and not request.needs_second_person:
                result = Approved(allowed[request.server_tool])
            if result:
                answered.set_result(result)
                del self._waiting[answered]

    async def _always_allowed(self, requests: Iterable[ApprovalRequest]) -> dict[_ServerTool, Identity]:
        """Return those of the requests' tools that are allowed for good, each with who allowed it."""
        allowed = {}
        for server_tool in {request.server_tool for request in requests}:
            allowed_by = await self._approver.always_allowed_by(*server_tool)
            if allowed_by:
                allowed[server_tool] = allowed_by
        return allowed

    async def _ask(self, requests: list[ApprovalRequest], topic: Topic) -> Approved | Denied:
        """Ask one question. Either all the requests need a second person, or none does."""
        obstacle = self._obstacle_to(requests)
        if obstacle:
            return Denied(obstacle)
        approver = self._approver
        last = requests[-1]
        place = self._place(last)
        if place is None and last.needs_second_person:  # A reload has taken the approvers away.
            return Denied(reasons.NO_SECOND_PERSON)
        place = place or "page"
        question = self._question(requests, topic)
        interruption = None
        if any(request.is_write for request in requests):
            interruption = self._raise_once_writes_are_impossible
        try:
            answer, by = await approver.ask(question, last.mode, place, self._seconds, interruption)
        except _WritesImpossible as error:
            return Denied(str(error))
        except QuestionUnseen:
            return Denied(reasons.unseen(approver))
        except TimeoutError:
            return Denied(reasons.timed_out(approver, place, self._seconds))
        except Exception as error:
            logger.warning("Asking for approval failed: %r", error)
            return Denied(reasons.failed(error))

        result: Approved | Denied = Approved(by, is_by_second_person=last.needs_second_person)
        if is_refusal(answer):
            is_required = any(request.is_required for request in requests)
            result = Denied(reasons.declined(approver, place, is_required=is_required))
        self._remember(question.tools, answer, result)
        return result

    def _question(self, requests: list[ApprovalRequest], topic: Topic) -> Question:
        servers: dict[str, str] = {}
        suggestion = None
        if topic == "calls":
            servers = dict(request.server_tool for request in requests)
            suggestion = self._suggestion(list(servers))
        return Question(
            id=secrets.token_hex(8),
            run_id=self._run_id,
            caller=self._approver.caller.name,
            config=self._approver.service.config,
            calls=[request.call for request in requests],
            expires=time.time() + self._seconds,
            topic=topic,
            needs_second_person=requests[0].needs_second_person,
            suggestion=suggestion,
            servers=servers,
        )

    def _suggestion(self, tools: list[str]) -> Suggestion | None:
        if all(_is_due(self._noes_in_a_row[tool], NOES_BEFORE_SUGGESTION) for tool in tools):
            return "refuse_the_rest"
        if any(_is_due(self._yeses_in_a_row[tool], YESES_BEFORE_SUGGESTION) for tool in tools):
            return "allow_the_rest"
        return None

    def _remember(self, tools: list[str], answer: Answer, result: Approved | Denied) -> None:
        for tool in tools:
            if is_refusal(answer):
                self._noes_in_a_row[tool] += 1
                self._yeses_in_a_row[tool] = 0
            else:
                self._yeses_in_a_row[tool] += 1
                self._noes_in_a_row[tool] = 0
            # An "always" is not kept here. Its store is asked each time, so that the user can take it back.
            if answer in ("run", "never"):
                self._by_tool[tool] = result


def _is_due(answers_in_a_row: int, first_due: int) -> bool:
    return answers_in_a_row % ANSWERS_BETWEEN_SUGGESTIONS == first_due


async def _wait_for_more_calls(first: ApprovalRequest) -> None:
    for _ in range(MAX_BATCH_WAITS):
        is_last_wait = not first.are_more_coming()
        await asyncio.sleep(BATCH_SECONDS)
        if is_last_wait:
            return
