"""The questions and allowances of a team's callers, in the store that replicas share. Any replica can take an answer.

As in the local store, a question is open while it has no answer, has not expired, and its gateway keeps renewing it.
Who may see or answer one is for the console to check.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from mcp_codemode.calls.approvals.question import Answer, Question, read_question
from mcp_codemode.calls.approvals.store import QUIET_SECONDS
from mcp_codemode.common import jsonio
from mcp_codemode.common.callers import Identity
from mcp_codemode.store.team.base import TeamRow, TeamStore, TeamTable

_TEXTS = "question-texts"


class TeamQuestion(TeamRow, frozen=True, kw_only=True):
    """The state of a question. Its calls are stored apart, as `Question.text`. Stored by field name."""

    run_id: str
    caller: str
    configs: list[str]
    """The identities of the gateway's config. Another gateway on the same store does not show the question."""
    needs_second_person: bool
    digest: str
    asked: float
    expires: float
    renewed: float
    is_shown: bool = False
    answer: Answer | None = None
    answered_by: str = ""
    answered_by_name: str = ""

    @property
    def is_open(self) -> bool:
        now = time.time()
        return self.answer is None and now < self.expires and now < self.renewed + QUIET_SECONDS


class TeamAllowance(TeamRow, frozen=True, kw_only=True):
    """A tool that a caller has allowed for good. Stored by field name."""

    caller: str
    tool: str
    server: str
    """The identity of the tool's server. The allowance holds for no other of the same name."""
    since: float


class TeamApprovalStore:
    """Every method may raise `StoreError`."""

    def __init__(self, store: TeamStore) -> None:
        self._store = store
        self._questions = TeamTable(store, "questions", TeamQuestion)
        self._allowances = TeamTable(store, "allowances", TeamAllowance)

    async def post(self, question: Question, configs: list[str]) -> None:
        await self._sweep()
        now = time.time()
        state = TeamQuestion(
            run_id=question.run_id,
            caller=question.caller,
            configs=configs,
            needs_second_person=question.needs_second_person,
            digest=question.digest,
            asked=now,
            expires=question.expires,
            renewed=now,
        )
        # The state goes first, so that no text is ever left without one for `_sweep` to find.
        await self._questions.put(question.id, state)
        await self._store.put(_TEXTS, question.id, question.text)

    async def state(self, question_id: str) -> TeamQuestion | None:
        return await self._questions.get(question_id)

    async def renew(self, question_id: str) -> None:
        await self._change(question_id, lambda state: replace(state, renewed=time.time()))

    async def note_shown(self, question_id: str) -> None:
        await self._change(question_id, lambda state: replace(state, is_shown=True))

    async def withdraw(self, question_id: str) -> None:
        await self._store.put(_TEXTS, question_id, None)
        await self._questions.put(question_id, None)

    async def open_questions(self) -> dict[str, TeamQuestion]:
        """Return the open questions by id, oldest first."""
        states = await self._questions.all()
        oldest_first = sorted(states, key=lambda question_id: states[question_id].asked)
        return {question_id: states[question_id] for question_id in oldest_first if states[question_id].is_open}

    async def read(self, question_id: str, state: TeamQuestion) -> Question | None:
        """Return a question with its calls, or None if those are gone or damaged."""
        (text,) = await self._store.get(_TEXTS, [question_id])
        with suppress(ValueError, TypeError):
            return replace(read_question(text or b""), needs_second_person=state.needs_second_person)
        return None

    async def answer(self, question_id: str, digest: str, answer: Answer, by: Identity) -> bool:
        """Record an answer to the calls with this digest. Return False if no such question is open."""
        was_open = False

        def change(state: TeamQuestion) -> TeamQuestion:
            nonlocal was_open
            was_open = state.is_open and state.digest == digest
            if not was_open:
                return state
            return replace(state, answer=answer, answered_by=by.name, answered_by_name=by.display_name)

        changed = await self._change(question_id, change)
        return changed is not None and was_open

    async def allow(self, caller: str, tool: str, server: str) -> None:
        allowance = TeamAllowance(caller=caller, tool=tool, server=server, since=time.time())
        await self._allowances.put(_allowance_key(caller, tool), allowance)

    async def is_allowed(self, caller: str, tool: str, server: str) -> bool:
        allowance = await self._allowances.get(_allowance_key(caller, tool))
        return allowance is not None and allowance.server == server

    async def allowances(self) -> list[TeamAllowance]:
        return sorted((await self._allowances.all()).values(), key=lambda allowance: (allowance.tool, allowance.since))

    async def take_back(self, caller: str, tool: str) -> None:
        await self._allowances.put(_allowance_key(caller, tool), None)

    async def take_back_all(self, caller: str) -> None:
        for allowance in await self.allowances():
            if allowance.caller == caller:
                await self.take_back(caller, allowance.tool)

    async def _change(self, question_id: str, change: Callable[[TeamQuestion], TeamQuestion]) -> TeamQuestion | None:
        return await self._questions.update(question_id, lambda state: None if state is None else change(state))

    async def _sweep(self) -> None:
        """Delete the questions that dead gateways left."""
        for question_id, state in (await self._questions.all()).items():
            if state.expires < time.time() - QUIET_SECONDS:
                await self.withdraw(question_id)


def _allowance_key(caller: str, tool: str) -> str:
    return jsonio.dumps([caller, tool]).decode()
