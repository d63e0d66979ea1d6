"""The runs that the local console shows: those in the state folder, and in the shared stores of running gateways."""

import asyncio
import sys
from contextlib import suppress

from mcp_codemode.common.errors import Refusal, StoreError
from mcp_codemode.config.models import Settings
from mcp_codemode.console.run_index import IndexedRun, RunDetails, RunIndex
from mcp_codemode.runs.history import History, PastRun, UnknownRun
from mcp_codemode.server.control.client import RunningGateway, Unreachable, running_gateways

ASK_SECONDS = 2
"""How long a page waits for a new gateway to name its store. A late answer counts from the next page."""


class LocalRunIndex(RunIndex):
    """The runs of all known stores."""

    def __init__(self, store_url: str | None) -> None:
        super().__init__(RunDetails())
        self._histories = {url: History(Settings(store=url)) for url in dict.fromkeys([None, store_url])}
        self._asked: dict[RunningGateway, asyncio.Task[None]] = {}

    async def all_runs(self) -> tuple[list[IndexedRun], list[str]]:
        runs = []
        errors = []
        for history in await self._all_histories():
            try:
                runs += [IndexedRun(summary, history) for summary in await history.records.summaries(sys.maxsize)]
            except StoreError as error:
                errors.append(str(error))
        return sorted(runs, key=lambda run: -run.summary.started), errors

    async def load(self, run_id: str) -> tuple[IndexedRun, PastRun]:
        refusal: Refusal = UnknownRun(run_id)
        for history in await self._all_histories():
            try:
                past = await history.load(run_id, None)
            except UnknownRun:
                continue
            except Refusal as failure:  # One store that is down must not hide another's runs.
                refusal = failure
                continue
            if not past.pruned:
                return IndexedRun(past.summary, history), past
        raise refusal

    async def _all_histories(self) -> list[History]:
        """Ask each new gateway for its store. A store stays known after its gateway has stopped."""
        new = [gateway for gateway in running_gateways() if gateway not in self._asked]
        for gateway in new:
            self._asked[gateway] = asyncio.create_task(self._add_store_of(gateway))
        if new:
            await asyncio.wait([self._asked[gateway] for gateway in new], timeout=ASK_SECONDS)
        return list(self._histories.values())

    async def _add_store_of(self, gateway: RunningGateway) -> None:
        with suppress(Unreachable):
            address = await gateway.store()
            if address not in self._histories:
                self._histories[address] = History(Settings(store=address))

    async def close(self) -> None:
        for asking in self._asked.values():
            asking.cancel()
        for history in self._histories.values():
            await history.close()
