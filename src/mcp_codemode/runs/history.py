"""A caller's earlier runs, for `recall`, for `resume`, and for catching a blind retry."""

import asyncio
import logging
from contextlib import suppress

from msgspec.structs import replace

from mcp_codemode.errors import Refusal, StoreError
from mcp_codemode.runs.reply import call_list
from mcp_codemode.store.base import Store
from mcp_codemode.store.records import Head, RunRecord, assemble, encode

logger = logging.getLogger(__name__)

MAX_RESUMES = 50
POLL_SECONDS = 0.01
WIND_DOWN_POLLS = 20
"""A retry can arrive while the run that it repeats is still being cancelled. This is how long that may take."""


async def load(store: Store, caller: str, run_id: str) -> tuple[Head, RunRecord]:
    """Raises `Refusal`. Another caller's run is as unknown as one that never was."""
    try:
        found = await store.read(run_id) if run_id.isascii() and run_id.isalnum() else None
        if found and found[0].caller == caller:
            head, chunks = found
            if len(chunks) < head.chunks:
                head.status, head.due = "running", 0  # A record with a gap is no better than one with no end.
            return head, assemble(chunks)
    except StoreError as error:
        raise Refusal(f"The record of run {run_id} cannot be read: {error}") from None
    raise Refusal(f"Unknown run {run_id[:40]!r}. A run's id is in the last line of its reply; old records expire.")


async def load_to_resume(store: Store, caller: str, run_id: str, *, by: str) -> RunRecord:
    """The record to replay from, with what other resumes of the same run have written since."""
    head, record = await load(store, caller, run_id)
    if head.status == "running":
        why = "it is still running" if head.in_progress else "its gateway or the store stopped before it ended"
        raise Refusal(
            f"Run {run_id} cannot be resumed, because its record is incomplete: {why}. Nothing ran. "
            f"recall({run_id!r}).calls has what went out:\n{call_list(record.calls)}"
        )
    later = head.resumed_by[-MAX_RESUMES:]
    for other in later:  # Grows as the chain is followed.
        with suppress(Refusal):
            other_head, other_record = await load(store, caller, other)
            later += other_head.resumed_by[: MAX_RESUMES - len(later)]
            # Answered if they are repeated. Not marked as writes, since this script need not repeat them.
            record.carried += [replace(call, writes=False) for call in other_record.calls if call.wrote]
    head.resumed_by.append(by)
    await _mark_reported(store, head)
    return record


async def take_abandoned(store: Store, caller: str, digest: str) -> tuple[Head, RunRecord] | None:
    """A run of the same request that wrote, and whose reply never reached the model. Each is given once."""
    with suppress(StoreError):
        heads = await store.unreported(caller, digest)
        for _ in range(WIND_DOWN_POLLS):
            if not any(map(_runs_here, heads)):
                break
            await asyncio.sleep(POLL_SECONDS)
            ids = {head.id for head in heads}
            heads = [head for head in await store.unreported(caller, digest) if head.id in ids]
        for head in heads:
            if not _runs_here(head):
                found = await load(store, caller, head.id)
                await _mark_reported(store, head)
                return found
    return None


def _runs_here(head: Head) -> bool:
    # A caller stays with one replica while it lives, so a run "in progress" on another machine has lost its host.
    return head.is_local and head.in_progress


def abandoned_text(head: Head, record: RunRecord) -> str:
    skip = (
        f"Its record is incomplete, so it cannot be resumed; recall({head.id!r}).calls has what went out."
        if head.status == "running"
        else f'To go on without repeating them, pass resume="{head.id}" and code="".'
    )
    return (
        f"Not run: this same code ran as run {head.id}, which was cut off after it had written.\n"
        f"{call_list(record.calls)}\n{skip} To run it anyway, send it again as it is."
    )


async def _mark_reported(store: Store, head: Head) -> None:
    head.unreported = False
    try:
        await store.append(head, encode(RunRecord()), head_changed=True)
    except StoreError as error:
        logger.warning("Run %s could not be updated: %s", head.id, error)
