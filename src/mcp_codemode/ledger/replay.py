"""Answers a resumed run's calls from the earlier run's record, so that nothing is written twice."""

import asyncio
from collections import Counter, deque
from typing import Any

from mcp_codemode import jsonio
from mcp_codemode.catalog import Entry
from mcp_codemode.errors import CallError
from mcp_codemode.store.journal import digest_of
from mcp_codemode.store.records import CallRecord, RunRecord

SLEEP_SECONDS = 2
"""A script timer within this is taken for a sleep, after which more may be replayed; a later one, for a timeout."""
HOLD_SECONDS = 5
"""How long a new write waits with nothing being replayed, in a script that never goes quiet."""


class Replay:
    def __init__(self, run_id: str, record: RunRecord) -> None:
        self.run_id = run_id
        self._calls: dict[tuple[str, bytes], deque[CallRecord]] = {}
        self._unmatched_writes: Counter[str] = Counter()
        self._held = 0
        self._replayed = 0
        self._script_waits_for: int | None = None
        self._quiet = asyncio.Event()
        for call in (*record.calls, *record.carried):
            if call.outcome in ("ok", "unknown"):
                self._calls.setdefault((call.tool, call.arguments_json), deque()).append(call)
                self._unmatched_writes[call.tool] += call.writes

    def take(self, entry: Entry, arguments_json: bytes) -> CallRecord | None:
        """The earlier call that this one repeats. Each is given once."""
        queue = self._calls.get((entry.key, arguments_json)) or self._calls.get((entry.key, digest_of(arguments_json)))
        if not queue:
            return None
        call = queue.popleft()
        self._unmatched_writes[call.tool] -= call.writes
        self._replayed += 1
        return call

    def refusal(self, earlier: CallRecord) -> CallError:
        """Why an earlier call with no kept result can be neither answered nor sent."""
        what = (
            "its outcome is unknown"
            if earlier.outcome == "unknown"
            else "it succeeded, with a result too large to keep"
        )
        return CallError(
            f"Not sent again: run {self.run_id} made this call, and {what}. Check its effect with a read, then "
            "catch this ToolError to go on, or make only the remaining calls in a run without resume.",
            earlier.outcome,
        )

    async def admit_write(self, entry: Entry, arguments_json: bytes) -> None:
        """Let a new write go once the tool's earlier writes are matched. It may be one of them, slightly changed."""
        if not self._unmatched_writes[entry.key]:
            return
        self._held += 1
        quiet = self._quiet
        try:
            self._check_quiet()
            while not quiet.is_set() and self._unmatched_writes[entry.key]:
                before = self._replayed
                try:
                    await asyncio.wait_for(quiet.wait(), HOLD_SECONDS)
                except TimeoutError:
                    if self._replayed == before:
                        break
        finally:
            self._held -= 1
        if unmatched := [call for call in self.leftovers() if call.tool == entry.key and call.writes]:
            now = jsonio.loads(arguments_json)
            difference = min((_differences(call.arguments, now) for call in unmatched[:100]), key=len)
            raise CallError(
                f"Not sent: run {self.run_id} made {len(unmatched)} write(s) to this tool that this script has not "
                f"repeated, and this may be one of them, changed: {'; '.join(difference[:4])}. Use the earlier values "
                f"(recall({self.run_id!r}).calls has them), or make only the remaining calls in a run without resume."
            )

    def on_wait(self, outstanding: int, next_timer: float | None) -> None:
        """Hear from the sandbox that the script is blocked."""
        sleeping = next_timer is not None and next_timer <= SLEEP_SECONDS
        self._script_waits_for = None if sleeping else outstanding
        self._check_quiet()

    def _check_quiet(self) -> None:
        if self._held and self._held == self._script_waits_for:
            self._quiet.set()
            self._quiet, self._script_waits_for = asyncio.Event(), None

    def leftovers(self) -> list[CallRecord]:
        return [call for queue in self._calls.values() for call in queue]


def _differences(before: Any, now: Any, path: str = "") -> list[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        keys = before | now
        return [d for key in keys for d in _differences(before.get(key), now.get(key), f"{path}.{key}".lstrip("."))]
    return [] if before == now else [f"{path or 'the arguments'} was {before!r:.80}, now {now!r:.80}"]
