"""The Approvals page, and the long poll by which a tab learns of new questions and shows that it is open."""

import asyncio
import hashlib
import time
from collections import Counter
from typing import get_args
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from mcp_codemode.calls.approvals.question import Answer
from mcp_codemode.calls.approvals.store import RENEW_SECONDS
from mcp_codemode.common.errors import StoreError
from mcp_codemode.console.rendering import form_of
from mcp_codemode.console.state import ConsoleState, console_of

WATCH_SECONDS = 20

_ANSWERS: dict[str, Answer] = {answer: answer for answer in get_args(Answer)}


async def show_approvals(request: Request) -> Response:
    console = console_of(request)
    questions = []
    for question in await console.approvals.open_questions():
        calls_per_tool = Counter(call.tool for call in question.calls)
        questions.append((question, calls_per_tool, console.answers_for(question)))
    allowances = await console.approvals.allowances()
    return await console.render(request, "approvals.html", questions=questions, allowances=allowances)


async def answer_question(request: Request) -> Response:
    console = console_of(request)
    form = await form_of(request)
    answer = _ANSWERS.get(form.get("answer", ""))
    if answer is None:
        raise HTTPException(400, "That is not one of the answers. Nothing was approved.")
    question_id = request.path_params["question"]
    run_id = (await console.approvals.waiting_runs()).get(question_id, "")
    was_open = await console.approvals.answer(question_id, form.get("digest", ""), answer)
    return console.redirect("approvals?" + urlencode({"done": answer if was_open else "late", "run": run_id}))


async def take_back(request: Request) -> Response:
    """Remove an "always" allowance."""
    console = console_of(request)
    key = (await form_of(request)).get("key", "")

    async def change() -> None:
        for allowance in await console.approvals.allowances():
            if allowance.key == key:
                await console.approvals.take_back(allowance.config, allowance.caller, allowance.tool)

    return await console.revoke(request, change, {"key": key}, "approvals?done=taken")


async def watch(request: Request) -> Response:
    """Answer once the approvals differ from the `state` that the tab sent.

    A long poll works in a hidden tab, whose timers browsers slow down.
    """
    console = console_of(request)
    known_state = (await form_of(request)).get("state")
    deadline = time.monotonic() + WATCH_SECONDS
    state = known_state
    waiting = 0
    while state == known_state and time.monotonic() < deadline and not console.is_closing:
        await asyncio.sleep(console.poll_seconds)
        if await request.is_disconnected():
            break
        state, waiting = await _poll(console)
        if waiting:
            console.last_used = time.monotonic()
    return JSONResponse({"state": state, "waiting": waiting})


async def _poll(console: ConsoleState) -> tuple[str, int]:
    """Tell the gateways that a tab is open. Return a digest of what the page shows, and how many questions wait."""
    approvals = console.approvals
    try:
        if console.tab_seen is None or time.monotonic() - console.tab_seen >= RENEW_SECONDS:
            console.tab_seen = time.monotonic()
            await approvals.note_open_tab()
            await approvals.sweep()
        questions = await approvals.waiting_runs()
        allowances = await approvals.allowances()
    except StoreError:
        return "unreadable", 0
    return hashlib.sha256(repr([questions, allowances]).encode()).hexdigest(), len(questions)
