"""The steps that complete a run's reply and its record, once its script has ended."""

from collections.abc import Sequence

from mcp_codemode.calls.context import RunContext
from mcp_codemode.common.budgets import clip
from mcp_codemode.common.secrets import Masker
from mcp_codemode.ledger.claims import key_of
from mcp_codemode.ledger.stores.base import Lineage
from mcp_codemode.runs.history import shown_value
from mcp_codemode.runs.reply import Reply
from mcp_codemode.runs.state import StopReason
from mcp_codemode.store.records import CallRecord, RunRecord, RunSummary

KEPT_MEDIA_BYTES = 4_000_000
"""The most media that a record keeps, unless a later request is expected to fetch the reply."""


def close_context(context: RunContext, reply: Reply) -> list[CallRecord]:
    """Add the catalog's and the ledger's findings to the reply. Return the replayed reads that proved outdated."""
    reply.notes += context.catalog.notes()
    context.catalog.release_all()
    reply.notes[:0] = context.ledger.notes(finished=reply.ok and not reply.is_cut_short)

    replay = context.ledger.replay
    if replay is None:
        return []
    if reply.ok:
        reply.error = replay.undone_work_error()
    outdated_reads = replay.change_check.outdated_reads()
    replay.change_check.close()
    return outdated_reads


def mask_reply(reply: Reply, masker: Masker) -> None:
    """Mask the parts of a reply that were not masked as they came."""
    reply.error = masker.excerpts(reply.error)
    if reply.shown:
        reply.shown = masker.text(reply.shown)
    reply.notes = [masker.text(note) for note in reply.notes]


def complete_summary(summary: RunSummary, reply: Reply, stop_reason: StopReason | None, output_chars: int) -> None:
    if stop_reason:
        summary.status = stop_reason.status
        summary.unfinished = True
    elif reply.ok:
        summary.status = "ok"
    else:
        summary.status = "failed"
    summary.seconds = reply.seconds
    summary.reply_bytes = len(reply.text(output_chars).encode())
    summary.cut_short = reply.is_cut_short


def last_chunk(reply: Reply, outdated_reads: Sequence[CallRecord], *, keep_all_media: bool) -> RunRecord:
    """Return the last chunk of a record, from which `PastRun.reply` can build the reply again."""
    chunk = RunRecord(
        value_json=reply.value_json,
        error=reply.error,
        notes=reply.notes,
        files=reply.files,
        links=reply.links,
        outdated=[key_of(read) for read in outdated_reads],
    )
    if reply.shown != shown_value(reply.value_json):
        chunk.shown = reply.shown
    if reply.dry_run:
        chunk.cut_at = reply.dry_run.cut_at
    if keep_all_media or sum(len(block.data) for block in reply.media) <= KEPT_MEDIA_BYTES:
        chunk.media = [(block.mime_type, block.data) for block in reply.media]
    return chunk


def point_to_successor(reply: Reply, lineage: Lineage | None) -> None:
    """Replace the reply of a run whose lease was taken over. `lineage` is None if the store could not be read."""
    sentences = ["This run's gateway was suspended for so long that another run has resumed it."]
    if lineage:
        successor = lineage.owner
        if successor.status == "running":
            sentences.append(f'To wait for that one, pass resume="{successor.run_id}" and code="".')
        else:
            sentences.append(f"That is run {successor.run_id}, which has ended ({successor.status}).")
            sentences.append(f"recall({successor.run_id!r}) has its output, value and calls.")
    sentences.append("Do not run the script again without resume: that would repeat its writes.")
    reply.replace_value_with_error(" ".join(sentences))
    reply.has_successor = True


def note_store_faults(reply: Reply, ledger_failure: str, record_failure: str, masker: Masker) -> None:
    """Say in the reply what the store's failures have cost. Each failure is an error's text, or empty."""
    reply.recorded = not record_failure
    reply.resumable = not ledger_failure
    if ledger_failure and record_failure:
        loss = "not recorded, so no recall or resume"
    elif ledger_failure:
        loss = "cannot be resumed"
    elif record_failure:
        loss = "not recorded, so no recall"
    else:
        return
    cause = clip(masker.text(ledger_failure or record_failure), 150)
    reply.notes.insert(0, f"{loss} ({cause}): tell the user")
