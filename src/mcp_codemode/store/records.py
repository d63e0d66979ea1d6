"""The format of a run's record: a small head, and chunks that are only ever appended.

Both are MessagePack maps. A new field needs a default, so that older records keep opening.
"""

import os
import socket
import time
from typing import Any, Literal

import msgspec

from mcp_codemode import jsonio
from mcp_codemode.errors import Outcome, StoreError
from mcp_codemode.models import Result

VERSION = 1


class Head(msgspec.Struct, kw_only=True):
    id: str
    caller: str
    digest: str
    """Of the script."""
    title: str = ""
    started: float
    status: Literal["running", "ok", "failed", "cancelled"] = "running"
    seconds: float = 0
    calls: int = 0
    chunks: int = 0
    """How many were written. Finding fewer means that the store lost some."""
    fetched_bytes: int = 0
    reply_bytes: int = 0
    unreported: bool = False
    """It has written, and the model has not been told its id."""
    resumed_by: list[str] = []
    machine: str = msgspec.field(default_factory=socket.gethostname)
    pid: int = msgspec.field(default_factory=os.getpid)
    due: float = 0
    """When it must have ended."""

    @property
    def in_progress(self) -> bool:
        return self.status == "running" and not self.interrupted

    @property
    def interrupted(self) -> bool:
        """Whether its gateway went away before it could end the record."""
        if self.status != "running":
            return False
        return time.time() > self.due or (self.is_local and not _is_alive(self.pid, since=self.started))

    @property
    def is_local(self) -> bool:
        return self.machine == socket.gethostname()


def _is_alive(pid: int, since: float) -> bool:
    import psutil

    try:
        process = psutil.Process(pid)
        # A later process may have the same id, and in a restarted container it usually does.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < since + 1
    except psutil.Error:
        return False


class CallRecord(msgspec.Struct, omit_defaults=True):
    """One call of a run."""

    number: int
    tool: str
    """`server.tool`, in original names."""
    arguments_json: bytes
    outcome: Outcome = "unknown"
    line: int = 0
    writes: bool = False
    error: str = ""
    kept: Result | None = None
    """None unless the call succeeded and its result was small enough to keep."""
    replayed: bool = False

    @property
    def wrote(self) -> bool:
        """Whether this run may have changed something by it."""
        return self.writes and not self.replayed and self.outcome in ("ok", "unknown")

    @property
    def arguments(self) -> Any:
        return jsonio.loads(self.arguments_json)

    @property
    def result(self) -> Any:
        return jsonio.loads(self.kept.value) if self.kept else None


class RunRecord(msgspec.Struct, omit_defaults=True):
    """A run's record, or a chunk of it. A later chunk's call replaces the one with its number."""

    code: str = ""
    seed: int = 0
    calls: list[CallRecord] = []
    carried: list[CallRecord] = []
    """Calls of the run that this one resumed, which it did not get to. The next resume still needs them."""
    output: str = ""
    value_json: str | None = None
    error: str = ""


encode = msgspec.msgpack.Encoder().encode


def decode_head(data: bytes) -> Head:
    try:
        return msgspec.msgpack.decode(data, type=Head)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise StoreError(f"a run's record is damaged: {error}") from None


def assemble(chunks: list[bytes]) -> RunRecord:
    try:
        parts = [msgspec.msgpack.decode(chunk, type=RunRecord) for chunk in chunks]
    except (msgspec.DecodeError, UnicodeError) as error:
        raise StoreError(f"a run's record is damaged: {error}") from None
    whole, calls = RunRecord(), {call.number: call for part in parts for call in part.calls}
    for part in parts:
        for field in ("code", "seed", "carried", "output", "value_json", "error"):
            if value := getattr(part, field):
                setattr(whole, field, value)
    whole.calls = [calls[number] for number in sorted(calls)]
    return whole
