"""Writes one run's record as the run goes. A store that fails costs the record, never the run."""

import asyncio
import hashlib
import logging
from dataclasses import replace

from mcp_codemode.errors import Outcome, StoreError
from mcp_codemode.models import Result
from mcp_codemode.store.base import Store
from mcp_codemode.store.records import CallRecord, Head, RunRecord, encode

logger = logging.getLogger(__name__)

MAX_KEPT_BYTES = 8_000_000
"""The largest result that a record keeps."""
MAX_ARGUMENT_BYTES = 1_000_000
"""Larger arguments are kept as their digest, which still tells whether a later call is the same."""
FLUSH_SECONDS = 0.02
"""How long an outcome may wait for company. By then a large result is with the script, which works meanwhile."""


def digest_of(arguments_json: bytes) -> bytes:
    return b'"too large to keep: sha256 %s"' % hashlib.sha256(arguments_json).hexdigest().encode()


class Journal:
    def __init__(self, store: Store, head: Head, seed: int, room: float) -> None:
        """`room` is how many bytes of arguments and results to keep."""
        self.head = head
        self.seed = seed
        self.calls: list[CallRecord] = []
        self.recorded = True
        self._store = store
        self._room = room
        self._settled = 0
        self._chunk = RunRecord(seed=seed)
        self._head_changed = True
        self._timer: asyncio.TimerHandle | None = None
        self._late_flush: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()

    def set_code(self, code: str) -> None:
        self._chunk.code, self.head.title = code, code.lstrip()[:80].partition("\n")[0]

    def open(self, tool: str, arguments_json: bytes, line: int, *, writes: bool) -> CallRecord:
        if len(arguments_json) > max(min(MAX_ARGUMENT_BYTES, self._room), 200):
            arguments_json = digest_of(arguments_json)
        self._room -= len(arguments_json)
        self.calls.append(call := CallRecord(len(self.calls), tool, arguments_json, line=line, writes=writes))
        return call

    async def announce(self, call: CallRecord) -> None:
        """Put a call on record as unknown, before it is sent."""
        self._chunk.calls.append(call)
        if not self.head.unreported:
            self.head.unreported = self._head_changed = True
        chunk = self._chunk
        if len(self.calls) - self._settled > 1:
            await asyncio.sleep(0)  # The other calls of a gather join in, and share one commit.
        async with self._lock:
            if self._chunk is chunk:
                await self._write()

    def settle(self, call: CallRecord, outcome: Outcome, result: Result | None = None, error: str = "") -> None:
        call.outcome, call.error = outcome, error
        self._settled += 1
        if result:
            self.head.fetched_bytes += len(result.value)
            size = len(result.value) + len(result.blocks or b"")
            if size <= max(min(MAX_KEPT_BYTES, self._room), 200):
                self._room -= size
                call.kept = replace(result, wire=None) if result.wire else result
        self._chunk.calls.append(call)
        self._timer = self._timer or asyncio.get_running_loop().call_later(FLUSH_SECONDS, self._flush_late)

    async def finish(self, ending: RunRecord) -> None:
        """Write what is left, with the head as it now stands."""
        if self._timer:
            self._timer.cancel()
        async with self._lock:
            ending.code, ending.seed, ending.calls = self._chunk.code, self._chunk.seed, self._chunk.calls
            self._chunk, self._head_changed = ending, True
            await self._write()

    def _flush_late(self) -> None:
        async def flush() -> None:
            async with self._lock:
                if self._chunk.calls:
                    await self._write()

        self._timer, self._late_flush = None, asyncio.create_task(flush())

    async def _write(self) -> None:
        chunk, head_changed = self._chunk, self._head_changed
        self._chunk, self._head_changed = RunRecord(), False
        # After one lost chunk the head must stay "running", so that nobody resumes from a record with a gap.
        if self.recorded:
            self.head.calls = len(self.calls)
            self.head.chunks += 1
            try:
                await self._store.append(self.head, encode(chunk), head_changed=head_changed)
            except StoreError as error:
                self.recorded = False
                logger.warning("Run %s was not recorded: %s", self.head.id, error)
            except asyncio.CancelledError:
                chunk.calls += self._chunk.calls  # It may not have arrived, and writing it twice does no harm.
                self._chunk, self._head_changed = chunk, True
                self.head.chunks -= 1
                raise
