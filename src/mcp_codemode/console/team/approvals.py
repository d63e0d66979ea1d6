"""The team's questions and allowances, as one visitor may see and answer them."""

from starlette.exceptions import HTTPException

from mcp_codemode.calls.approvals.question import Answer, Question
from mcp_codemode.calls.approvals.store import Allowance
from mcp_codemode.calls.approvals.team_service import TeamApprovalService
from mcp_codemode.calls.approvals.team_store import TeamQuestion
from mcp_codemode.console.team.viewer import Viewer


class ViewerApprovals:
    """A `ConsoleApprovals` for one visitor. A question that they may not see is, to them, one that does not exist."""

    def __init__(self, service: TeamApprovalService, viewer: Viewer) -> None:
        self._store = service.store
        self._configs = set(service.configs)
        self._viewer = viewer

    async def waiting_runs(self) -> dict[str, str]:
        return {question_id: state.run_id for question_id, state in (await self._visible()).items()}

    async def open_questions(self) -> list[Question]:
        questions = []
        for question_id, state in (await self._visible()).items():
            question = await self._store.read(question_id, state)
            if question:
                questions.append(question)
        return questions

    async def answer(self, question_id: str, digest: str, answer: Answer) -> bool:
        state = (await self._visible()).get(question_id)
        if state is None:
            return False
        if answer not in self._viewer.answers_for(state.caller, needs_second_person=state.needs_second_person):
            raise HTTPException(403, "You may not give that answer to this question. Nothing was approved.")
        return await self._store.answer(question_id, digest, answer, by=self._viewer.identity)

    async def allowances(self) -> list[Allowance]:
        stored = [allowance for allowance in await self._store.allowances() if self._viewer.may_see(allowance.caller)]
        return [Allowance("", allowance.caller, allowance.tool, allowance.since) for allowance in stored]

    async def take_back(self, config: str, caller: str, tool: str) -> None:
        if self._viewer.may_see(caller):
            await self._store.take_back(caller, tool)

    async def note_open_tab(self) -> None:
        for question_id, state in (await self._visible()).items():
            if not state.is_shown:
                await self._store.note_shown(question_id)

    async def sweep(self) -> None:
        """Do nothing, since a gateway sweeps whenever it posts a question."""

    async def _visible(self) -> dict[str, TeamQuestion]:
        visible = {}
        for question_id, state in (await self._store.open_questions()).items():
            is_for_this_gateway = not self._configs.isdisjoint(state.configs)
            may_see = self._viewer.may_see_question(state.caller, needs_second_person=state.needs_second_person)
            if is_for_this_gateway and may_see:
                visible[question_id] = state
        return visible
