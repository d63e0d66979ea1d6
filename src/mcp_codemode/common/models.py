"""The values that pass between the gateway's layers."""

import asyncio
import base64
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import msgspec

Json = dict[str, Any]

MAX_RESULT_BYTES = 64 * 1024 * 1024
"""The largest answer taken from an upstream. Past it a call fails, so the gateway's memory stays bounded."""

MAX_ERROR_BYTES = 1024 * 1024
"""The largest body that an error hands to a script."""

MEDIA_KEY = "$media"
"""Marks binary content inside JSON: `{"$media": "<base64>", "mimeType": "image/png"}`."""


@dataclass(frozen=True)
class Schemas:
    """A tool's JSON Schemas. Each is whole: every `$ref` that can be resolved points inside it."""

    input: Json
    output: Json | None = None
    """The type of the value that a script gets, so without any `{"result": X}` wrapper."""


@dataclass(frozen=True, eq=False)
class Tool:
    """One upstream tool, under its original name."""

    name: str
    description: str
    load_schemas: Callable[[], Schemas]
    """Schemas are built on first use. An API of thousands of operations would otherwise be slow to load."""
    parameter_text: str = ""
    """The parameters' names and descriptions, for search."""
    read_only: bool = False
    idempotent: bool = False
    destructive: bool = False
    """True only where the upstream says so explicitly."""
    definition: Json | None = None
    """The tool as an MCP server listed it, in MCP's JSON. Other kinds of upstream have none."""
    source: str = ""
    """The script's text, if the tool is a saved script."""
    uploads_body: Callable[[Json], bool] | None = None
    """For an HTTP operation: whether, with these arguments, bytes in `body` are sent as they are, and not as base64."""
    unwritable_values: Callable[[Json], list[str]] | None = None
    """For an HTTP operation: finds arguments that fit the schema but not the request, such as an empty list."""
    original: "Tool | None" = field(default=None, repr=False)
    """If this is a masked copy, the unmasked tool. That is used for sending and for policy, and is never shown."""

    @cached_property
    def schemas(self) -> Schemas:
        return self.load_schemas()


class Prompt(Tool):
    """An upstream's prompt. To the call route it is a read-only tool."""


class Result(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a call returned, as JSON text, so that a large result reaches the script without being rebuilt."""

    value: bytes
    has_media: bool = False
    """Whether `value` or `blocks` holds a `MEDIA_KEY` object."""
    blocks: bytes | None = None
    """Only when the call asked for `raw`: a JSON list of the content blocks, text as strings."""
    unread_media: int = 0
    """How many media blocks came beside structured content, and so are not in `value`."""
    status: int | None = None
    headers: Mapping[str, str] | None = None
    wire: bytes | None = None
    """Only when the call asked for `raw`: an MCP server's whole `CallToolResult`."""
    unread_texts: int = 0
    """How many text blocks came beside structured content, and hold information that it lacks."""


class ServerIdentity(msgspec.Struct, frozen=True, array_like=True):
    """Two digests, which say whether a name still stands for the same server. The ledger stores them by position."""

    place: str
    """The digest of the server's command, arguments, folder, URL and variables, without their secrets."""
    account: str
    """The digest of the server's secrets and login."""


class Binary(str):
    """Bytes or media that a script passed as an argument. As a string it is base64, which is what schemas expect."""

    mime_type: str | None = None

    @property
    def data(self) -> bytes:
        return base64.b64decode(self)


Progress = Callable[[float, float | None, str | None], None]
"""Takes an upstream's progress report: the amount done, the total and a message."""

Elicit = Callable[[Json], Awaitable[Json]]
"""Puts a question to the user: it takes MCP's elicitation params and gives its result, both as MCP's JSON."""


ALL_MODES = ("form", "url")
"""The kinds of elicitation."""


@dataclass(eq=False)
class ElicitationSupport:
    """The kinds of elicitation that this gateway's users can answer, which it declares to upstreams."""

    modes: tuple[str, ...] = ALL_MODES
    pending: asyncio.Event | None = None
    """Present until the host has declared its own support, and then set."""

    def await_host(self) -> None:
        self.modes = ALL_MODES
        self.pending = asyncio.Event()


@dataclass(eq=False, slots=True)
class UserChannel:
    """How an upstream reaches the user during a call. The calls of one run share a channel."""

    progress: Progress | None = None
    elicit: Elicit | None = None
    modes: tuple[str, ...] = ALL_MODES
    """The kinds of question that `elicit` takes."""
    links: dict[str, str] = field(default_factory=dict)
    """The links that an upstream wants opened and that no host has opened: a line for the reply, by URL."""


@dataclass(frozen=True)
class NextLink:
    """Where an HTTP answer said that the next page of its list is."""

    url: str
    is_header: bool


@dataclass(eq=False, slots=True)
class UpstreamCall:
    """One call on its way to an upstream."""

    tool: Tool
    arguments: Json
    user_channel: UserChannel = field(default_factory=UserChannel)
    raw: bool = False
    repeatable: bool = False
    """Read-only or idempotent, after the config's overrides: only then may it be sent twice."""
    link: NextLink | None = None
    recheck_policy: Callable[[], None] = lambda: None
    """Raises `CallError` if the call may no longer go. An upstream calls it after any wait of its own."""
    has_mask: bool = False
    """Whether an argument is a choice from the tool's schema that has been masked."""
    deadline: float | None = None
    """When the call route will cancel it, on the event loop's clock."""
    sent: bool = False
    """Set by the upstream just before the request leaves. A cancellation after that is an unknown outcome."""
    found_unreachable: bool = False
    """Set by an API if it could not connect to its service."""
    is_unanswered: bool = False
    """Set if it ended without any answer: its connection was lost, or the wait was given up."""
    trace: dict[str, str] | None = None
    """If the call is traced, its `traceparent` and the like, to send as headers or in `_meta`."""


State = Literal["idle", "connecting", "ready", "failed", "needs login"]
"""An "idle" server is not connected, and will be at its next call."""

Fault = Literal["server", "account", "unknown", "none"]
"""Where a failure lies.

- "server": it cannot be reached or started, whoever asks.
- "account": it answered, and refused this account.
- "none": calls may well work, as when a session has ended and the next call opens another.
"""


@dataclass(frozen=True)
class Status:
    """The state of the connection to an upstream, and the cause if it is not ready."""

    state: State = "connecting"
    cause: str = ""
    connect_seconds: float | None = None
    fault: Fault = "unknown"


@dataclass(frozen=True)
class Listing:
    """What an upstream offers. A change gives a new object, so identity tells whether anything changed."""

    tools: tuple[Tool, ...]
    instructions: str = ""
    prompts: tuple[Json, ...] = ()
    paths: tuple[str, ...] = ()
    """The local files that it was made from."""
    broken: Mapping[str, str] = field(default_factory=dict)
    """By name, why a tool that exists cannot be offered, and what to do about it."""
