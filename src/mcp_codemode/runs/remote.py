"""Waits for a run in another process, by polling the store that both processes share."""

import asyncio
import socket
import time
from contextlib import suppress

import anyio

from mcp_codemode.common.errors import Refusal, StoreError
from mcp_codemode.ledger.lineages import POLL_SECONDS
from mcp_codemode.ledger.stores.base import LeaseOwner
from mcp_codemode.runs.history import PastRun
from mcp_codemode.runs.reply import Reply
from mcp_codemode.runs.services import Services
from mcp_codemode.runs.subscribers import ClientCallbacks

OUTPUT_SECONDS = 1
"""How often the run's record is read, for a client that takes output as it comes."""
MAX_REMEMBERED = 1000
"""For how many runs the watcher remembers how much output it has shown."""


class RemoteRunWatcher:
    """Answers this gateway's requests that wait for other processes' runs."""

    def __init__(self, services: Services, closing: asyncio.Event) -> None:
        self._services = services
        self._history = services.history
        self._closing = closing
        self._shown_chars: dict[str, int] = {}  # By run id, least recently shown first.

    async def wait(self, run_id: str, caller: str, client: ClientCallbacks, deadline: float | None) -> Reply | None:
        """Return the run's final reply, or what it has done by the deadline. Return None if its process died.

        Cancelling this stops the run, unless it is this gateway's shutdown that cancels it.
        """
        timeout = None if deadline is None else deadline - time.monotonic()
        try:
            async with asyncio.timeout(timeout):
                is_alive = await self._poll(run_id, caller, client)
        except TimeoutError:
            is_alive = True
        except StoreError as error:
            raise Refusal(f"Run {run_id} cannot be waited for, because the store failed: {error}.", run_id) from None
        except asyncio.CancelledError:
            if not self._closing.is_set():
                with anyio.CancelScope(shield=True), suppress(StoreError):
                    await self._history.ask_to_stop(run_id)
            raise

        past = await self._history.load(run_id, caller)
        if past.summary.status != "running":
            await self._history.mark_delivered(run_id, past.summary.lineage)
            return past.reply()
        if is_alive:
            return self._reply_so_far(past)
        return None

    async def _poll(self, run_id: str, caller: str, client: ClientCallbacks) -> bool:
        """Relay the run's output until the run is over or this gateway stops. Return whether the run is alive."""
        relayed_chars = 0
        next_reading = 0.0
        while True:
            is_alive = await self._history.is_alive(run_id)
            now = time.monotonic()
            is_reading_due = now >= next_reading or not is_alive
            if client.printed and is_reading_due:
                past = await self._history.load(run_id, caller)
                output = past.record.output
                if len(output) > relayed_chars:
                    client.printed(output[relayed_chars:])
                relayed_chars = len(output)
                next_reading = now + OUTPUT_SECONDS
            if not is_alive or self._closing.is_set():
                return is_alive
            await asyncio.sleep(POLL_SECONDS)

    def _reply_so_far(self, past: PastRun) -> Reply:
        run_id = past.summary.id
        new_output = self._take_new_output(run_id, past.record.output)
        reply = Reply(run_id, past.record.calls, time.time() - past.summary.started, new_output, running=True)
        reply.dry_run = past.reply().dry_run
        if past.lineage and past.lineage.owner.is_asking:
            reply.how_to_approve = self._how_to_approve(past.lineage.owner)
        return reply

    def _how_to_approve(self, owner: LeaseOwner) -> str:
        team = self._services.team_approvals_for(owner.caller)
        if team:
            return f"Ask the user to answer, or to have an approver answer, at {team.page_url}"
        advice = self._services.approvals.how_to_answer(owner.run_id)
        if owner.machine != socket.gethostname():
            advice += f" That works only on {owner.machine}, where the run is."
        return advice

    def _take_new_output(self, run_id: str, output: str) -> str:
        shown_chars = self._shown_chars.pop(run_id, 0)
        self._shown_chars[run_id] = len(output)
        if len(self._shown_chars) > MAX_REMEMBERED:
            oldest = next(iter(self._shown_chars))
            del self._shown_chars[oldest]
        return output[shown_chars:]
