"""`runs ID --approve` and `runs ID --deny`: answer the question that a run is waiting on."""

import asyncio
import json
import sys

from mcp_codemode.calls.approvals.hidden_characters import escaped
from mcp_codemode.calls.approvals.question import Answer, Question
from mcp_codemode.calls.approvals.store import ApprovalStore, store_path
from mcp_codemode.common import jsonio
from mcp_codemode.common.budgets import count
from mcp_codemode.common.errors import CodemodeError, ConfigError

_TYPED_ANSWERS: dict[str, Answer] = {"y": "once", "yes": "once", "r": "run", "run": "run", "n": "no", "no": "no"}


def answer_run(run_id: str, *, approve: bool, yes: bool, as_json: bool) -> int:
    """Return 1 if the user, having seen the calls, denies them after all."""
    question = asyncio.run(_open_question(run_id))
    calls = count(len(question.calls), "call")
    answer: Answer = "no"
    if approve:
        lines = [f"Run {run_id} waits to send {calls}:"]
        lines += [f"  {tool} {jsonio.one_line(arguments)}" for tool, arguments in question.calls]
        print(escaped("\n".join(lines)), file=sys.stderr if as_json else sys.stdout, flush=True)
        answer = "once" if yes else _ask_in_terminal(question)
    asyncio.run(_store_answer(question, answer))

    verb = "Denied" if answer == "no" else "Approved"
    message = f"{verb} {calls} of run {run_id}."
    print(json.dumps({"id": run_id, "answer": answer, "message": message}) if as_json else message)
    return 1 if approve and answer == "no" else 0


def _ask_in_terminal(question: Question) -> Answer:
    if not (sys.stdin and sys.stdin.isatty()):
        raise ConfigError("Nothing was approved: --approve needs a terminal to ask in, or --yes.")
    tools = escaped(", ".join(question.tools))
    prompt = f"Allow? y: yes, n: no, r: yes, and {tools} for the rest of the run [y/n/r] "
    print(prompt, end="", file=sys.stderr, flush=True)
    typed = sys.stdin.readline().strip().lower()
    if typed not in _TYPED_ANSWERS:
        raise CodemodeError(f"No answer was given, so run {question.run_id} still waits.")
    return _TYPED_ANSWERS[typed]


async def _open_question(run_id: str) -> Question:
    async with ApprovalStore() as store:
        questions = await store.open_questions()
    for question in questions:
        if question.run_id == run_id:
            return question
    others = ", ".join(question.run_id for question in questions)
    elsewhere = f"These are: {escaped(others)}." if others else f"No question is open in {store_path().parent}."
    raise CodemodeError(
        f"Run {run_id!r} is not waiting for an answer. {elsewhere} "
        "One that needs a second person is answered only on the team's console."
    )


async def _store_answer(question: Question, answer: Answer) -> None:
    async with ApprovalStore() as store:
        if not await store.answer(question.id, question.digest, answer):
            raise CodemodeError("This answer came too late: the question was answered elsewhere, or has expired.")
