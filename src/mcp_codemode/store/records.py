"""The stored format of a run: a small summary that is overwritten, and a record made of appended chunks.

Every struct here is stored as a MessagePack map, by field name. Never rename a field, and give each new field a
default so that older records still open.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import DamagedRecord, Outcome, ResumeDecision
from mcp_codemode.common.models import Result

T = TypeVar("T")

VERSION = 2
"""The format of records. Format 1 is from before there was a ledger; see `ledger/version1.py`."""

RunStatus = Literal["running", "ok", "failed", "cancelled", "stopped"]
"""A run is "cancelled" when its host or its gateway went away, and "stopped" when someone asked it to stop."""
Decision = Literal["allowed", "approved", "replayed", "unapproved", "denied", "invalid", "held", ResumeDecision]
"""What the gateway decided to do with a call."""

Timestamp = Annotated[float, msgspec.Meta(ge=0, le=2**34)]
"""Seconds since 1970. A number outside this range is treated as damage, since it could not be shown as a date."""
Seconds = Annotated[float, msgspec.Meta(ge=-(2**34), le=2**34)]
"""A duration. It is negative if the clock was set back meanwhile."""

_TOO_LARGE = b'"too large to keep: sha256 '
"""The start of the JSON string that is stored in place of oversized arguments."""


class RunSummary(msgspec.Struct, kw_only=True):
    """The facts about a run that can be read without its record. Stored by field name, as the run's "head"."""

    version: int = 1
    id: str
    caller: str
    digest: str
    """The digest of the script as it was sent."""
    title: str = ""
    started: Timestamp
    status: RunStatus = "running"
    """A run whose gateway was killed stays "running" here. Only the ledger knows whether it is alive."""
    unfinished: bool = False
    """Whether the run was ended from outside: by a time limit, a cancellation or a stop."""
    seconds: Seconds = 0
    calls: int = 0
    chunks: int = 0
    """How many chunks were written. Finding fewer means that the store lost some."""
    fetched_bytes: int = 0
    """The total size of the calls' results."""
    reply_bytes: int = 0
    unreported: bool = False
    """Whether the run has written and its reply reached nobody. Used only for a run that the ledger does not watch."""
    lineage: str = ""
    configs: list[str] = []
    """The identities of the run's config. An empty list matches any config."""
    dry_run: bool = False
    cut_short: bool = False
    """Whether this dry run ended early, where its script used the result of a held write."""


class RunSummaryV1(RunSummary):
    """A summary in format 1, which linked each run to its resumes. Stored by field name."""

    resumed_by: list[str] = []


class CallRecord(msgspec.Struct, omit_defaults=True, gc=False):
    """One call of a run. Stored by field name."""

    number: int
    tool: str
    """`server.tool`, in original names."""
    arguments_json: bytes
    outcome: Outcome = "unknown"
    line: int = 0
    writes: bool = False
    error: str = ""
    kept: Result | None = None
    """The result, if the call succeeded and its result was small enough to keep."""
    replayed: bool = False
    decision: Decision | None = None
    started: Timestamp | None = None
    seconds: Seconds | None = None
    """The call's duration, or None until it has ended."""

    tick: int = 0
    """The call's position among its lineage's writes. A replayed call has the original call's tick."""
    answered: float = 0
    """When the upstream answered. A replayed call has the original call's time."""
    refusal: bytes | None = None
    """For a read that its upstream refused: the status, the body and the headers, as a JSON list."""
    starts_script: bool = False
    """Whether the call only starts a saved script. That script's own calls follow as separate records."""
    held_back: bool = False
    """Whether a check of a resume refused the call, so that a later resume does not mistake it for one that failed."""
    python_tool: str = ""
    """`server.tool` in Python names, if those differ. With `destructive`, it lets policy judge a removed tool."""
    destructive: bool = False
    approved_by: str = ""
    """The caller who approved the call, with the name to show for them if they signed in."""
    approved_by_name: str = ""
    is_outdated: bool = False
    """Never stored. A resume sets this on an earlier run's read that it should make again if it can."""

    @property
    def in_progress(self) -> bool:
        return self.started is not None and self.seconds is None

    @property
    def wrote(self) -> bool:
        """Whether this run sent the call, and may have changed something by it."""
        return self.writes and not self.replayed and self.outcome in ("ok", "unknown")

    @property
    def has_arguments(self) -> bool:
        """Whether the arguments were small enough to keep."""
        return not self.arguments_json.startswith(_TOO_LARGE)

    @property
    def arguments_digest(self) -> bytes:
        """The SHA-256 of the arguments, whether or not they were small enough to keep."""
        if not self.has_arguments:
            return bytes.fromhex(self.arguments_json[len(_TOO_LARGE) : -1].decode())
        return hashlib.sha256(self.arguments_json).digest()

    @property
    def arguments(self) -> Any:
        return jsonio.loads(self.arguments_json)

    @property
    def result(self) -> Any:
        return jsonio.loads(self.kept.value) if self.kept else None


def digest_in_place_of(arguments_json: bytes) -> bytes:
    """Return what is stored for arguments that are too large to keep. It still shows whether two calls are equal."""
    return b'%s%s"' % (_TOO_LARGE, hashlib.sha256(arguments_json).hexdigest().encode())


class Attachment(msgspec.Struct, frozen=True):
    """A file that a script handed to the user. Stored by field name."""

    path: str
    mime_type: str
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return PurePath(self.path).name


class RunRecord(msgspec.Struct, omit_defaults=True):
    """A run's whole record, or one chunk of it. Stored by field name; `assemble` merges the chunks."""

    code: str = ""
    seed: int = 0
    """Used only by format 1. The ledger now holds the seed."""
    calls: list[CallRecord] = []
    output: str = ""
    output_at: int = 0
    """How many characters of output came before this chunk's."""
    value_json: str | None = None
    shown: str | None = None
    """The script's value as the model reads it, if that cannot be derived from `value_json`."""
    error: str = ""
    notes: list[str] = []
    media: list[tuple[str, str]] = []
    """Pairs of a MIME type and base64. More than a few megabytes is kept only for a reply that is yet to be fetched."""
    files: list[Attachment] = []
    links: list[str] = []
    """One line for each link that an upstream wants the user to open."""
    cut_at: str = ""
    """The line at which a dry run was cut short."""
    outdated: list[tuple[str, bytes]] = []
    """The replayed reads in which this run found someone else's change, each as a tool and its arguments' digest."""


class RunRecordV1(RunRecord):
    """A record in format 1. Stored by field name."""

    carried: list[CallRecord] = []
    """The calls of the resumed run that this run did not reach."""


encode = msgspec.msgpack.Encoder().encode


def decode(data: bytes, kind: type[T]) -> T:
    """Decode a stored value, or raise `DamagedRecord`."""
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, TypeError) as error:
        raise DamagedRecord(f"a stored record is damaged: {error}") from None


def decode_summary(data: bytes) -> RunSummary:
    summary = decode(data, RunSummary)
    if summary.version == 1:
        return decode(data, RunSummaryV1)
    return summary


def readable_summaries(stored: Iterable[bytes | None]) -> list[RunSummary]:
    """Decode summaries, skipping missing and damaged ones so that they do not hide the other runs."""
    summaries = []
    for data in stored:
        if data:
            with suppress(DamagedRecord):
                summaries.append(decode_summary(data))
    return summaries


def assemble(chunks: Iterable[bytes], version: int = VERSION) -> RunRecord:
    """Merge a run's chunks into its record.

    A chunk may have been stored twice, so calls are merged by number and output by offset. For any other field, the
    last chunk that sets it wins.
    """
    kind = RunRecordV1 if version == 1 else RunRecord
    record = kind()
    calls: dict[int, CallRecord] = {}
    output: dict[int, str] = {}
    for chunk in chunks:
        part = decode(chunk, kind)
        for field in kind.__struct_fields__:
            value = getattr(part, field)
            if value:
                setattr(record, field, value)
        for call in part.calls:
            # A copy from the call's start must not replace the one that has its outcome.
            if call.number not in calls or not call.in_progress:
                calls[call.number] = call
        if part.output:
            output[part.output_at] = part.output
    record.calls = [calls[number] for number in sorted(calls)]
    record.output = "".join(output[offset] for offset in sorted(output))
    record.output_at = 0
    return record
