"""The audit log: one JSON line for every call, whatever became of it."""

import hashlib
import logging
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from mcp_codemode.calls.events import CallEnded, Event
from mcp_codemode.common import files, jsonio
from mcp_codemode.common.callers import CONFIGURED_PREFIX, Identity
from mcp_codemode.common.errors import ConfigError
from mcp_codemode.common.terminal import without_controls

logger = logging.getLogger(__name__)

VERSION = 1


class AuditLog:
    """Appends to the file in `codemode.auditLog`. Several gateways can share one file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_failing = False
        """Set while writes fail, so that the failure is logged only once."""
        try:
            files.make_private(path.parent)
            self._append(b"")
        except OSError as error:
            raise ConfigError(
                f"codemode.auditLog: cannot write {path} ({error.strerror}). Choose another path."
            ) from None

    def on_event(self, caller: Identity, run_id: str, event: Event) -> None:
        if not isinstance(event, CallEnded):
            return
        call = event.call
        line = {
            "version": VERSION,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "caller": caller.name.removeprefix(CONFIGURED_PREFIX),
            "run_id": run_id,
            "tool": call.tool,
            "decision": call.decision,
            "outcome": call.outcome,
            "duration_ms": round((call.seconds or 0) * 1000, 1),
            "arguments_sha256": hashlib.sha256(call.arguments_json).hexdigest(),
            "approved_by": call.approved_by.removeprefix(CONFIGURED_PREFIX) or None,
        }
        if caller.display_name:
            line["caller_name"] = caller.display_name
        if call.approved_by_name:
            line["approved_by_name"] = call.approved_by_name
        try:
            self._append_line(without_controls(jsonio.dumps(line).decode()))
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                logger.error("Calls are not being audited: cannot write %s: %s", self._path, error)
            self._is_failing = True

    def _append_line(self, line: str) -> None:
        start = "\n" if self._ends_inside_a_line() else ""
        self._append(f"{start}{line}\n".encode())

    def _ends_inside_a_line(self) -> bool:
        """Whether a full disk has cut the last line short. False for a pipe, or a file that we may not read."""
        with suppress(OSError):
            if self._path.is_file():
                with self._path.open("rb", buffering=0) as file:
                    file.seek(-1, os.SEEK_END)
                    return file.read(1) != b"\n"
        return False

    def _append(self, data: bytes) -> None:
        # The file is opened for each line, so that it can be rotated. One appending write keeps each line whole.
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            if os.write(descriptor, data) < len(data):
                raise OSError("there was room for only part of a line")
        finally:
            os.close(descriptor)
