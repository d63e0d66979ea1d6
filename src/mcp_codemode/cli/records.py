"""The `runs` command: list, show, stop or clear recorded runs. `approvals.py` has its `--approve` and `--deny`."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from mcp_codemode.calls.approvals.store import ApprovalStore, store_path
from mcp_codemode.cli.json_output import standard_json
from mcp_codemode.common import jsonio
from mcp_codemode.common.budgets import count
from mcp_codemode.common.errors import CodemodeError, ConfigError, StoreError
from mcp_codemode.common.models import Json
from mcp_codemode.common.terminal import without_controls
from mcp_codemode.config import find_config, load_config
from mcp_codemode.config.models import Settings
from mcp_codemode.runs.history import History, PastRun, Status, UnknownRun
from mcp_codemode.scripts.attachments.folders import AttachmentFolders
from mcp_codemode.store.records import CallRecord, RunSummary


@dataclass(frozen=True)
class _RunRow:
    """One run in the list. The fields are the keys that `--json` prints."""

    id: str
    time: str
    caller: str
    status: Status
    calls: int
    seconds: float
    result_bytes: int
    reply_bytes: int
    saved_bytes: int
    title: str
    dry_run: bool

    @property
    def status_text(self) -> str:
        return f"{self.status} (dry run)" if self.dry_run else self.status

    @property
    def caller_text(self) -> str:
        """The caller on one line. An issuer chooses the name of a caller who has signed in."""
        return without_controls(json.dumps(self.caller, ensure_ascii=False)[1:-1])


def settings_if_any(config: Path | None) -> Settings:
    """Records need no config unless they are in another store, so having no config, or several, is no error."""
    if config or os.environ.get("MCP_CODEMODE_CONFIG"):
        return load_config(config).codemode
    try:
        default_config = find_config()
    except ConfigError:
        return Settings()
    if not default_config.exists():
        return Settings()
    return load_config(default_config).codemode


def runs(config: Path | None, run_id: str | None, *, clear: bool, stop: bool, limit: int, as_json: bool) -> None:
    settings = settings_if_any(config)
    history = History(settings)

    async def work() -> None:
        try:
            if clear:
                await _clear(history, settings, as_json=as_json)
            elif run_id and stop:
                message = await history.stop(run_id, None)
                print(json.dumps({"id": run_id, "message": message}) if as_json else message)
            elif run_id:
                await _show_run(history, run_id, as_json=as_json)
            else:
                await _list_runs(history, limit, as_json=as_json)
            if not (clear or stop or as_json):
                await _print_waiting_runs(only_run_id=run_id)
        except UnknownRun:
            raise CodemodeError(f"There is no run {run_id!r}. `mcp-codemode runs` lists them.") from None
        finally:
            await history.close()

    asyncio.run(work())


async def _clear(history: History, settings: Settings, *, as_json: bool) -> None:
    deleted = await history.clear()
    AttachmentFolders(settings).clear()
    print(json.dumps({"deleted": deleted}) if as_json else f"Deleted {count(deleted, 'run')}.")


async def _list_runs(history: History, limit: int, *, as_json: bool) -> None:
    rows = [_row(summary, status) for summary, status in await history.latest(limit, None)]
    if as_json:
        print(json.dumps([asdict(row) for row in rows], indent=2))
        return
    if not rows:
        print("No runs are recorded.")
        return
    table = Table("Run", "Time", "Caller", "Status", "Calls", "Context saved", "Script", box=None, pad_edge=False)
    for row in rows:
        month_to_minute = row.time[5:16].replace("T", " ")
        title = without_controls(row.title)[:40]
        saved = decimal(row.saved_bytes)
        table.add_row(row.id, month_to_minute, row.caller_text, row.status_text, str(row.calls), saved, title)
    # The table takes only the width that it needs. This one leaves room for the longest name that OIDC allows.
    Console(markup=False, emoji=False, color_system=None, width=400).print(table)


async def _show_run(history: History, run_id: str, *, as_json: bool) -> None:
    past = await history.load(run_id, None)
    if past.pruned:
        raise UnknownRun(run_id)
    row = _row(past.summary, await history.status(past.summary))
    if as_json:
        print(standard_json(_run_json(run_id, row, past), indent=2))
        return

    print(f"Run {run_id}, {row.time}, by {row.caller_text}: {row.status_text}")
    print(f"Results of {decimal(row.result_bytes)} became a reply of {decimal(row.reply_bytes)}.")
    if past.partial:
        print("Part of its record may be lost, so the list of calls may be partial.")
    record = past.record
    sections = {
        "Script": record.code,
        "Calls": "\n".join(_call_line(call, is_running=row.status == "running") for call in record.calls),
        "Output": record.output,
        "Value": record.value_json,
        "Error": record.error,
    }
    for heading, text in sections.items():
        if text:
            print(f"\n{heading}:\n{text.rstrip()}")


async def _print_waiting_runs(only_run_id: str | None) -> None:
    if not store_path().exists():
        return
    with suppress(StoreError):
        async with ApprovalStore() as store:
            waiting_runs = await store.waiting_runs()
            for run_id in waiting_runs.values():
                if only_run_id in (None, run_id):
                    print(f"\nRun {run_id} needs your approval. Review it with `mcp-codemode runs {run_id} --approve`.")


def _row(summary: RunSummary, status: Status) -> _RunRow:
    return _RunRow(
        id=summary.id,
        time=_local_time(summary.started, "seconds"),
        caller=summary.caller.removeprefix("http:"),
        status=status,
        calls=summary.calls,
        seconds=round(summary.seconds, 2),
        result_bytes=summary.fetched_bytes,
        reply_bytes=summary.reply_bytes,
        saved_bytes=max(0, summary.fetched_bytes - summary.reply_bytes),
        title=summary.title,
        dry_run=summary.dry_run,
    )


def _run_json(run_id: str, row: _RunRow, past: PastRun) -> Json:
    record = past.record
    try:
        calls = [_call_json(call) for call in record.calls]
        value = jsonio.loads(record.value_json or "null")
    except ValueError as error:
        raise CodemodeError(f"The record of run {run_id} is damaged: {error}.") from None
    return asdict(row) | {
        "code": record.code,
        "calls": calls,
        "partial": past.partial,
        "output": record.output,
        "value": value,
        "error": record.error,
    }


def _call_json(call: CallRecord) -> Json:
    return {
        "tool": call.tool,
        "arguments": call.arguments,
        "outcome": call.outcome,
        "result": call.result,
        "error": call.error,
        "decision": call.decision,
        "started": _local_time(call.started, "milliseconds") if call.started else call.started,
        "seconds": None if call.seconds is None else round(call.seconds, 4),
    }


def _call_line(call: CallRecord, *, is_running: bool) -> str:
    details = []
    if call.seconds is not None:
        details.append(f"{call.seconds:.2f}s")
    if call.decision in ("approved", "replayed"):
        details.append(call.decision)

    parts = [call.tool, call.arguments_json.decode()[:200]]
    if details:
        parts.append(f"({', '.join(details)})")
    if call.error:
        parts.append(call.error)
    outcome = "sent" if is_running and call.in_progress else call.outcome
    return f"{outcome:8}{' '.join(filter(None, parts))}"


def _local_time(timestamp: float, precision: str) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec=precision)
