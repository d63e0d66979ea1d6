"""A gateway's side of the approval store: it posts a question, opens the Approvals page, and waits for the answer."""

import asyncio
import logging
import math
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import anyio

from mcp_codemode.calls.approvals.question import Answer, Question, QuestionUnseen
from mcp_codemode.calls.approvals.store import RENEW_SECONDS, ApprovalStore, store_path
from mcp_codemode.common.callers import is_team_caller
from mcp_codemode.common.errors import StoreError
from mcp_codemode.common.shell import NO_WINDOW

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.1


@dataclass(eq=False)
class _OpenQuestion:
    """A question that this gateway has posted, and waits on."""

    question: Question
    may_open_page: bool
    show_by: float
    """If no tab has shown it by this time, the wait is given up."""
    is_shown: bool = False


class ApprovalService:
    """Asks through the approval store, for all of a gateway's runs."""

    def __init__(self, config: str, store_url: str | None = None) -> None:
        """`config` names the gateway's config. A page that is opened from here finds its runs at `store_url`."""
        self.config = config
        self.opens_browser = True
        self._store_url = store_url
        self._open_questions: list[_OpenQuestion] = []

    async def ask(self, question: Question, *, open_page: bool, unseen_seconds: float = math.inf) -> Answer:
        """Post a question and wait for its answer. Cancelling withdraws the question.

        Raises `TimeoutError` when it expires, `QuestionUnseen` after `unseen_seconds`, or `StoreError`.
        """
        posted = _OpenQuestion(question, open_page and self.opens_browser, show_by=time.time() + unseen_seconds)
        async with ApprovalStore() as store:
            self._open_questions.append(posted)
            try:
                await store.post(question)
                answer = await self._wait(store, posted)
                if answer == "always":
                    for tool, server in question.servers.items():
                        await store.allow(question.config, question.caller, tool, server)
                return answer
            finally:
                self._open_questions.remove(posted)
                with anyio.CancelScope(shield=True), suppress(StoreError):
                    await store.withdraw(question.id)

    async def is_always_allowed(self, caller: str, tool: str, server: str) -> bool:
        """Read the store each time, so that taking an allowance back works at once. A failed read allows nothing."""
        if not os.path.exists(store_path()):
            return False
        try:
            async with ApprovalStore() as store:
                return await store.is_allowed(self.config, caller, tool, server)
        except StoreError as error:
            logger.warning("The tools that are always allowed cannot be read: %s", error)
            return False

    def how_to_answer(self, run_id: str) -> str:
        """Tell the model how the user can answer. The text holds no address, so the model cannot answer for them."""
        asked = [posted for posted in self._open_questions if posted.question.run_id == run_id]
        command = f"`mcp-codemode runs {run_id} --approve` (or `--deny`)"
        if any(is_team_caller(posted.question.caller) for posted in asked):
            return f"Ask the user to have {command} run on the gateway's machine."
        if any(posted.is_shown for posted in asked):
            return "Ask the user to answer on the Approvals page in their browser (`mcp-codemode ui` reopens it)."
        return f"Ask the user to run {command} in their own terminal."

    async def _wait(self, store: ApprovalStore, posted: _OpenQuestion) -> Answer:
        question = posted.question
        renewed_at = 0.0
        while True:
            status = await store.status(question.id)
            if status and status.answer:
                if status.answered_digest != question.digest:
                    raise StoreError("the answer was given to other calls than the ones that wait")
                return status.answer
            if time.time() >= question.expires:
                raise TimeoutError
            if status is None:
                raise StoreError(f"the question has gone from {store_path()}")

            posted.is_shown = status.is_shown
            if not posted.is_shown and time.time() >= posted.show_by:
                raise QuestionUnseen
            if abs(time.time() - renewed_at) >= RENEW_SECONDS:  # The clock may have been set back.
                renewed_at = time.time()
                with suppress(StoreError):  # A file that is locked for a moment should not fail the question.
                    await store.renew(question.id)
                    await self._open_page_if_needed(store, posted)
            await asyncio.sleep(POLL_SECONDS)

    async def _open_page_if_needed(self, store: ApprovalStore, posted: _OpenQuestion) -> None:
        """At most once for a question, so that a tab that the user closes stays closed until the next question."""
        if posted.is_shown or not posted.may_open_page:
            return
        if await store.claim_tab():
            posted.may_open_page = False
            self._start_console()

    def _start_console(self) -> None:
        """Start a console, which opens the browser and ends by itself. Its address never comes back here."""
        try:
            console = subprocess.Popen(
                [sys.executable, "-P", "-m", "mcp_codemode.console"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"MCP_CODEMODE_STATE_DIR": str(store_path().parent)},
                start_new_session=True,  # The browser then cannot reach our terminal.
                creationflags=NO_WINDOW,
            )
        except OSError as error:
            logger.warning("The approvals page could not be started: %s", error)
            return
        # It gets the store's URL and not the config's path, since a script may have changed that file since we read it.
        store_url = (self._store_url or "").encode()
        threading.Thread(target=console.communicate, args=[store_url], daemon=True).start()
